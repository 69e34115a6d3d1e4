"""Derives the steps `openai-chat-completion`, `openai-embeddings` and `text-chunker`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args

from msgspec import NODEFAULT, defstruct, field

from fanfold.base.declarations import Example
from fanfold.base.located_yaml import Map
from fanfold.base.settings import Doc, Settings, SettingsField, fields_of
from fanfold.connectors.catalog import form_of, parameters_of
from fanfold.connectors.fields import Unsupported
from fanfold.connectors.models.chunker import TextChunker
from fanfold.connectors.models.declaration import ChatCompletion, Embeddings, ModelStep, as_text
from fanfold.dialects.helix.fields import POSITIVE_DURATION
from fanfold.dialects.helix.lowering import STEPS, HelixLowering, HelixStep
from fanfold.plan.build import NULL, temporary
from fanfold.plan.nodes import Const, Effect, Expr, Slot

S = TypeVar("S", bound=Settings)


class Computed(Settings, frozen=True, kw_only=True):
    starlang: Annotated[str, Doc("Computes it for each exchange.")]


def _ask(declared: type[ModelStep]) -> Callable[[HelixStep, HelixLowering], None]:
    def lower(written: HelixStep, at: HelixLowering) -> None:
        step, reply = _as_declared(declared, written).prepared(at.environment), temporary("reply")
        request = at.call(step.request, *(_argument(step, name, at) for name in parameters_of(step.request)))
        at.emit(Effect(reply, step.perform, request, at.name, at.span))
        at.set_body(at.call(step.result, Slot(reply)))

    return lower


def _argument(step: ModelStep, name: str, at: HelixLowering) -> Expr:
    written = getattr(step, name)
    if isinstance(written, Computed):
        value = at.value(written.starlang)
        return value if step.is_expression(name) else at.call(as_text, value)
    if name == step.subject and not written:
        return at.body()
    return NULL if step.is_expression(name) else Const(str(written))


def _chunk(written: HelixStep, at: HelixLowering) -> None:
    chunker = _as_declared(TextChunker, written)
    chunker.check()
    at.set_body(at.call(chunker.chunks, at.body()))


def _as_declared(declared: type[S], written: HelixStep) -> S:
    values = {key: getattr(written, key) for key in fields_of(declared) if key in written.__struct_fields__}
    spans = {key.replace("-", "_"): span for key, span in written.written.spans.items()}
    return declared(**values).read_from(Map.at(dict.fromkeys(spans), written.span(), spans))


def _annotation(declared: SettingsField) -> Any:
    """What another dialect interpolates is here literal text, or `{starlang: ...}`."""
    doc = next(note for note in get_args(declared.annotation) if isinstance(note, Doc))
    if declared.key == "timeout":
        return Annotated[float, POSITIVE_DURATION, doc]
    forms: dict[str | None, Any] = {"value": Annotated[Computed, doc], "text": Annotated[str | Computed, doc]}
    return forms.get(form_of(declared), declared.annotation)


def _derive(
    name: str, declared: type[Settings], lower: Callable[..., None], *examples: Example, **options: Any
) -> None:
    fields = [
        (key, _annotation(each), NODEFAULT if each.default is NODEFAULT else field(default_factory=_giving(each)))
        for key, each in fields_of(declared).items()
        if each.annotation is not Unsupported
    ]
    step = defstruct(
        declared.__name__, fields, bases=(HelixStep,), namespace={"lower": lower}, frozen=True, kw_only=True
    )
    options.setdefault("doc", declared.__doc__)
    STEPS(name, *examples, **options)(step)


def _giving(declared: SettingsField) -> Callable[[], Any]:
    return lambda: declared.default


_AS_PIPELINE = "the pipeline's processor is the same call"
_derive("openai-chat-completion", ChatCompletion, _ask(ChatCompletion), unsimulated=_AS_PIPELINE)
_derive("openai-embeddings", Embeddings, _ask(Embeddings), unsimulated="it sends many items in one request")
_derive(
    "text-chunker",
    TextChunker,
    _chunk,
    Example("{chunk-size: 8, chunk-overlap: 0}", ["one two ", "three"], "one two three"),
    doc="Replaces the body by the array of its chunks, for a `split` to take.",
)
