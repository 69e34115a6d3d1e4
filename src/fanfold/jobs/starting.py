"""Starts a job, on record unless it is told otherwise."""

from __future__ import annotations

import os

from fanfold.base.errors import Abort
from fanfold.base.sources import read_source
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import PreparedJob, check_files, log_warnings, prepare
from fanfold.jobs.request import Request
from fanfold.runtime.log import log


def start(request: Request, *, journal: bool) -> Job:
    prepared = prepare(request, read_source(request.flow), Environment())
    check_files(prepared)
    log_warnings(prepared)
    return _recorded(prepared) if journal else Job(prepared)


def _recorded(prepared: PreparedJob) -> Job:
    from fanfold.jobs.recorded import begin
    from fanfold.journal import folder

    try:
        return begin(prepared, folder.new_run_path())
    except OSError as error:
        problem = folder.why_unusable(error)
        if os.environ.get("FANFOLD_HOME"):
            raise Abort(f"{problem}; change FANFOLD_HOME, or give --no-journal") from None
        log("warning", f"{problem}; running as with --no-journal (set FANFOLD_HOME to a folder that can be written)")
        return Job(prepared)
