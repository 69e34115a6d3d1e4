"""A service loads a shard query once, runs it for each request under a deadline, and tests it offline."""

import asyncio
import copy
import socket
import subprocess
import sys
import textwrap

import pytest

import fanfold
from fanfold.testing import NO_REPLY, FakeClock, Reply

FLOW = """\
workflows:
  - id: query
    steps:
      - set-header: {name: Term, starlang: body().term}
      - split:
          starlang: body().shards
          parallel: true
          timeout: 300ms
          max-failed-records: 8
          aggregation-strategy: map
          steps:
            - set-header: {name: Shard, starlang: body()}
            - target: {uri: "SERVICE/shards/{Shard}/{Term}", method: GET}
      - transform:
          starlang: '{answers: body(), outcome: property("HelixSplitResult")}'
"""
STOPPING = FLOW.replace("max-failed-records: 8", "stop-on-exception: true")
CALL = "query.split[1].target[1]"
SHARDS = [f"s{number}" for number in range(8)]
QUERY = {"term": "ink", "shards": SHARDS}
BROKEN, HANGING = "s3", "s6"
SOUND = [shard for shard in SHARDS if shard not in (BROKEN, HANGING)]


def shard_mock(request):
    shard, term = request.url.split("/")[-2:]
    if shard == HANGING:
        return NO_REPLY
    return Reply(status=500, after=0.02) if shard == BROKEN else Reply({"shard": shard, "term": term}, after=0.02)


def offline(text=FLOW, clock=None, **options):
    text = text.replace("SERVICE", "http://shards.test")
    return fanfold.loads(text, mocks={CALL: shard_mock}, clock=clock or FakeClock(), **options)


def assert_six_answers_and_two_errors(result, term="ink"):
    assert result.value["answers"] == {shard[1]: {"shard": shard, "term": term} for shard in SOUND}
    assert [(failure.item, failure.kind) for failure in result.failures] == [(BROKEN, "http"), (HANGING, "timeout")]


class Shards:
    """On the test's own loop, so that it sees at once when a caller hangs up."""

    def __init__(self):
        self.connections = self.hanging = self.requests = 0

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        self.tasks = set()
        return self

    async def __aexit__(self, *_):
        self.server.close()

    async def serve(self, reader, writer):
        self.connections += 1
        self.tasks.add(asyncio.current_task())
        try:
            while True:
                await self.answer((await reader.readuntil(b"\r\n\r\n")).split()[1].decode(), reader, writer)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    async def answer(self, path, reader, writer):
        self.requests += 1
        shard, term = path.split("/")[-2:]
        if shard == HANGING:
            self.hanging += 1
            try:
                await reader.readexactly(1)
            finally:
                self.hanging -= 1
        await asyncio.sleep(0.02)
        body = f'{{"shard": "{shard}", "term": "{term}"}}'
        head = f"HTTP/1.1 {500 if shard == BROKEN else 200} X\r\ncontent-type: application/json\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())

    def load(self, text=FLOW, timeout="2s"):
        """A real clock on a busy machine needs more room than the fake one."""
        return fanfold.loads(text.replace("SERVICE", self.url).replace("300ms", timeout))

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.005)

    def other_tasks(self):
        return asyncio.all_tasks() - self.tasks - {asyncio.current_task()}


@pytest.fixture
def without_sockets(monkeypatch):
    """An event loop needs a pair of its own, which is no network."""
    real = socket.socket.__init__

    def local_only(self, family=-1, *rest, **named):
        assert family == socket.AF_UNIX, "a socket was opened"
        real(self, family, *rest, **named)

    monkeypatch.setattr(socket.socket, "__init__", local_only)
    monkeypatch.setattr("pycurl.CurlMulti", lambda: pytest.fail("a connection pool was made"))


def test_the_deadline_gives_six_answers_and_two_errors_offline(without_sockets):
    clock = FakeClock()
    result = asyncio.run(offline(clock=clock).arun(QUERY))
    assert_six_answers_and_two_errors(result)
    assert (result.value["outcome"]["failed"], result.value["outcome"]["timedOut"]) == (1, 1)
    listed = [(error["index"], error["kind"]) for error in result.value["outcome"]["failures"]]
    assert listed == [(3, "http"), (6, "timeout")]
    assert clock.now() == pytest.approx(0.3)


def test_stop_on_exception_names_the_shard_as_soon_as_it_fails(without_sockets):
    clock = FakeClock()
    with pytest.raises(fanfold.RunError, match=f"shards/{BROKEN}/ink answered 500") as raised:
        asyncio.run(offline(STOPPING, clock=clock).arun(QUERY))
    failure = raised.value.failure
    assert (failure.item, failure.path, failure.status, failure.step) == (BROKEN, (0, 3), 500, CALL)
    assert clock.now() == pytest.approx(0.02)


