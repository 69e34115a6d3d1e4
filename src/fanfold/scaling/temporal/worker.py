"""A worker. Each activity has a thread and an event loop of its own, so heartbeats go on however busy it is."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import signal
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from fanfold.background import new_event_loop
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import Abort, Interrupted, UsageError
from fanfold.base.secrets import mask_for_good
from fanfold.journal import encryption
from fanfold.journal.key import KEY_VARIABLE
from fanfold.runtime.log import log
from fanfold.runtime.session import OPEN_CALLS_GRACE_SECONDS
from fanfold.scaling.temporal import messages
from fanfold.scaling.temporal.cluster import Cluster
from fanfold.scaling.temporal.execution import Execution
from fanfold.scaling.temporal.messages import Advance, Chunk, Report, RunOrder
from fanfold.scaling.temporal.programs import Programs
from fanfold.scaling.temporal.remote import connect
from fanfold.scaling.temporal.store import Store, StoreError, default_url
from fanfold.scaling.temporal.workflows import RunWorkflow, Shard

T = TypeVar("T")

_CHUNKS = 8
_RUNS_KEPT_COMPILED = 16
_HEARTBEAT_SECONDS = 0.5


def serve(cluster: Cluster, secrets_file: str | None) -> None:
    encryption.check_key()
    if not encryption.has_key():  # A client on this machine makes one with its first run.
        log("warning", f"there is no key yet; unless the clients share FANFOLD_HOME, set {KEY_VARIABLE} to theirs")
    if cluster.store is not None:
        Store(cluster.store, "").create()
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # It prints a traceback for each failure.
    asyncio.run(_serve(cluster, secrets_file))


async def _serve(cluster: Cluster, secrets_file: str | None) -> None:
    loop, stopped, chunks = asyncio.get_running_loop(), asyncio.Event(), cluster.chunks or _CHUNKS
    client = await connect(cluster)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(130) if stopped.is_set() else loop.call_soon_threadsafe(stopped.set))
    with ThreadPoolExecutor(chunks, "fanfold-chunk") as threads:
        activities = _Activities(cluster, secrets_file, threads)
        async with Worker(
            client,
            task_queue=cluster.task_queue,
            workflows=[RunWorkflow, Shard],
            activities=[activities.advance, activities.run_chunk],
            max_concurrent_activities=chunks,
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        ):
            log("info", f"working on the task queue `{cluster.task_queue}` at {cluster.address}")
            await stopped.wait()


class _Activities:
    def __init__(self, cluster: Cluster, secrets_file: str | None, threads: ThreadPoolExecutor) -> None:
        self._cluster, self._secrets_file, self._threads = cluster, secrets_file, threads
        self._compiled, self._compiling = lru_cache(_RUNS_KEPT_COMPILED)(self._compile), threading.Lock()

    @activity.defn(name=messages.ADVANCE)
    async def advance(self, order: RunOrder, piece: int) -> Advance:
        return await self._run(_Attempt(order, 1, {"piece": piece}), lambda execution: execution.advance(piece))

    @activity.defn(name=messages.RUN_CHUNK)
    async def run_chunk(self, order: RunOrder, chunk: Chunk) -> Report:
        attempt = _Attempt(order, chunk.stage.lanes, {"piece": chunk.first})
        return await self._run(attempt, lambda execution: execution.run_chunk(chunk, attempt.show))

    def _compile(self, run: str, folder: str | None) -> Programs:
        """Whoever can start a workflow must not be able to point a worker at a store of their own."""
        if not re.fullmatch("[0-9a-f]+", run):
            raise Abort("that is not the id of a run")
        encryption.check_key()  # Its file may have been put right since the last run.
        url = self._cluster.store or (folder if folder is not None and _is_own_folder(folder) else default_url())
        return Programs(Store(url, run), self._secrets_file)

    async def _run(self, attempt: _Attempt, work: Callable[[Execution], Awaitable[T]]) -> T:
        if details := activity.info().heartbeat_details:
            log("info", f"taking over a chunk of run {attempt.order.run}", details[0])
        running = asyncio.get_running_loop().run_in_executor(self._threads, self._run_in_thread, attempt, work)
        try:
            while not running.done():
                activity.heartbeat(attempt.progress)
                await asyncio.wait([running], timeout=_HEARTBEAT_SECONDS)
        except asyncio.CancelledError:
            attempt.stop()
            await asyncio.wait([running])
            if running.exception() and not activity.is_worker_shutdown():
                raise
        return running.result()

    def _run_in_thread(self, attempt: _Attempt, work: Callable[[Execution], Awaitable[T]]) -> T:
        """Only a masked message leaves, since Temporal keeps it."""
        try:
            with self._compiling:
                programs = self._compiled(attempt.order.run, attempt.order.folder)
            with asyncio.Runner(loop_factory=new_event_loop) as runner:
                return runner.run(attempt.run(programs, work))
        except (Interrupted, asyncio.CancelledError):
            failure = ApplicationError("the worker is stopping")
        except FlowError as error:
            causes = "; ".join(f"{found.span}: {found.message}" for found in error.diagnostics)
            failure = ApplicationError(mask_for_good(f"a worker cannot load the flow: {causes}"), non_retryable=True)
        except UsageError as error:
            failure = ApplicationError(mask_for_good(f"on a worker: {error}"), non_retryable=True)
        except Abort as error:
            failure = ApplicationError(mask_for_good(str(error)), non_retryable=not isinstance(error, StoreError))
        except Exception as error:
            failure = ApplicationError(mask_for_good(f"a worker failed: {error!r}"), non_retryable=True)
        log("warning", f"run {attempt.order.run}: {failure.message}")
        raise failure


def _is_own_folder(path: str) -> bool:
    with suppress(OSError, AttributeError):
        return os.path.isabs(path) and "::" not in path and os.stat(path).st_uid == os.getuid()
    return False


class _Attempt:
    """One attempt at an activity, as its thread and the worker's own loop both see it."""

    def __init__(self, order: RunOrder, lanes: int, progress: dict[str, Any]) -> None:
        self.order, self._lanes, self.progress = order, lanes, progress
        self._stopped = threading.Event()
        self._wind_down: Callable[[], object] = lambda: None

    def show(self, piece: int, report: Report) -> None:
        self.progress = {"piece": piece, "done": report.taken}

    def stop(self) -> None:
        self._stopped.set()
        with suppress(RuntimeError):  # Its loop has just closed.
            self._wind_down()

    async def run(self, programs: Programs, work: Callable[[Execution], Awaitable[T]]) -> T:
        loop, task, session = asyncio.get_running_loop(), asyncio.current_task(), programs.session(self._lanes)
        assert task is not None

        def wind_down() -> None:
            session.stopping = True  # Steps that never wait look at this, and would never let the loop run.
            loop.call_soon_threadsafe(session.stop)
            loop.call_soon_threadsafe(lambda: loop.call_later(OPEN_CALLS_GRACE_SECONDS, task.cancel))

        self._wind_down = wind_down
        if self._stopped.is_set():
            raise Interrupted
        try:
            return await work(Execution(programs, session, self._lanes))
        finally:
            await session.aclose()
