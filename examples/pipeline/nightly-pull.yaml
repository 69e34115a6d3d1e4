# Appends the orders that are new since the last run to orders.jsonl, each with its customer. From cron:
#   fanfold run nightly-pull.yaml --resume
input:
  read_until:
    check: errored() || this.has_more != true
    input:
      generate: {interval: "", mapping: 'root = ""'}
      processors:
        - cache: {resource: state, operator: get, key: cursor}
        - catch: [mapping: 'root = ""']  # There is no cursor on the first night.
        - mapping: meta after = content().string()  # It is kept if a reply has no cursor.
        - http:
            url: ${API_URL}/orders?after=${! @after }
            verb: GET
            oauth2: &login  # One token serves all calls, and is renewed before it expires.
              enabled: true
              token_url: ${API_URL}/token
              client_key: ${CLIENT_ID}
              client_secret: ${CLIENT_SECRET}
        - cache: {resource: state, operator: set, key: cursor, value: "${! this.cursor | @after }"}
pipeline:
  processors:
    - mapping: root = this.orders
    - unarchive: {format: json_array}
    - branch:
        request_map: 'meta customer = this.customer_id'
        processors:
          - http: {url: "${API_URL}/customers/${! @customer }", verb: GET, oauth2: *login, parallel: true}
        result_map: root.customer = this
output:
  file: {path: orders.jsonl}
cache_resources:
  - {label: state, file: {directory: state}}  # It gets the cursor only when every order is safe.
