# fanfold run ticket-alerts.yaml --schedule, with FANFOLD_VAR_ALERTS_URL and FANFOLD_VAR_TICKETS_URL set
title: Open one ticket for each alert
triggers: [{type: schedule, args: {every: PT5M}}]
actions:
  - ref: table
    action: core.table.create_table
    args: {name: ticketed, columns: [{name: alert, type: TEXT}], raise_on_duplicate: false}
  - {ref: alerts, action: core.http_request, depends_on: [table], args: {method: GET, url: "${{ VARS.alerts_url }}"}}
  - {ref: alert, action: core.transform.scatter, depends_on: [alerts], args: {collection: "${{ ACTIONS.alerts.result.data }}"}}
  - ref: known
    action: core.table.is_in
    depends_on: [alert]
    args: {table: ticketed, column: alert, value: "${{ ACTIONS.alert.result.id }}"}
  - ref: ticket
    action: core.http_request
    depends_on: [known]
    run_if: ${{ not ACTIONS.known.result }}
    args:
      method: POST
      url: ${{ VARS.tickets_url }}
      # After a crash before the row is written, the next run sends the same key.
      headers: {Idempotency-Key: "alert-${{ ACTIONS.alert.result.id }}"}
      payload: {title: "${{ ACTIONS.alert.result.title }}"}
  - ref: note
    action: core.table.insert_row
    depends_on: [ticket]
    args: {table: ticketed, row_data: {alert: "${{ ACTIONS.alert.result.id }}"}}
  - {ref: opened, action: core.transform.gather, depends_on: [note], args: {items: "${{ ACTIONS.ticket.result.data }}"}}
returns: ${{ ACTIONS.opened.result }}
