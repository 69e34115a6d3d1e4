"""Holds the state for lowering a pipeline, both for the whole flow and for each component."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.diagnostics import Diagnostic, FlowError, flow_error, read_all, suggestion, unknown
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.settings import Settings, read_as
from fanfold.base.spans import SourceText, Span
from fanfold.connectors.fields import ignored_fields
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.decoding import TextDecoding
from fanfold.dialects.variables import Variables
from fanfold.languages.bloblang import Bloblang, Interpolation, Uses
from fanfold.plan.flow import StepInfo
from fanfold.plan.nodes import Const, DictOf, Expr
from fanfold.runtime.effects import OnOutage
from fanfold.runtime.metrics import Series

T = TypeVar("T")
_DEEPEST_TEMPLATES = 20


class PipelineLowering:
    """The state that all the components of one flow share while they are lowered."""

    def __init__(
        self, options: LoadOptions, variables: Variables, plugins: Mapping[tuple[Catalog, str], Declaration]
    ) -> None:
        self.options, self.variables, self._plugins = options, variables, plugins
        self.bloblang = Bloblang(
            evaluate=options.evaluate,
            folder=options.folder,
            environment=options.environment,
            functions=options.plugins.functions,
        )
        self.resources: dict[Catalog, dict[str, Map]] = {}
        self.outline: list[StepInfo] = []
        self.warnings: dict[str, None] = {}
        self.strict = False
        """A failed message skips every later processor."""
        self.log_level = "INFO"
        self.log_fields: dict[str, Any] = {}
        self.server: Any = None
        """The top-level `http` settings."""
        self.ports: set[int] = set()
        """Those that its inputs listen on."""
        self.caches: dict[str, Any] = {}
        """Each cache that a component uses, by its label."""
        self.cursor_caches: dict[str, Any] = {}
        """How to reach each cache in which the flow sets a cursor, by its name."""
        self.cache_function: Callable[..., Expr]
        """Lowers a call such as `cache_get` in a component. It is set from outside, since caches are components."""
        self.calls_cache_functions = False
        self.is_metered = False
        """Its components count what they do."""
        self.metrics_mappings: dict[str, Callable[..., Any]] = {}
        """Those of its templates, by a key for each template and label."""
        self.processor_errors: dict[str, Series] = {}
        """The counter of each processor's errors, by its path."""
        self.error_readers = 0
        """How many places so far act on a message's error."""
        self.output_reads_errors = False
        self.parses_json = False
        """The first thing done to a message is to parse it."""
        self.decoding = TextDecoding(is_needed=bool(options.plugins.all))
        self.arrival = "finite"
        """How messages come: from a `finite`, `endless` or `unrepeated` input, or in `requests` whose callers wait."""
        self.is_service = False
        """Some input never ends."""
        self.is_checking = False
        """What is being lowered will not run."""
        self.pipe_readers: dict[str, list[Callable[[Component, bool], Any]]] | None = None
        """Among streams: for each name of `inproc`, the functions that lower its readers."""
        self.endless_template: FlowError | None = None
        self._labels: dict[tuple[SourceText, str], Span] = {}
        self._uses: Counter[str] = Counter()

    def plugin(self, catalog: Catalog, kind: str) -> Declaration | None:
        return self._plugins.get((catalog, kind))

    def find(self, catalog: Catalog, kind: str, span: Span) -> Declaration:
        supplied = [name for among, name in self._plugins if among is catalog]
        if supplied and kind not in supplied and kind not in catalog and suggestion(kind, supplied):
            raise unknown(catalog.kind, kind, supplied, span)
        return self.plugin(catalog, kind) or catalog.find(kind, span)

    def warn(self, message: str, span: Span) -> None:
        self.warnings[f"{span}: {message}"] = None

    def claim_label(self, label: str, span: Span) -> None:
        """A label names one component of its file."""
        first = self._labels.setdefault((span.source, label), span)
        if first != span:
            raise flow_error(f"the label `{label}` is used twice", span, f"the other is on line {first.line}")

    def unique_name(self, name: str) -> str:
        """A resource is lowered for each use, and the effects of two uses must be told apart."""
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    @contextmanager
    def only_checking(self) -> Iterator[None]:
        """What is lowered inside leaves no trace but its errors and warnings."""
        outline, uses, readers, arrival = list(self.outline), self._uses.copy(), self.error_readers, self.arrival
        before, self.is_checking = (self.is_service, self.is_checking), True
        try:
            yield
        finally:
            self.outline, self._uses, self.error_readers, self.arrival = outline, uses, readers, arrival
            self.is_service, self.is_checking = before


