"""What a run is plugged into: sources and sinks, which the connectors implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.formats.json import KeyOrder
from fanfold.runtime.block import BlockResult, ChunkSpecialiser
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.items import Batch
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths

if TYPE_CHECKING:
    from asyncio import Future


ORIGIN = "#origin"
"""The metadata that names a message, and is the same when its queue delivers it again."""


class Receipt(Struct, frozen=True):
    """How a block's records ended. All that they led to is delivered, dropped or on record as failed."""

    error: ItemError | None
    """The first failure that the flow neither handled nor tolerated."""
    succeeded: int
    failed: int
    results: Batch
    """What reached the end, if the source `wants_results`."""
    reply: Batch | None
    """What the flow set as `BlockResult.reply`."""
    failures: Sequence[ItemError] = ()


class Specialised(Struct, frozen=True):
    """A flow's code for records of one shape."""

    run: Callable[[BlockResult, Iterable[Any]], Iterator[Any]]
    """Runs the records that fit, and yields each of the others for the general code."""
    decode: Callable[[bytes], Any]
    """Makes a body for `run` of a JSON text. It raises if `decode_json` would."""
    decodes_floats: bool


class Specialiser(ChunkSpecialiser, Protocol):
    """Runs the records that it can run more quickly than the general code."""

    def run(self, block: BlockResult, records: Records, numbered: Iterable[Any]) -> Iterable[Any]:
        """Gives the records that are left for the general code. Each must be run before the next is asked for."""

    def fits_floats(self, text: bytes) -> bool:
        """As `formats.json.fits_floats`, but it does not search where that would save nothing."""

    def for_text(self, text: bytes) -> Specialised | None:
        """Code that a reader may decode the documents in this text for."""


class Records(Struct):
    """A block of records from a source. 16 to 64 KB of input is the fastest size."""

    bodies: list[Any]
    metadata: dict[str, Any] | list[dict[str, Any]] = {}
    """One dict for all, or one for each."""
    cursor: Any = None
    """Plain data from which the source can start again at this block's first record; None if it cannot."""
    error: ItemError | None = None
    """The block's one record could not be read. It fails alone, and its body is what was found."""
    one_batch: bool = False
    """The records enter the flow together, and not each as a batch of one."""
    lazy: bool = False
    """The block's one record holds a `LazyArray` or is a stream. `push` returns when it has been read."""
    acknowledge: Callable[[Receipt], None] | None = None
    """Called, in the order of the pushes, once the records are committed."""
    next_cursor: Any = None
    """For a block that is `one_batch`: a cursor at the record after it, so that a resume need not read it again."""
    fits_floats: bool = False
    """The bodies are bytes with no number that a float would round, so they can be parsed without a check."""
    follows_gap: bool = False
    """The input has changed since the run was interrupted, so what follows is none of the records that it had read."""
    specialised: Specialised | None = None
    """The bodies come from its `decode`, so they must go through its `run`."""


class Feed(Protocol):
    """The running flow, as a source sees it."""

    @property
    def session(self) -> Session: ...

    @property
    def streamed_paths(self) -> StreamedPaths:
        """Where in a large JSON document a `LazyArray` may stand."""

    async def push(self, records: Records) -> None:
        """Results keep the order of the pushes. Waits while the flow or its sink is behind."""

    async def wait_for_steps(self) -> None:
        """Waits until the flow's steps have run on all that was pushed."""

    async def drain(self) -> None:
        """Waits until all that was pushed is committed."""

    async def request(self, records: Records) -> Receipt:
        """Runs the records now, beside any others, for a caller who waits and who is told of a failure."""


class Source(ABC):
    needs_loop = False
    """Whether `run` ever waits for the event loop."""
    endless = False
    """A server or a consumer. Stopping it is its normal end, so work under way is finished first."""
    wants_results = False
    resumable = False
    """Whether it gives the same records again when it is run again."""
    consumes = False
    """It deletes what it has read, once that is committed."""

    def check(self) -> None:
        """Raises UsageError if it cannot be read, before any output is touched."""
        return

    def files(self) -> Sequence[str]:
        """The local files that it reads."""
        return ()

    def objects(self) -> Sequence[tuple[str, int, str]]:
        """The URL, size and version of each stored object that it reads."""
        return ()

    def connections(self) -> Sequence[ConnectionStatus]:
        """Those that it keeps open. The run is ready only while all are up. Called from another thread, at any time."""
        return ()

    def share_read(self) -> float | None:
        """How much of the input it has read, from 0 to 1, if it can tell. Called from another thread."""
        return None

    @abstractmethod
    async def run(self, feed: Feed, cursor: Any) -> None:
        """Feeds records, from the start or from a block's cursor, until the input ends. Raises Abort if it breaks."""

    def give_singly(self) -> None:
        """Asks for blocks of one record if they are acknowledged as a whole, since any record may be the last."""
        return

    def give_origins(self) -> None:
        """Asks for `ORIGIN` in the metadata of its records, if its server tells one message from another."""
        return

    def stop(self) -> None:
        """Makes an endless source take nothing new. Its `run` returns once it has answered for the rest."""
        return


