"""Steps that change the exchange, wait or log."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Range
from fanfold.dialects.helix.exchange import BODIES
from fanfold.dialects.helix.fields import DURATION, POSITIVE_DURATION, not_empty, seconds_of
from fanfold.dialects.helix.lowering import STEPS, HelixLowering, HelixStep
from fanfold.plan.nodes import Const, Expr, Set, Wait
from fanfold.runtime.log import Severity, log


def _require_one(step: HelixStep, first: str, second: str, *, null_counts: bool = False) -> None:
    given = [step.written.get(first) is not None, step.written.get(second) is not None]
    if sum(given) + (null_counts and second in step.written and not given[1]) != 1:
        raise flow_error(f"give either `{first}` or `{second}`", step.span())


class ValueStep(HelixStep, frozen=True, kw_only=True):
    starlang: Annotated[str | None, Doc("Computes the value.")] = None
    constant: Annotated[Any, Doc("The value itself, in place of `starlang`.")] = None

    def check(self) -> None:
        _require_one(self, "starlang", "constant", null_counts=True)

    def value(self, at: HelixLowering) -> Expr:
        self.check()
        return Const(plain(self.constant)) if self.starlang is None else at.value(self.starlang)


@STEPS(
    "transform",
    Example("starlang: body().qty * 2", 6, {"qty": 3}),
    aliases=("set-body",),
    simulated=[Usage("[transform: {starlang: 'if (<broken>) 1 / 0 else body()'}]")],
)
class Transform(ValueStep, frozen=True, kw_only=True):
    """Replaces the body."""

    def lower(self, at: HelixLowering) -> None:
        if self.starlang is None:
            at.set_body(self.value(at))
            return
        self.check()
        script = at.script(self.starlang)
        media_type = None if script.media_type == "application/java" else script.media_type
        at.set_body(script.value, Const(media_type), lazy=script.may_stream)


@STEPS("set-header", Example("{name: Tenant, constant: acme}", "unchanged", "unchanged"))
class SetHeader(ValueStep, frozen=True, kw_only=True):
    """Sets a header, which travels to split items and to targets. Null removes it."""

    name: Annotated[str, not_empty(str), Doc("Header names ignore case.")]

    def lower(self, at: HelixLowering) -> None:
        at.set_header(str(self.name), self.value(at))


@STEPS("set-property", Example("{name: total, starlang: sum(body())}", [1, 2], [1, 2]))
class SetProperty(ValueStep, frozen=True, kw_only=True):
    """Sets a property, which stays with this exchange. Null removes it."""

    name: Annotated[str, not_empty(str), Doc("Property names are exact.")]

    def lower(self, at: HelixLowering) -> None:
        at.set_property(str(self.name), at.keep(self.value(at)))


@STEPS("delay", Example("5ms", 1, 1), shorthand="duration", simulated=[Usage("[delay: <5ms|200ms>]")])
class Delay(HelixStep, frozen=True, kw_only=True):
    """Waits, without holding up other exchanges."""

    duration: Annotated[float | None, DURATION, Doc("Milliseconds, or text such as `2s`.")] = None
    starlang: Annotated[str | None, Doc("Computes the duration.")] = None

    def lower(self, at: HelixLowering) -> None:
        _require_one(self, "duration", "starlang")
        at.emit(Wait(Const(self.duration) if self.starlang is None else at.call(seconds_of, at.value(self.starlang))))


@STEPS("throttle", Example("max-requests: 100", 1, 1))
class ThrottleStep(HelixStep, frozen=True, kw_only=True):
    """Lets at most so many exchanges pass in any period. The rest wait, in the order in which they came."""

    max_requests: Annotated[int, Range(1, 2**31), Doc("Exchanges in one period.")]
    period: Annotated[float, POSITIVE_DURATION, Doc("The length of the period.")] = 1

    def lower(self, at: HelixLowering) -> None:
        from fanfold.runtime.limiters import RateLimit, throttle

        at.emit(throttle(RateLimit(at.name, self.max_requests, self.period)))


@STEPS("log", Example("an order arrived", 1, 1), shorthand="message")
class LogStep(HelixStep, frozen=True, kw_only=True):
    """Writes a line to the log, on standard error."""

    message: Annotated[str | None, Doc("Literal text.")] = None
    starlang: Annotated[str | None, Doc("Computes the text. Any other value is written as JSON.")] = None
    level: Annotated[Literal["debug", "info", "warn", "error"], Doc("How much the line matters.")] = "info"

    def lower(self, at: HelixLowering) -> None:
        _require_one(self, "message", "starlang")
        value = Const(str(self.message)) if self.starlang is None else at.value(self.starlang)
        at.emit(Set(None, at.call(_log_value, Const("warning" if self.level == "warn" else self.level), value)))


def _log_value(level: Severity, value: Any) -> None:
    log(level, BODIES.encode(value).decode())
