steps:
  - set-header: {name: order, starlang: body().order}
  - split:
      starlang: body().items
      max-failed-records: 9
      aggregation-strategy: list
      steps:
        - set-body: {starlang: '[header("order"), body(), 12 mod body()]'}
