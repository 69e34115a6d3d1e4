"""Compiles a second, quicker function for the records that look like those seen so far.

That function assumes the types of the fields that it reads and that no step fails. It has no effects, so a record for
which an assumption turns out wrong is simply given to the general code, which alone knows how to fail an item.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from fanfold.base.diagnostics import FlowError
from fanfold.compiler.specialising.emitting import Arrival, Build, compile_specialised
from fanfold.compiler.specialising.shapes import Shape
from fanfold.formats.json import UNREADABLE, KeyOrder, decode_json
from fanfold.plan.nodes import Steps
from fanfold.runtime.block import BlockResult
from fanfold.runtime.ports import Records, Specialised
from fanfold.runtime.program import Record

_SAMPLES = 32
_MOST_REVISIONS = 4
_RECORDS_FOR_A_REVISION, _RECORDS_FOR_A_PAUSE = 50, 4
"""If more than one in so many does not fit, the shape is learned again, or else the general code takes over."""
_FIRST_PAUSE = 2000


class Specialiser:
    """Learns the shape of an entry's records, and runs those that fit it."""

    def __init__(self, build: Build, steps: Steps, order: KeyOrder | None) -> None:
        """`order` is that in which the output writes keys, if it does nothing with bodies but write them as JSON."""
        self._build, self._steps, self._order = build, steps, order
        self._shape, self._revisions = Shape(), 0
        self._compiled: dict[tuple[Arrival, bool], Specialised | None] = {}
        self._tried, self._misfits = 0, list[Any]()
        self._paused, self._pause = 0, _FIRST_PAUSE

    def run(self, block: BlockResult, records: Records, numbered: Iterable[Record]) -> Iterable[Record]:
        """Gives the records that are left for the general code. Each must be run before the next is asked for."""
        if len(self._misfits) >= _SAMPLES:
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

    def for_lines(self, fits_floats: bool) -> Specialised | None:
        return self._compile("decoded", fits_floats) if self._shape.kinds and self._paused <= 0 else None

    def _noting(self, misfits: Iterable[Record]) -> Iterator[Record]:
        for record in misfits:
            self._misfits.append(record[1])
            yield record

    def _compile(self, arrival: Arrival, fits_floats: bool) -> Specialised | None:
        if (key := (arrival, fits_floats)) not in self._compiled:
            self._compiled[key] = None
            with suppress(FlowError, RecursionError):  # The flow is nested too deeply for it.
                self._compiled[key] = compile_specialised(
                    self._build, self._steps, self._shape, self._order, arrival, fits_floats=fits_floats
                )
        return self._compiled[key]

    def _learn(self, bodies: list[Any]) -> bool:
        """Says whether the shape has changed."""
        changed = False
        for body in bodies[:_SAMPLES]:
            with suppress(*UNREADABLE):
                if type(document := decode_json(body) if type(body) is bytes else body) in (dict, list):
                    changed |= self._shape.learn(document)
        return changed

    def _review(self) -> None:
        misfits, records_for_each = self._misfits, self._tried / len(self._misfits)
        self._tried, self._misfits = 0, []
        if records_for_each < _RECORDS_FOR_A_REVISION and self._revisions < _MOST_REVISIONS and self._learn(misfits):
            self._revisions += 1
            self._compiled.clear()
        elif records_for_each < _RECORDS_FOR_A_PAUSE:
            self._paused, self._pause = self._pause, 2 * self._pause
