"""Writes Tracecat workflows briefly. In any string, `<<x>>` stands for `${{ x }}`."""

import yaml

import fanfold


def action(ref, kind, after="", args=None, **fields):
    return {"ref": ref, "action": kind, "depends_on": after.split(), "args": args or {}, **fields}


def value(ref, given, after="", **fields):
    return action(ref, "core.transform.reshape", after, {"value": given}, **fields)


def scatter(ref, collection, after="", **fields):
    return action(ref, "core.transform.scatter", after, {"collection": collection}, **fields)


def gather(ref, items, after, strategy="partition", **fields):
    return action(ref, "core.transform.gather", after, {"items": items, "error_strategy": strategy}, **fields)


def get(ref, url, after="", args=None, **fields):
    return action(ref, "core.http_request", after, {"method": "GET", "url": url, **(args or {})}, **fields)


def text(document):
    return yaml.safe_dump(document, sort_keys=False, width=1000).replace("<<", "${{ ").replace(">>", " }}")


def workflow(*actions, **fields):
    return text({"actions": list(actions), **fields})


def run(flow, trigger=None, **options):
    with fanfold.loads(flow, **options) as loaded:
        return loaded.run({} if trigger is None else trigger)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path
