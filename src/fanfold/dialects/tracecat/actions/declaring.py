"""How an action is declared: a class whose fields are its arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Protocol, get_args, get_origin

from msgspec import NODEFAULT, Struct, ValidationError
from msgspec.structs import replace

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import Diagnostics, flow_error, suggestion, unknown
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain, span_of
from fanfold.base.settings import Parsed, Range, Settings, SettingsField, fields_of
from fanfold.base.spans import Span
from fanfold.base.traits import inline, pure
from fanfold.dialects.tracecat.contexts import CommonContexts
from fanfold.dialects.tracecat.documents import TemplateStep
from fanfold.dialects.tracecat.folders import DefinitionFile
from fanfold.dialects.tracecat.hidden_results import hiding_elements
from fanfold.formats.conversion import convert
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.lowering import dict_of
from fanfold.plan.build import attribute, call, temporary
from fanfold.plan.nodes import Const, Expr, Node, Policy, Slot, Split, Steps

_TOPICS = ("control", "transforms", "http", "duplicates", "scripts", "workflows", "tables", "connectors", "models")
ACTIONS = Catalog("action", "fanfold.dialects.tracecat.actions", _TOPICS)
"""An example's source is the action's `args`, and `given` is TRIGGER."""

_LAMBDA = Parsed(str)
LambdaField = Annotated[Any, _LAMBDA]
"""An argument that is written as a Python lambda, and arrives as a function."""

_FOR_EACH_CALLS = 4
_NEED_NO_CHECK: dict[Any, type] = {str: str, list[Any]: list, dict[str, Any]: dict}


class Exact:
    """`Annotated[bool, Exact]` takes no text or number in place of its type."""


class Lowered(Struct, frozen=True):
    """Steps, and then the expression that gives their result."""

    steps: Steps
    value: Expr
    afterwards: Steps = ()
    """Work that the action starts and that nothing waits for, except the end of its scope."""


class ForEach(Struct, frozen=True):
    name: str
    rows: Expr
    row: str
    """The slot of one element."""
    unpack: Steps
    """Sets the slots of `var` from it."""
    span: Span
    written: str = ""

    def over(self, each: Lowered, policy: Policy) -> Lowered:
        outcomes, steps = temporary("outcomes"), (*self.unpack, *each.steps)
        split = Split(self.name, self.rows, self.row, None, steps, each.value, outcomes, policy, span=self.span)
        split = hiding_elements(replace(split, divides=self.written))
        return Lowered((split,), attribute(Slot(outcomes), "values"))


class Callees(Protocol):
    """What an action needs of the `Library` that lowers it."""

    workflow_name: str

    def reached(self, steps: Steps) -> Iterator[Node]: ...

    def workflows(self, alias: str | None, environment: str | None) -> dict[str, str]: ...

    def table_files(self, name: str | None) -> list[DefinitionFile]: ...


class ActionSite(Struct, frozen=True):
    """One use of an action."""

    step: TemplateStep
    contexts: CommonContexts
    library: Callees
    timeout: float | None
    """Seconds that any one call may take."""

    @property
    def name(self) -> str:
        return str(self.step.ref)

    @property
    def span(self) -> Span:
        return self.step.span("action")

    def span_of(self, key: str) -> Span:
        spans: dict[str, Span] = getattr(self.step.args, "spans", {})
        return spans.get(key, self.span)

    def check_names(self, known: Collection[str], required: Collection[str]) -> None:
        strangers = [key for key in self.step.args if key not in known]
        with Diagnostics() as diagnostics:
            for key in strangers:
                hint = f"the arguments are {', '.join(known)}" if known else "it takes no arguments"
                diagnostics.add(unknown("argument", key, known, span_of(key, self.span), hint))
            for key in required:
                if key not in self.step.args and not suggestion(key, strangers):
                    diagnostics.add(flow_error(f"`{self.step.action}` needs the argument `{key}`", self.span))

    def at_load(self, key: str, check: Callable[[Any], Any]) -> Any:
        """Applies a check of run time to the argument as it is written."""
        try:
            return check(plain(self.step.args[key]))
        except ItemError as error:
            raise flow_error(error.message, self.span_of(key)) from None


class Arguments:
    """The `args` of a built-in action. Literals are checked now, and the values of templates when it runs."""

    def __init__(self, declared: type[Action], site: ActionSite) -> None:
        self.declared, self.site, self.templates = declared, site, site.contexts.templates
        self._fields = fields_of(declared)
        self._values: dict[str, Expr] = {}
        with Diagnostics() as diagnostics:
            with diagnostics.collect():
                site.check_names(self._fields, [key for key, f in self._fields.items() if f.default is NODEFAULT])
            for key in site.step.args:
                if key in self._fields:
                    with diagnostics.collect():
                        self._values[key] = self._lower(self._fields[key])

    def __getitem__(self, key: str) -> Expr:
        return self._values[key] if key in self._values else Const(self._fields[key].default)

    def written(self, key: str) -> Any:
        return self.site.step.args.get(key)

    def literal(self, key: str) -> Any:
        value = self[key]
        if not isinstance(value, Const):
            raise flow_error(f"`{key}` must be written out, and not be a template", self.site.span_of(key))
        return value.value

    def instance(self, **replaced: Expr) -> Expr:
        """Gives the action's class, filled with the values."""
        return call(_instance, Const(self.declared), dict_of(list((self._values | replaced).items())))

    def _lower(self, field: SettingsField) -> Expr:
        key, check = field.key, checker(field)
        written = self.written(key)
        if _LAMBDA in get_args(field.annotation) and (written is not None or field.default is NODEFAULT):
            if not isinstance(written, str):
                raise flow_error("expected a Python lambda", self.site.span_of(key), "write `lambda x: ...`")
            return self.templates.function(written)
        if not has_template(written):
            return Const(self.site.at_load(key, check))
        if not isinstance(written, str):
            self.site.at_load(key, lambda value: check(type(value)()))
        value = self.templates.value(written)
        if (wanted := _type_of(field)) is Any:
            return value
        return call(_apply, Const(check), value, Const(_NEED_NO_CHECK.get(wanted)), span=self.site.span_of(key))


