"""Where in a script the lowering is: the names in scope, and what will become of the value.

Some values may not leave a script as they are (a Decimal, a whole float, a function). Whatever can give one is
counted as a *doubt*, and only the parts of a result that raised a doubt are walked to make them plain values.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import singledispatch

from msgspec import Struct, field

from fanfold.base.diagnostics import Diagnostics
from fanfold.languages.starlang.script import ScriptEnvironment
from fanfold.languages.starlang.streams import plain_value_lazily
from fanfold.languages.starlang.syntax import Syntax
from fanfold.languages.starlang.values import plain_value, text_of, truth
from fanfold.plan.build import NULL, call, temporary
from fanfold.plan.nodes import BODY, Expr, Slot


class NameBinding(Struct, eq=False):
    """What a name stands for."""

    slot: str
    doubtful: bool = False
    lazy: bool = False
    """It may hold a stream."""
    optional: tuple[bool, ...] | None = None
    """For a `fun`, whether each parameter has a default. The slot holds the bare closure."""
    used: bool = False

    @classmethod
    def fresh(cls, name: str, *, doubtful: bool = False) -> NameBinding:
        return cls(temporary(name), doubtful)

    @property
    def defaults_slot(self) -> str:
        return f"{self.slot}#defaults"


class ScriptFacts(Struct):
    """What is found out about the whole script."""

    environment: ScriptEnvironment
    diagnostics: Diagnostics
    body: NameBinding = field(default_factory=lambda: NameBinding(BODY))
    doubts: int = 0
    escapes: int = 0
    """Functions made into values, which may outlive a turn of the loop that they were made in."""
    mentions: list[NameBinding] = []
    collects_body: bool = False
    passes_body: bool = False
    may_stream: bool = False
    defers: bool = False
    """A lambda may run after the script has ended."""


class Doubt(Struct):
    raised: bool = False


class StarlangContext(Struct, frozen=True):
    state: ScriptFacts
    names: dict[str, NameBinding]
    final: bool = False
    """The value goes into the script's result unchanged."""
    lazy: bool = False
    """The value may be a stream."""

    def having(self, names: dict[str, NameBinding]) -> StarlangContext:
        return StarlangContext(self.state, self.names | names, self.final, self.lazy)

    def but(self, *, final: bool = False, lazy: bool = False) -> StarlangContext:
        return StarlangContext(self.state, self.names, final, lazy)

    def lower(self, node: Syntax) -> Expr:
        """Lowers a node whose value is the value here. An error is noted, so that one pass finds them all."""
        doubts = self.state.doubts
        value: Expr = NULL
        with self.state.diagnostics.collect():
            value = lower_node(node, self)
        if not self.final or self.state.doubts == doubts:
            return value
        self.state.doubts = doubts
        return call(plain_value_lazily if self.lazy and self.state.may_stream else plain_value, value, span=node.span)

    def operand(self, node: Syntax) -> Expr:
        return self.but().lower(node)

    def member(self, node: Syntax) -> Expr:
        """Lowers a node whose value goes unchanged into the array or object here."""
        return self.but(final=self.final).lower(node)

    def condition(self, node: Syntax) -> Expr:
        with self.aside():
            return call(truth, self.operand(node), span=node.span)

    def text(self, node: Syntax) -> Expr:
        with self.aside():
            return call(text_of, self.operand(node), span=node.span)

    @contextmanager
    def aside(self) -> Iterator[Doubt]:
        """What is lowered inside is not itself the value here, so its doubts are reported and not counted."""
        doubt, before = Doubt(), self.state.doubts
        yield doubt
        doubt.raised, self.state.doubts = self.state.doubts > before, before

    def read(self, binding: NameBinding) -> Slot:
        binding.used = True
        self.state.doubts += binding.doubtful
        self.state.mentions.append(binding)
        return Slot(binding.slot)

    def body(self) -> Expr:
        state = self.state
        if not self.lazy:
            state.collects_body = True
        elif state.environment.body_may_stream:
            state.passes_body = state.may_stream = True
        return self.read(state.body)


@singledispatch
def lower_node(node: Syntax, at: StarlangContext) -> Expr:
    raise TypeError(f"not an expression: {node!r}")
