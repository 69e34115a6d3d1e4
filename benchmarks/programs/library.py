"""A flow through the library, with one `run` for each record or one `stream` of all: library.py HOW FLOW IN OUT."""

import json
import os
import sys

import fanfold


def main(how: str, path: str, source: str, target: str) -> None:
    loaded = fanfold.load(path, actions=os.environ.get("PLUGIN", ()))
    with loaded as flow, open(source, encoding="utf-8") as lines, open(target, "wb") as out:
        records = map(json.loads, lines)
        if how == "stream":
            messages = flow.stream(records)
        else:
            messages = (message for record in records for message in flow.run(record).messages)
        for message in messages:
            if message.error is None:
                out.write(message.content() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
