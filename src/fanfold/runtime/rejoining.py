"""Re-joins items that arrive in any order, and maybe more than once, into groups whose size they tell."""

from __future__ import annotations

from collections import deque
from decimal import Decimal
from typing import Any

from xxhash import xxh3_64_intdigest

from fanfold.base.errors import ItemError
from fanfold.base.typed_values import PythonValue
from fanfold.runtime.open_groups import Forming, Joined
from fanfold.runtime.session import Session
from fanfold.runtime.state import PAST_MEMBERS, Entries, HeldItems

MEMBERS_REMEMBERED = 100_000
_MOST_DIGITS = 18


def group_size(value: Any, field: str) -> int | None:
    """Null is a size that is not known yet. Digits count as a number, since headers are text."""
    if value is None:
        return None
    number = value
    if isinstance(value, str) and value.isascii() and value.strip().isdigit() and len(value) <= _MOST_DIGITS:
        number = int(value)
    is_number = isinstance(number, int | float | Decimal) and not isinstance(number, bool)
    if not (is_number and 1 <= number < 10**_MOST_DIGITS and number == int(number)):
        raise ItemError(f"`{field}` must give a whole number from 1 up, and gave `{str(value)[:100]}`", kind="split")
    return int(number)


def digest_of(key: str | None, member_key: str | None, content: Any) -> int:
    if member_key is None:
        return 0
    if type(content) is PythonValue:  # Its `repr` may leave out parts, or have an address.
        from fanfold.formats.python_values import digest

        content = digest(content.value, lenient=True)
    return xxh3_64_intdigest(ascii((key, member_key, content)).encode()) >> 1


class Repeats:
    """Knows a member that has arrived before.

    In an open group its key tells. Keys may be used again once a group is complete, so its content must then be the
    same too.
    """

    def __init__(self, session: Session, step: str) -> None:
        # As held items they keep a service's run open, so that a restart knows what its queue then delivers again.
        self._past = session.recorder.attach(PAST_MEMBERS + step, HeldItems() if session.endless else Entries())
        self._oldest_first = deque(self._past.entries)

    def is_repeat(self, member: Joined, forming: Forming | None) -> bool:
        if member.member_key is None:
            return False
        return member.digest in self._past.entries or (forming is not None and member.member_key in forming.member_keys)

    def remember(self, complete: Forming) -> None:
        for digest in (member.digest for member in complete.members.values() if member.member_key is not None):
            self._past.set(digest, True)
            self._oldest_first.append(digest)
        while len(self._oldest_first) > MEMBERS_REMEMBERED:
            self._past.set(self._oldest_first.popleft(), None)
