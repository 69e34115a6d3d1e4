actions:
  - {ref: items, action: core.transform.scatter, args: {collection: '${{ TRIGGER.items }}'}}
  - ref: call
    action: core.http_request
    depends_on: [items]
    args: {method: GET, url: '${{ VARS.service }}/items/${{ ACTIONS.items.result }}'}
  - {ref: all, action: core.transform.gather, depends_on: [call], args: {items: '${{ ACTIONS.call.result.data }}'}}
returns: ${{ ACTIONS.all.result }}
