"""The port through which a run is put on record. The journal implements it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.outcomes import Outcomes
from fanfold.runtime.state import State

S = TypeVar("S", bound=State)
Point = tuple[int, int]
"""A record's position in the input, and a child's index if the record is streamed."""


class Progress(Struct, frozen=True):
    """How far an entry's input is committed."""

    cursor: Any = None
    cursor_position: int = 0
    """The position of the record at the cursor."""
    position: int = 0
    """The position of the first record that is not committed."""
    children: int = 0
    """How many children of that record are, if it is streamed."""


class Cipher:
    """Protects data that is stored in the recorder's `folder`. This one, for a run without a journal, does not."""

    def seal(self, data: bytes) -> bytes:
        return data

    def unseal(self, sealed: bytes) -> bytes:
        """Raises UsageError under another key, and DecodeError if a byte has changed."""
        return sealed

    def digest(self, text: str) -> str:
        """Gives what equal texts have in common."""
        return text


class Recorder:
    """This one, for a run without a journal, keeps nothing."""

    keeps_failures = False
    continues = False
    """The run carries on earlier work."""
    has_own_output = True
    """False for a retry that writes to a new file."""
    retries = False
    """Its records are the failed items of the run."""
    is_beside = False
    """It is a retry beside the run's own server or consumer, which keeps the run's files and open groups."""
    replayable = False
    """What is not committed when the run stops will be run again."""
    folder: str | None = None
    """A private folder for state that outlives the run."""
    cipher = Cipher()
    prefix: str | None = None
    """The start of the paths of files that are kept with the run."""
    completes_run = True
    """Nothing of the run is left to do when this job's input ends, as there is after retrying an unfinished run."""
    takes_over = False
    """The command that began the run takes it over when it starts again, if the run holds items."""
    seed: str | None = None
    """What random values and idempotency keys derive from, so that a resume gives the same ones."""
    seeds_draws = False
    """Whether random values derive from it. Only a run that calls out can have shown them to anyone."""
    streaming = False
    """Set by the driver while a streamed record is open, whose own steps a resume would run again."""

    def progress(self, entry: str) -> Progress:
        return Progress()

    def follow(self, entry: str, oldest_open: Callable[[], Point]) -> None:
        """Lets it forget the calls of an entry's items that lie before the oldest that is not committed."""

    def attach(self, name: str, state: S) -> S:
        """Restores the state that is stored under this name, and commits its changes from now on."""
        return state

    def seal(self, value: Any) -> Any:
        """Encrypts a cursor that holds data, since cursors are stored as they are."""
        return value

    def unseal(self, sealed: Any) -> Any:
        return sealed

    def record(self, outcomes: Outcomes, progress: Progress | None, *, acknowledged: bool) -> None:
        """Takes a block. If its source is to be `acknowledged`, what cannot be made again is on disk on return."""

    def count(self, outcomes: Outcomes) -> None:
        """Takes only the counts of a request that was answered with an error."""

    def note_refusal(self, status: int, message: str) -> None:
        """A server has refused a request on its own, and not for an error of the flow."""

    def withdraw(self, shown: Sequence[ItemError]) -> None:
        """These live failures are about to be recorded for good, or were handled after all."""

    def note_delivered(self, outcomes: Outcomes, output: str, items: list[Lineage], bodies: list[Any] | None) -> None:
        """An output has these items, whatever becomes of their block. With `bodies`, it has those lines of them."""

    def has_delivered(self, outcomes: Outcomes, output: str, item: Lineage, body: Any = None) -> bool:
        """Whether that was noted before a resume or a retry. Each note answers once."""
        return False

    def before_write(self, call: Any) -> str | None:
        """Stores the calls that have ended, if a resume can need them. It then gives a key for this `effects.Call`.

        The key is the same only for the same call after a resume, so a store can tell a write that it already has.
        """
        return None

    def keep_answer(self, call: Any, name: str, answer: Any) -> None:
        """Keeps what a read was answered, in case its item fails and is retried."""

    def kept_answers(self, call: Any, name: str) -> list[Any]:
        return []

    def checkpoint(self) -> None:
        """All that has been written and changed so far belongs to items that the next commit holds."""

    def secure(self) -> None:
        """Has the items that state holds on disk, so that they can be acknowledged."""

    def commit(self, *, durable: bool = False) -> None:
        """Stores all that it has taken. Raises Abort if it cannot."""

    def read_token(self, name: str) -> str | None:
        """Gives what any run has last stored under this name."""
        return None

    def store_token(self, name: str, token: str) -> bool:
        """Keeps a credential for later runs, and says whether it can."""
        return False

    def reserve_ids(self) -> int:
        """The first of the ids that another process may give to the rows of its failures."""
        return 0