class Component(Struct, frozen=True):
    """One input, processor or output while it is lowered: its name, its location and its flow."""

    flow: PipelineLowering
    span: Span
    path: str = ""
    """Such as `pipeline.processors.0`."""
    name: str = ""
    label: str = ""
    declaration: Declaration | None = None
    body: Any = None
    """The YAML under the kind's key."""
    body_span: Span | None = None
    processors: Any = None
    """The YAML of an input's or output's own processors."""
    handles_errors: bool = False
    """The flow sent failed messages here on purpose, so effects do not pass them by."""
    handles_refusals: bool = False
    """It is an output inside one that acts on what it refuses."""
    is_retried_for_ever: bool = False
    """The nearest such output writes again, without limit, what it refuses."""
    output_retries: str = ""
    """How long an output that is down is tried (`none` or `brief`), if an output round it decides that."""
    ended_by: str = ""
    """The field of a `read_until` round it that gives it an end: `idle_timeout`, or else `check`."""
    needs_end: bool = False
    """It is an input in a `sequence`."""
    resources: tuple[str, ...] = ()
    """The paths of the resources through which it was reached."""
    streams: tuple[str, ...] = ()
    """The ids of the streams through which it was reached. The last is its own."""
    is_nested: bool = False
    """Its stream is lowered inside an output of another."""
    template_depth: int = 0
    metrics_mappings: tuple[str, ...] = ()
    """The keys of those of the templates round it, the outermost first."""
    statements: tuple[Span, ...] = ()
    """Those of a processor that is a mapping."""
    followed_by: tuple[tuple[list[Any], int], ...] = ()
    """The YAML of what a message meets next: each list of processors round it, innermost first, and where in it."""

    @property
    def kind(self) -> str:
        return self.declaration.name if self.declaration else ""

    @property
    def on_outage(self) -> OnOutage:
        return "fail" if self.handles_refusals else "wait"

    @property
    def stream(self) -> str:
        return self.streams[-1] if self.streams else ""

    @property
    def is_whole_output(self) -> bool:
        """It is inside no other output."""
        return self.path == "output" and not self.is_nested

    def in_stream(self, name: str) -> str:
        """Tells the name from the same one in other streams."""
        return f"{self.stream.replace('.', '_')}.{name}" if self.streams else name

    @property
    def dead_letters_failed(self) -> bool:
        return not (self.handles_errors or self.flow.options.pass_failed)

    def option(self, name: str) -> Any:
        return self.declaration.options.get(name) if self.declaration else None

    def child(self, catalog: Catalog, written: object, path: str, *, beside: tuple[str, ...] = ()) -> Component:
        """Reads the outside of a component: its kind and label, and any of the keys `beside`."""
        span = span_of(written, self.span)
        if not isinstance(written, Map):
            raise flow_error(f"expected a map with the name of one {catalog.kind} as its key", span)
        others = ("label", *beside)
        kind = _typed_kind(written, others) or _kind_of(catalog, written, others, self.flow)
        declaration, label = self.flow.find(catalog, kind, span_of(kind, span)), self._label(written)
        if expand := declaration.options.get("expand"):
            expanded, inner = expand(written, label, self._inside_template(kind))
            return Component.child(inner, catalog, expanded, path, beside=beside)
        name = self.flow.unique_name(self.in_stream(label or path))
        lacks_label = not label and kind != "resource" and catalog in self.flow.resources
        port = catalog.kind if catalog.kind in ("input", "output") else None
        self.flow.outline.append(
            StepInfo(name, declaration.name, span, self.name or None, lacks_label=lacks_label, port=port)
        )
        found = {
            "body": written.get(kind),
            "body_span": written.spans.get(kind),
            "processors": written.get("processors"),
        }
        return replace(self, span=span, path=path, name=name, label=label, declaration=declaration, **found)

    def _inside_template(self, kind: str) -> Component:
        """Once one has gone too deep no other is tried, since one that uses itself twice would double at each level."""
        if self.template_depth == _DEEPEST_TEMPLATES and self.flow.endless_template is None:
            self.flow.endless_template = flow_error(f"the template `{kind}` contains itself", None)
        if self.flow.endless_template is not None:
            raise self.flow.endless_template
        return replace(self, template_depth=self.template_depth + 1)

    def _label(self, written: Map) -> str:
        if written.get("label") in (None, ""):
            return ""
        label = str(read_as(str, written["label"], written.spans["label"]))
        self.flow.claim_label(label, written.spans["label"])
        return label

    def resource(self, catalog: Catalog, label: str, *, beside: tuple[str, ...] = ()) -> Component:
        known, span = self.flow.resources.get(catalog, {}), span_of(label, self.span)
        section = resource_section(catalog)
        if label not in known:
            raise unknown(
                f"{catalog.kind} resource",
                label,
                known,
                span,
                f"declare it under `{section}`, here or in a file for -r",
            )
        if (path := f"{section}.{label}") in self.resources:
            raise flow_error(f"the resource `{label}` contains itself", span)
        inner = replace(self, resources=(*self.resources, path), metrics_mappings=())
        return inner.child(catalog, known[label], path, beside=beside)

    def read(self) -> Any:
        assert self.declaration is not None
        span = self.body_span if self.body is not None else None
        settings = read_as(self.option("takes") or self.declaration.target, self.body, span or self.span)
        if isinstance(settings, Settings):
            self.warn_of_ignored(settings)
        return settings

    def lower(self) -> Any:
        assert self.declaration is not None
        settings = self.read()
        with self.flow.bloblang.in_step(self.name, partial(self.flow.cache_function, self)):
            return self.declaration.target(settings, self) if self.option("takes") else settings.lower(self)

    def warn_of_ignored(self, settings: Settings) -> None:
        for key in ignored_fields(settings):
            self.flow.warn(f"`{key}` has no effect in fanfold", span_of(key, self.span))

    def text(self, written: str) -> Expr:
        """An interpolated field, as text."""
        return self.interpolation(written).value

    def texts(self, written: dict[str, str]) -> Expr:
        """A map of interpolated fields."""
        return DictOf(tuple((Const(str(name)), self.text(value)) for name, value in written.items()))

    def interpolation(self, written: str) -> Interpolation:
        return self.flow.bloblang.interpolation(written)

    def check(self, written: str) -> tuple[Expr, Component]:
        """A test, and the component as seen by what the test chooses."""
        query = self.flow.bloblang.check(written)
        return query.value, self.after_reading(query.uses)

    def after_reading(self, uses: Uses) -> Component:
        return self.handling_errors() if uses.errors else self

    def handling_errors(self) -> Component:
        self.flow.error_readers += 1
        return replace(self, handles_errors=True)


