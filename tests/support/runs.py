"""A folder with a flow, an input and an output, and the commands that act on its last run."""

import json

from support.cli import fanfold, json_lines, last_run


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.flow, self.input, self.output = folder / "flow.yaml", folder / "in.jsonl", folder / "out.jsonl"

    def prepare(self, flow, records):
        self.flow.write_text(flow)
        self.input.write_text("".join(json.dumps(record) + "\n" for record in records))
        return ["run", self.flow, "-i", self.input, "-o", self.output]

    def run(self, flow, records, *options, **how):
        return fanfold(*self.prepare(flow, records), *options, **how)

    def edit(self, old, new):
        assert old in self.flow.read_text()
        self.flow.write_text(self.flow.read_text().replace(old, new))

    def retry(self, *options, **how):
        return fanfold("runs", "retry", "last", *options, **how)

    def resume(self, *options, **how):
        return fanfold("runs", "resume", "last", *options, **how)

    def results(self):
        return json_lines(self.output.read_text())

    def failures(self, *options):
        return json_lines(fanfold("runs", "failures", "last", *options).stdout)

    def shown(self):
        return last_run()

    def counts(self):
        shown = self.shown()
        return shown["succeeded"], shown["failed"], shown["dropped"], shown["pending"]
