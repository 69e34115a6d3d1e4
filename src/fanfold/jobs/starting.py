"""The ways in which a job starts."""

from __future__ import annotations

from fanfold.jobs.job import Job
from fanfold.jobs.request import Request
from fanfold.jobs.wiring import check_files, wire
from fanfold.loading import read_source


def start(request: Request, *, journal: bool) -> Job:
    lines = wire(request.plan(read_source(request.flow)), request)
    check_files(lines, request)
    return Job(lines, request.options)