def is_unknown_resource(found: Diagnostic) -> bool:
    return found.unknown is not None and found.unknown[0].endswith(" resource")


def resource_section(catalog: Catalog) -> str:
    return f"{catalog.kind.replace(' ', '_')}_resources"


def _typed_kind(written: Map, others: tuple[str, ...]) -> str | None:
    """Older configs name the kind under `type`, and then may leave out its own key."""
    kind = written.get("type")
    return kind if isinstance(kind, str) and written.keys() <= {"type", kind, *others} else None


def _kind_of(catalog: Catalog, written: Map, others: tuple[str, ...], flow: PipelineLowering) -> str:
    def is_known(kind: str) -> bool:
        return kind in catalog or flow.plugin(catalog, kind) is not None

    kinds = [key for key in written if key not in others]
    if not kinds:
        raise flow_error(f"no {catalog.kind} is named here", written.span)
    if len(kinds) > 1:
        kinds.sort(key=lambda key: not is_known(key))
        first, second = kinds[:2]
        hint = "give each an entry of its own" if is_known(second) else f"if it is a field of `{first}`, indent it"
        flow.find(catalog, first, span_of(first, written.span))
        raise flow_error(f"`{second}` cannot stand beside `{first}`", span_of(second, written.span), hint)
    return kinds[0]


def lower_all(entries: Iterable[Any], lower: Callable[[int, Any], T]) -> list[T]:
    """Lowers each entry with its position, and reports the errors of them all."""
    return read_all(lambda numbered: lower(*numbered), enumerate(entries))


def together(*parts: Callable[[], Any]) -> list[Any]:
    """The result of each part, or the errors of them all."""
    return read_all(lambda part: part(), parts)
