"""Flows that split `items`, in each dialect. In those that call a service, API stands for its address."""

PIPELINE = """
pipeline:
  processors:
    - mapping: |
        meta order = this.order
        root = this.items
    - unarchive: {format: json_array}
    - mapping: |
        root = if this.id % 50 == 7 { deleted() } else { {"order": @order, "id": this.id, "total": this.price * 2} }
"""

HELIX = """
steps:
  - set-header: {name: order, starlang: body().order}
  - split:
      starlang: body().items
      aggregation-strategy: list
      max-failed-records: 1000
      steps:
        - filter: {starlang: body().id != 7}
        - transform:
            starlang: |
              {order: header("order"), of: property("HelixSplitSize"), total: body().price * 2}
  - transform: {starlang: "{lines: body()}"}
"""

TRACECAT = """
actions:
  - ref: each
    action: core.transform.scatter
    args: {collection: "${{ TRIGGER.items }}"}
  - ref: total
    action: core.transform.reshape
    depends_on: [each]
    run_if: ${{ ACTIONS.each.result.id != 7 }}
    args:
      value: {order: "${{ TRIGGER.order }}", total: "${{ ACTIONS.each.result.price + 2 }}"}
  - ref: all
    action: core.transform.gather
    depends_on: [total]
    args: {items: "${{ ACTIONS.total.result }}", error_strategy: partition}
returns: {lines: "${{ ACTIONS.all.result }}", errors: "${{ ACTIONS.all.error }}"}
"""

CALLING_PIPELINE = """
pipeline:
  processors:
    - unarchive: {format: json_array, field: items}
    - parallel:
        processors:
          - http: {url: 'API/items/${! this.id }', verb: GET, retries: 0}
"""

CALLING_TRACECAT = """
actions:
  - ref: begin
    action: core.http_request
    args: {url: API/begin/0, method: POST}
  - ref: each
    action: core.transform.scatter
    depends_on: [begin]
    args: {collection: "${{ TRIGGER.items }}"}
  - ref: ask
    action: core.http_request
    depends_on: [each]
    args: {url: "API/items/${{ ACTIONS.each.result.id }}", method: GET}
  - ref: all
    action: core.transform.gather
    depends_on: [ask]
    args: {items: "${{ ACTIONS.ask.result.data.id }}", error_strategy: partition}
  - ref: end
    action: core.http_request
    depends_on: [all]
    args: {url: API/end/0, method: POST}
returns: ${{ ACTIONS.all.result }}
"""


def order(size, name="A", bad=()):
    items = [{"id": index, "price": "12,50" if index in bad else index + 0.5} for index in range(size)]
    return {"order": name, "items": items}


def answer_with_id(request):
    return 200, {"id": int(request.path.rpartition("/")[2])}