def test_a_call_that_was_not_replaced_fails_by_name_although_failures_are_tolerated(without_sockets):
    flow = fanfold.loads(FLOW.replace("SERVICE", "http://shards.test"), mocks={}, clock=FakeClock())
    with pytest.raises(fanfold.RunError, match="not mocked") as raised:
        asyncio.run(flow.arun(QUERY))
    assert raised.value.failure.step == CALL


def test_there_is_a_blocking_form():
    with offline() as flow:
        assert_six_answers_and_two_errors(flow.run(QUERY))


def test_nothing_of_a_run_outlives_its_return():
    async def main():
        async with Shards() as shards, shards.load() as flow:
            assert_six_answers_and_two_errors(await flow.arun(QUERY))
            assert not shards.other_tasks()
            await shards.until(lambda: not shards.hanging)

    asyncio.run(main())


def test_nothing_of_a_run_outlives_its_first_error():
    async def main():
        async with Shards() as shards, shards.load(STOPPING, "1h") as flow:
            with pytest.raises(fanfold.RunError, match=BROKEN):
                await flow.arun(QUERY)
            assert not shards.other_tasks()
            await shards.until(lambda: not shards.hanging)

    asyncio.run(main())


def test_nothing_of_a_run_outlives_its_cancellation():
    async def main():
        async with Shards() as shards, shards.load(timeout="1h") as flow:
            run = asyncio.create_task(flow.arun(QUERY))
            await shards.until(lambda: shards.hanging and shards.requests == len(SHARDS))
            run.cancel()
            with pytest.raises(asyncio.CancelledError):
                await run
            assert not shards.other_tasks()
            await shards.until(lambda: not shards.hanging)

    asyncio.run(main())


def test_200_runs_share_connections_and_no_data():
    queries = [{"term": f"t{number}", "shards": list(SOUND)} for number in range(200)]
    untouched = copy.deepcopy(queries)

    async def main():
        async with Shards() as shards, shards.load(timeout="1h") as flow:
            results = await asyncio.gather(*map(flow.arun, queries))
            assert shards.requests == 1200 and shards.connections < 800
            return results

    for query, result in zip(queries, asyncio.run(main()), strict=True):
        assert list(result.value["answers"].values()) == [{"shard": shard, "term": query["term"]} for shard in SOUND]
    assert queries == untouched


def test_200_runs_at_once_each_meet_the_deadline_although_a_shard_hangs():
    clock = FakeClock()

    async def main():
        async with offline(clock=clock) as flow:
            return await asyncio.gather(*(flow.arun({"term": f"t{n}", "shards": SHARDS}) for n in range(200)))

    for number, result in enumerate(asyncio.run(main())):
        assert_six_answers_and_two_errors(result, f"t{number}")
    assert clock.now() == pytest.approx(0.3)


def test_importing_and_running_leave_the_process_as_it_was(tmp_path, service, fanfold_home):
    script = """
        import logging, os, signal, sys
        handlers = lambda: [signal.getsignal(number) for number in signal.valid_signals()]
        before, deeds = handlers(), []
        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event in ("socket.bind", "os.mkdir", "sqlite3.connect"):
                deeds.append((event, arguments))
        sys.addaudithook(watch)
        import fanfold
        with fanfold.loads(sys.argv[1]) as flow:
            assert len(flow.run({"term": "ink", "shards": ["a", "b"]}).value["answers"]) == 2
        assert handlers() == before and not deeds, deeds
        assert not logging.root.handlers and not logging.getLogger("fanfold").handlers
    """
    flow = FLOW.replace("SERVICE", f"{service.url}/echo").replace("300ms", "1m")
    subprocess.run([sys.executable, "-B", "-c", textwrap.dedent(script), flow], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir()) and not fanfold_home.exists()


def test_both_forms_pass_a_strict_type_check(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        textwrap.dedent("""
        from typing import assert_type

        import fanfold
        from fanfold.testing import FakeClock, Reply, Request

        def shard(request: Request) -> Reply:
            return Reply({"url": request.url}, after=0.02)

        async def query(flow: fanfold.Flow) -> list[str]:
            async with flow:
                result = assert_type(await flow.arun({}, timeout=1), fanfold.Result)
            return [failure.error for failure in result.failures]

        try:
            with fanfold.load("flow.yaml", mocks={"call": shard}, clock=FakeClock()) as flow:
                assert_type(flow.run({}).messages[0].text(), str)
        except fanfold.RunError as error:
            assert_type(error.failure.path, tuple[int, ...])
        """)
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
