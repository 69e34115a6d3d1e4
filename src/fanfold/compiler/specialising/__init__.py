"""Compiles a second, quicker function for the records that look like those seen so far.

That function assumes the types of the fields that it reads and that no step fails. It has no effects, so a record for
which an assumption turns out wrong is simply given to the general code, which alone knows how to fail an item.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from fanfold.base.diagnostics import FlowError
from fanfold.compiler.specialising.emitting import Arrival, Build, compile_specialised, whole_document
from fanfold.compiler.specialising.shapes import Shape
from fanfold.formats.json import UNREADABLE, KeyOrder, decode_json, fits_floats
from fanfold.plan.nodes import Steps
from fanfold.runtime.block import BlockResult
from fanfold.runtime.ports import Records, Specialised
from fanfold.runtime.program import Record

_SAMPLES = 32
_MOST_REVISIONS = 8
_RECORDS_FOR_A_REVISION, _RECORDS_FOR_A_PAUSE = 50, 4
"""If more than one in so many does not fit, the shape is learned again, or else the general code takes over."""
_FIRST_PAUSE = 2000


class _Chunk:
    """Elements that were decoded for specialised code. Any other reader sees ordinary values."""

    def __init__(self, record: Records) -> None:
        self.record = record

    def __len__(self) -> int:
        (body,) = self.record.bodies
        return len(body[0] if type(body) is tuple else body)

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    def __getitem__(self, part: slice) -> Any:
        return whole_document(self.record.bodies[0])[part]


class Specialiser:
    """Learns the shape of an entry's records, and runs those that fit it. See `runtime.ports.Specialiser`."""

    def __init__(self, build: Build, steps: Steps, order: KeyOrder | None) -> None:
        """`order` is that in which the output writes keys, if it does nothing with bodies but write them as JSON."""
        self._build, self._steps, self._order = build, steps, order
        self._shape, self._revisions = Shape(), 0
        self._compiled: dict[tuple[Arrival, bool], Specialised | None] = {}
        self._latest: Specialised | None = None
        self._tried = self._misfits = 0
        self._has_learned = False
        """Those counts, and whether the shape has changed, are since the last review."""
        self._paused, self._pause = 0, _FIRST_PAUSE

    def run(self, block: BlockResult, records: Records, numbered: Iterable[Record]) -> Iterable[Record]:
        if self._misfits >= _SAMPLES:
            self._review()
        specialised = records.specialised
        if specialised is None and self._paused > 0:
            self._paused -= len(records.bodies)
        elif specialised is None:
            if not self._compiled:
                self._learn(records.bodies)
            specialised = self._compile("raw" if type(records.bodies[0]) is bytes else "parsed", records.fits_floats)
        if specialised is None:
            return numbered
        self._tried += len(records.bodies)
        return self._noting(specialised.run(block, numbered))

    def fits_floats(self, text: bytes) -> bool:
        is_needless = self._latest is not None and not self._latest.decodes_floats and self._paused <= 0
        return not is_needless and fits_floats(text)

    def for_text(self, text: bytes) -> Specialised | None:
        return self._compile("decoded", self.fits_floats(text)) if self._shape.kinds and self._paused <= 0 else None

    def decode_chunk(self, text: bytes) -> Any:
        if (specialised := self.for_text(text)) is not None:
            return _Chunk(Records([specialised.decode(text)], specialised=specialised))
        elements = decode_json(text)
        self._paused -= len(elements)
        if not self._compiled:
            self._learn([elements])
        return elements

    def run_chunk(self, block: BlockResult, metadata: dict[str, Any], chunk: Any) -> bool:
        return type(chunk) is _Chunk and not list(
            self.run(block, chunk.record, [(0, chunk.record.bodies[0], metadata)])
        )

    def _noting(self, misfits: Iterable[Record]) -> Iterator[Record]:
        for record in misfits:
            self._misfits += 1
            if self._misfits <= _SAMPLES and self._may_revise:
                self._has_learned |= self._learn([record[1]])
            yield record

    def _compile(self, arrival: Arrival, fits: bool) -> Specialised | None:
        if (key := (arrival, fits)) not in self._compiled:
            self._compiled[key] = None
            with suppress(FlowError, RecursionError):  # The flow is nested too deeply for it.
                self._compiled[key] = compile_specialised(
                    self._build, self._steps, self._shape, self._order, arrival, fits_floats=fits
                )
        self._latest = self._compiled[key]
        return self._latest

    def _learn(self, bodies: list[Any]) -> bool:
        """Says whether the shape has changed."""
        changed = False
        for body in bodies[:_SAMPLES]:
            with suppress(*UNREADABLE):
                if type(document := decode_json(body) if type(body) is bytes else body) in (dict, list):
                    changed |= self._shape.learn(document)
        return changed

    @property
    def _may_revise(self) -> bool:
        return self._revisions < _MOST_REVISIONS and self._tried < self._misfits * _RECORDS_FOR_A_REVISION

    def _review(self) -> None:
        self._revisions += self._may_revise
        if self._has_learned:
            self._compiled.clear()
        elif self._tried < self._misfits * _RECORDS_FOR_A_PAUSE:
            self._paused, self._pause = self._pause, 2 * self._pause
        self._tried, self._misfits, self._has_learned = 0, 0, False
