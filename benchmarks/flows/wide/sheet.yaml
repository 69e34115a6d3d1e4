# Tidies a spreadsheet in Helix: fanfold run sheet.yaml -i IN.csv -o OUT.csv
workflows:
  - id: tidy
    trigger: {uri: direct://rows}
    steps:
      - transform:
          starlang: |
            {
              order: upper(payload.order),
              surname: substringBefore(payload.name, ","),
              name: payload.name,
              email: lower(payload.email),
              size: if ((payload.quantity as Number) >= 5) "bulk" else "single"
            }
