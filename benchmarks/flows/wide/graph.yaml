# A Tracecat graph: two alternatives that meet for each event, and two branches that meet at the end.
actions:
  - ref: event
    action: core.transform.scatter
    args:
      collection: ${{ TRIGGER.events }}
  - ref: slow
    action: core.transform.reshape
    depends_on: [event]
    run_if: ${{ ACTIONS.event.result.millis > 700 }}
    args:
      value: slow by ${{ ACTIONS.event.result.millis - 700 }} ms
  - ref: quick
    action: core.transform.reshape
    depends_on: [event]
    run_if: ${{ ACTIONS.event.result.millis <= 700 && ACTIONS.event.result.type != 'heartbeat' }}
    args:
      value: ${{ FN.uppercase(ACTIONS.event.result.type) }}
  - ref: finding
    action: core.transform.reshape
    depends_on: [slow, quick]
    join_strategy: any
    args:
      value:
        id: ${{ ACTIONS.event.result.id }}
        verdict: ${{ ACTIONS.slow.result || ACTIONS.quick.result }}
  - ref: findings
    action: core.transform.gather
    depends_on: [finding]
    args:
      items: ${{ ACTIONS.finding.result }}
  - ref: totals
    action: core.transform.reshape
    args:
      value:
        millis: ${{ FN.sum(TRIGGER.events[*].millis) }}
        types: ${{ FN.unique(TRIGGER.events[*].type) }}
  - ref: report
    action: core.transform.reshape
    depends_on: [findings, totals]
    args:
      value:
        host: ${{ TRIGGER.host }}
        findings: ${{ ACTIONS.findings.result }}
        totals: ${{ ACTIONS.totals.result }}
returns: ${{ ACTIONS.report.result }}
