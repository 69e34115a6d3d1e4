"""Makes seeded flows without effects in each dialect, and records for them of which a few are odd or broken."""

import json

ODD_VALUES = [
    *(
        b"null",
        b"true",
        b"7",
        b"7.0",
        b"-0",
        b"-0.0",
        b"2.5",
        b'"7"',
        b'""',
        b"[]",
        b"{}",
        b'[{"n":1}]',
        b'{"b":1,"a":2}',
    ),
    *(b"0.1234567890123456789012", b"123456789012345678901234567890", b"9223372036854775808", b"1e999", b"1E-400"),
    *(b"1e2", b"9" * 4400, b'"\xff"', b'"\\ud800"', b'"\\udc00x"', b'"\\ud83d\\ude00"', b'"\xed\xa0\x80"', b'"\\q"'),
    *(
        b'"\x01"',
        b'"\\u00e9\xc3\xa9"',
        b"NaN",
        b"01",
        b"1.",
        b"[1,]",
        b'{"\xff":1}',
        b'"[1,NaN]"',
        b"[" * 2000 + b"]" * 2000,
    ),
]
ODD_KEYS = [b"extra", b"n", b"\\u006e", b"s", b'a\\"b', b"", b"\xc3\xa9", b"\xff", b"items"]


def records(random, count, oddness=(0, 0.003, 0.003, 0.02, 0.1)):
    oddness, floats = random.choice(oddness), random.choice([0, 1, 1])
    optional, comma = random.choice([0, 0, 0.3]), random.choice([b",", b", "])

    def value(usual):
        return random.choice(ODD_VALUES) if random.random() < oddness else usual

    def entries(**fields):
        pairs = [(key.encode(), value(field)) for key, field in fields.items() if random.random() >= oddness]
        pairs += [(b"o", value(b'"some"'))] * (random.random() < optional)
        if random.random() < oddness:
            pairs.append((random.choice(ODD_KEYS), random.choice(ODD_VALUES)))
            random.shuffle(pairs)
        return b"{%s}" % comma.join(b'"%s":%s' % pair for pair in pairs)

    def scalars():
        return {
            "s": json.dumps(random.choice(["a-1", "B-22", "é", "12", ""]), ensure_ascii=False).encode(),
            "n": b"%d" % random.randrange(6),
            "f": b"%d.25" % random.randrange(9) if floats else b"3",
            "c": entries(z=b'"in"', n=b"%d" % random.randrange(3)),
        }

    def array(make):
        return b"[%s]" % comma.join(value(make()) for _ in range(random.randrange(4)))

    def item():
        return entries(**scalars(), items=array(lambda: entries(**scalars())))

    return b"".join(value(entries(**scalars(), unread=b'"text"', items=array(item))) + b"\n" for _ in range(count))


def _bloblang(random, depth=2):
    simple = [
        "this.s",
        "this.n",
        "this.f",
        "this.o",
        "this.c.z",
        "this.c.n",
        "this.absent",
        "@m",
        'meta("m")',
        "1",
        '"k"',
    ]
    if not depth or random.random() < 0.4:
        return random.choice(simple * 3 + ["this", "this.c", "this.items", "@", "null", "content().length()", "$v"])
    a, b, test = _bloblang(random, depth - 1), _bloblang(random, depth - 1), _test(random)
    return random.choice(
        [
            *("this.n * this.f", "this.f / 4", "this.s.uppercase()", "this.items.length()", "this.s + this.c.z"),
            *("this.s.number().catch(0)", "6 / this.n", 'this.without("s")', 'this.without("c.z", "o")'),
            *(
                f"if {test} {{ {a} }} else {{ {b} }}",
                f"if {test} {{ {a} }}",
                f"if {test} {{ deleted() }} else {{ {a} }}",
            ),
            *(f'{{"y": {a}, "x": {b}}}', f"[{a}, {b}]", f"({a}).string()", f"({a}).or({b})", f"({a}).type()"),
            *(
                f"[1, 2].map_each(e{depth} -> [e{depth}, {a}])",
                "this.items.or([]).filter(e -> e.n != 2).length()",
                "this.keys()",
            ),
            *(f"match this.n {{ 1 => {a}, 2 => {b}, _ => 0 }}", f"{{this.s: {a}}}", f"({a}) == ({b})"),
        ]
    )


def _test(random):
    return random.choice(
        ["this.n > 2", "this.n == 1", 'this.s == "12"', "this.o != null", "this.c.n == 0 || this.n == 4"]
    )


