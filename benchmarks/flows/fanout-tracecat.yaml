# W4 as a Tracecat scatter. VARS.service.url is the base URL of programs/nginx.conf.
actions:
  - ref: id
    action: core.transform.scatter
    args:
      collection: ${{ TRIGGER.ids }}
  - ref: fetch
    action: core.http_request
    depends_on: [id]
    args:
      url: ${{ VARS.service.url }}/items/${{ ACTIONS.id.result }}
      method: GET
  - ref: replies
    action: core.transform.gather
    depends_on: [fetch]
    args:
      items: ${{ ACTIONS.fetch.result.data }}
returns: ${{ ACTIONS.replies.result }}
