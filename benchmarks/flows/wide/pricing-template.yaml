name: pricing
type: processor
fields:
  - {name: separator, type: string}
mapping: |
  root.mapping = """
    root.family = this.sku.split(%q).index(0)
    root.total = this.quantity * this.unit_price
  """.format(this.separator)