class Combined(Source):
    """A source that is made of others, and answers for them. A subclass says how they run."""

    def __init__(self, *sources: Source) -> None:
        self.sources = sources
        self.needs_loop = any(source.needs_loop for source in sources)
        self.endless = any(source.endless for source in sources)
        self.wants_results = any(source.wants_results for source in sources)
        self.consumes = any(source.consumes for source in sources)
        self.stopped = False

    @cached_property
    def resumable(self) -> bool:  # type: ignore[override]
        """Asked late, since a source of files knows only once a resume has restored it."""
        return all(source.resumable for source in self.sources)

    def check(self) -> None:
        for source in self.sources:
            source.check()

    def files(self) -> Sequence[str]:
        return [path for source in self.sources for path in source.files()]

    def connections(self) -> Sequence[ConnectionStatus]:
        return [status for source in self.sources for status in source.connections()]

    def share_read(self) -> float | None:
        return self.sources[0].share_read() if len(self.sources) == 1 else None

    def objects(self) -> Sequence[tuple[str, int, str]]:
        return [found for source in self.sources for found in source.objects()]

    def give_singly(self) -> None:
        for source in self.sources:
            source.give_singly()

    def give_origins(self) -> None:
        for source in self.sources:
            source.give_origins()

    def stop(self) -> None:
        self.stopped = True
        for source in self.sources:
            source.stop()


class Sink(ABC):
    needs_loop = False
    takes_failed = False
    """It routes on errors, so failed items are not held back from it."""

    def files(self) -> Sequence[str]:
        """The local files that it writes, as far as they are known beforehand."""
        return ()

    def connections(self) -> Sequence[ConnectionStatus]:
        """As `Source.connections`."""
        return ()

    async def open(self, session: Session) -> None:
        return

    def begin(self) -> None:
        """The input has proved readable, so an output that replaces earlier results may now remove them."""
        return

    @abstractmethod
    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch | Future[Batch]:
        """Takes items, in order, waiting while it is behind. Raises Abort (or its future does) if it gives up.

        The result is the items that it refused, each with its error. It is a future if confirmation comes later.
        """

    def leave_refusals(self, is_handled: Callable[[ItemError], object]) -> None:
        """A sink around it handles the refusals that pass this test, so it must not count them as they happen."""
        return

    def request_for(self, batch: Batch, index: int) -> object:
        """What it would send for that item, if that is more than the body. A dry run shows it."""
        return None

    async def flush(self) -> None:
        """Nothing more is coming for now, so what waits for a batch to fill must go."""
        return

    async def aclose(self) -> None:
        return


class BodySink(Sink):
    """A sink that needs only bodies and confirms at once, so that no Item is made for it."""

    checks_values = False
    """It may well refuse a body that is sound JSON. Items are then made after all, so that a retry can fix that one."""

    @property
    def key_order(self) -> KeyOrder | None:
        """If it only writes bodies as JSON, the order of their keys. It then takes a Struct in place of a dict."""
        return None

    def check_body(self, body: Any) -> None:
        """If it `checks_values`, raises ItemError now for a body that it would refuse when its turn comes."""
        return

    @abstractmethod
    def write_bodies(self, bodies: list[Any]) -> Sequence[tuple[int, ItemError]]:
        """Hands the bodies to the operating system. Gives the position and error of each that it cannot encode."""

    def write_replaceable(self, body: Any, name: str) -> Sequence[tuple[int, ItemError]]:
        """Writes a result that a retry may improve on. If it can, it replaces the one that had this name before."""
        return self.write_bodies([body])

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        items = [item for batch in batches for item in batch]
        return [replace(items[at], error=error) for at, error in self.write_bodies([item.body for item in items])]