@pure
@inline("{1}", None, None, None, when="type({1}) is {2}")
def _apply(check: Callable[[Any], Any], value: Any, _passing: type | None) -> Any:
    return check(value)


@pure
def _instance(declared: type[Action], values: Mapping[str, Any]) -> Action:
    return declared(**values)


def _type_of(field: SettingsField) -> Any:
    return get_args(field.annotation)[0] if get_origin(field.annotation) is Annotated else field.annotation


def checker(field: SettingsField) -> Callable[[Any], Any]:
    """Gives a value as the field's type. Null stands for its default."""
    notes, wanted = get_args(field.annotation)[1:], _type_of(field)
    bounds = next((note for note in notes if isinstance(note, Range)), None)
    return partial(_checked, field, wanted, Exact in notes, bounds)


def _checked(field: SettingsField, wanted: Any, exact: bool, bounds: Range | None, value: Any) -> Any:
    if value is None and field.default is not NODEFAULT:
        return field.default
    try:
        value = convert(value, wanted, strict=exact)
    except ValidationError as error:
        raise ItemError(f"the argument `{field.key}` is not valid: {str(error)[0].lower()}{str(error)[1:]}") from None
    if bounds and value is not None and bounds.least is not None and not value >= bounds.least:
        raise ItemError(f"the argument `{field.key}` must be at least {bounds.least}")
    if bounds and value is not None and bounds.most is not None and not value <= bounds.most:
        raise ItemError(f"the argument `{field.key}` must be at most {bounds.most}")
    return value


def repeated(each: Lowered, for_each: ForEach | None) -> Lowered:
    return for_each.over(each, Policy(_FOR_EACH_CALLS)) if for_each else each


class Action(Settings, frozen=True, kw_only=True):
    """An action that only computes defines `run`. One that calls out or waits defines `lower`."""

    def run(self) -> Any:
        raise NotImplementedError

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        return Lowered((), call(cls.run, arguments.instance(), span=arguments.site.span))

    @classmethod
    def lower_for(cls, arguments: Arguments, for_each: ForEach | None) -> Lowered:
        """The action once, or once for each row."""
        return repeated(cls.lower(arguments), for_each)
