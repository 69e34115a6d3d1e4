"""Finds which of very many texts occur in some data, in a time that does not grow with their number."""

from __future__ import annotations

_BYTES_OF_AN_ENTRY = 150


class TextIndex:
    """It forgets the older half of its texts whenever the newer half has outgrown its budget."""

    def __init__(self, shortest: int, most_bytes: int = 32 * 2**20) -> None:
        self._shortest, self._budget, self._size = shortest, most_bytes // 2, 0
        self._newer, self._older = set[bytes](), set[bytes]()
        self._lengths: dict[bytes, frozenset[int]] = {}
        """Those of the texts that begin with each prefix."""

    def __bool__(self) -> bool:
        return bool(self._lengths)

    def add(self, text: str) -> None:
        data = text.encode(errors="replace")
        if data in self._newer or len(data) < self._shortest:
            return
        if self._size > self._budget:
            self._older, self._newer, self._lengths, self._size = self._newer, set(), {}, 0
            for kept in self._older:
                self._note_length(kept)
        self._newer.add(data)
        self._size += len(data) + _BYTES_OF_AN_ENTRY
        self._note_length(data)

    def _note_length(self, data: bytes) -> None:
        prefix = data[: self._shortest]
        if len(data) not in (lengths := self._lengths.get(prefix, frozenset())):
            self._lengths[prefix] = lengths | {len(data)}  # Another thread may be going through the old set.

    def found_in(self, data: bytes) -> set[str]:
        lengths, width = self._lengths, self._shortest
        starts = [at for at in range(len(data) - width + 1) if data[at : at + width] in lengths] if lengths else ()
        candidates = (data[at : at + length] for at in starts for length in lengths[data[at : at + width]])
        return {each.decode() for each in candidates if each in self._newer or each in self._older}