def _mapping(random, last=None):
    def statement():
        target, value = (
            random.choice(["root.a", "root.s", "root.o", "root.c.z", "root.d.e", "root.d.f"]),
            _bloblang(random),
        )
        return random.choice(
            [
                *[f"{target} = {value}"] * 5,
                *(f"meta m = {value}", f"let v = {value}", f"{target} = deleted()", "root.r = root.a"),
                f"if {_test(random)} {{ {target} = {value} }}",
                f"if {_test(random)} {{ meta m = this.s }}",
                "root = if this.n == 5 { deleted() }",
            ]
        )

    lines = ["let v = 0", random.choice(["root = this", "root = this", "root = {}", "meta m = this.s"])]
    lines += [statement() for _ in range(random.choice([0, 1, 2, 3, 5, 12]))]
    return {random.choice(["mapping", "mapping", "mutation"]): "\n".join([*lines, last or ""])}


def pipeline(random):
    steps = []
    for _ in range(random.randrange(3)):
        start = _mapping(random, "root = this.items") if random.random() < 0.3 else None
        steps += [start or {"mapping": "meta m = this.s\nroot = this.items"}, {"unarchive": {"format": "json_array"}}]
    for _ in range(random.randint(1, 2)):
        one, other = _mapping(random), _mapping(random)
        switch = [{"check": _test(random), "processors": [one]}, {"processors": [other]}]
        branch = {"request_map": "root = this", "processors": [one], "result_map": "root.b.c = this.a"}
        steps += random.choice(
            [[one], [one], [one], [{"switch": switch}], [{"branch": branch}], [one, {"catch": [other]}]]
        )
    return {"pipeline": {"processors": steps}}


def _starlang(random, depth=2):
    if not depth or random.random() < 0.4:
        fields = [f"payload.{path}" for path in ("s", "n", "f", "o", "c.z", "absent", "c")]
        return random.choice([*fields * 2, "payload", 'header("m")', "1", "payload.n * payload.f"])
    a, b = _starlang(random, depth - 1), _starlang(random, depth - 1)
    return random.choice(
        [
            *(f"{{y: {a}, x: {b}}}", f"[{a}, {b}]", f"(payload ++ {{a: {a}, s: {b}}})", f"({a} default {b})"),
            *(f"(if (payload.n > 2) {a} else {b})", "(6 / payload.n)", "sizeOf(payload.items default [])"),
        ]
    )


def helix(random):
    def steps(depth):
        found = [{"set-header": {"name": "m", "starlang": "payload.s"}}] * random.randrange(2)
        found += [{"filter": {"starlang": "payload.n != 5"}}] * (random.random() < 0.3)
        if depth and random.random() < 0.8:
            split = {"starlang": "payload.items", "aggregation-strategy": "list", "steps": steps(depth - 1)}
            after = random.choice(["{all: payload}", "sizeOf(payload)", "payload ++ [1]"])
            return [*found, {"split": split}, *[{"transform": {"starlang": after}}] * random.randrange(2)]
        return [*found, {"transform": {"starlang": f"{{v: {_starlang(random)}, u: {_starlang(random)}}}"}}]

    return {"workflows": [{"id": "flow", "trigger": {"uri": "direct://records"}, "steps": steps(2)}]}


def tracecat(random):
    def value(item):
        paths = [f"{start}.{path}" for start in (item, item, "TRIGGER") for path in ("s", "n", "f", "o", "c.z", "c")]
        others = [item, f"{item}.n * {item}.f", f"6 / {item}.n", f"{item}.o || {item}.s", f"FN.length({item}.items)"]
        return f"${{{{ {random.choice(paths + others)} }}}}"

    def action(ref, kind, after, **arguments):
        return {"ref": ref, "action": f"core.transform.{kind}", "depends_on": after, "args": arguments}

    item = "ACTIONS.items.result"
    line = action("line", "reshape", ["items"], value={"y": value(item), "x": {"b": value(item), "a": value(item)}})
    line |= {"run_if": f"${{{{ {item}.n != 5 }}}}"} if random.random() < 0.4 else {}
    actions = [
        action("items", "scatter", [], collection="${{ TRIGGER.items }}"),
        line,
        action("lines", "gather", ["line"], items="${{ ACTIONS.line.result }}"),
    ]
    lines = "${{ ACTIONS.lines.result }}"
    results = [lines, {"lines": lines, "a": value("TRIGGER")}, "${{ FN.length(ACTIONS.lines.result) }}"]
    return {"actions": actions, "returns": random.choice([*results, "${{ ACTIONS.lines.error }}"])}
