"""`fanfold run`."""

from __future__ import annotations

from typing import Any

import click

from fanfold.cli.benthos_options import accepted_options, with_logger_level
from fanfold.cli.flow_options import config_option, input_options, loading_options, named_flow, schedule_option
from fanfold.cli.reveal import reveal_option
from fanfold.cli.running import FailureLimitParam, breaker_option, run_to_exit, token_budget_option, workers_option
from fanfold.cli.temporal_options import run_options
from fanfold.cli.watcher import watch_options
from fanfold.jobs.job import Job
from fanfold.jobs.request import Request
from fanfold.jobs.starting import start, unfinished_run
from fanfold.journal.folder import id_of
from fanfold.runtime.log import log
from fanfold.runtime.session import RunOptions
from fanfold.scaling import temporal


@click.command("run")
@click.argument("flow", type=click.Path(), required=False)
@config_option
@input_options
@click.option("-o", "--output", metavar="PATH", help="Replace this file with the results; - is standard output.")
@click.option(
    "--no-apostrophe", is_flag=True, help="Do not put an apostrophe before CSV text that looks like a formula."
)
@click.option("--listen", metavar="[HOST:]PORT", envvar="FANFOLD_LISTEN", help="Where the flow's server listens.")
@click.option("--workflow", metavar="ID", help="The Helix workflow that gets the input (default: the first).")
@schedule_option
@click.option("--watch", is_flag=True, help="Keep taking the input's files as they become complete, each once.")
@loading_options
@workers_option
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="Most calls open at once for each service.")
@click.option(
    "--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Most calls a second for each service."
)
@click.option("--max-failures", type=FailureLimitParam(), help="Stop when more items than this have failed [100,000].")
@token_budget_option
@click.option("--resume", is_flag=True, help="Resume this command's unfinished run, or start a new one.")
@click.option("--dry-run", is_flag=True, help="Print the first calls and writes that it would make, and make none.")
@click.option("--pass-failed", is_flag=True, help="Let failed messages reach calls and the output, as Benthos does.")
@breaker_option
@click.option("--no-journal", is_flag=True, help="Keep no record, so that the run cannot be resumed or retried.")
@click.option("--no-idempotency-key", is_flag=True, help="Send no Idempotency-Key header.")
@watch_options
@accepted_options
@reveal_option
@run_options
def command(
    *,
    flow: str | None,
    config: str | None,
    cluster: temporal.Cluster | None,
    listen: str | None,
    workers: int | None,
    concurrency: int | None,
    rate: float | None,
    max_failures: tuple[int | None, float | None] | None,
    token_budget: int | None,
    resume: bool,
    dry_run: bool,
    pass_failed: bool,
    breaker: bool,
    no_journal: bool,
    no_idempotency_key: bool,
    **request: Any,
) -> None:
    """Run a flow from its input to its output."""
    count, share = max_failures or (None, None)
    options = RunOptions(
        listen=listen,
        concurrency=concurrency,
        rate=rate,
        pass_failed=pass_failed,
        breaker=breaker,
        max_failures=count,
        max_failed_share=share,
        token_budget=token_budget,
    )
    flow = named_flow(flow, config, request["overrides"])
    request["overrides"] = with_logger_level(request["overrides"])
    asked = Request(flow=flow, options=options, idempotency_keys=not no_idempotency_key, **request)
    if dry_run:
        from fanfold.cli.dry_run import dry_run_to_exit

        dry_run_to_exit(asked)
    if resume and no_journal:
        raise click.UsageError("--resume needs the journal; leave out --no-journal")
    if resume and not asked.watch and (unfinished := unfinished_run(asked)):
        run_to_exit(lambda: _carrying_on(unfinished, asked), workers, breaker=breaker)
    if cluster is not None:
        run_to_exit(lambda: temporal.start(asked, cluster, journal=not no_journal))
    run_to_exit(lambda: start(asked, journal=not no_journal), workers)


def _carrying_on(path: str, asked: Request) -> Job:
    from fanfold.runs import resumed

    job = resumed(id_of(path), None, asked.overrides, token_budget=asked.options.token_budget)
    log("info", f"carrying on run {id_of(path)}")
    return job
