"""What was asked for: all that it takes to start a job, or to start it again."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.located_yaml import plain, read_yaml
from fanfold.base.settings import read_as
from fanfold.base.sources import current_reads, peek_source, read_source
from fanfold.base.spans import SourceText
from fanfold.connectors.files import READING_OPTIONS
from fanfold.formats.csv import SheetOptions
from fanfold.jobs.manifest import Environment
from fanfold.loading import plan_of, plugins_of
from fanfold.plan.flow import Plan
from fanfold.runtime.session import RunOptions


class Request(Struct, frozen=True, kw_only=True):
    """Plain data. It names the files that hold secrets. `data` and `overrides` may hold some, and are stored apart."""

    flow: str
    input: tuple[str, ...] | str | None = None
    """Read it as `inputs`. One alone may be given as text, which is how format 1 stored it."""
    data: str | None = None
    """One record, as JSON."""
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    no_header: bool = False
    footer_rows: int | None = None
    no_quotes: bool = False
    sheet: str | None = None
    record: str | None = None
    output: str | None = None
    no_apostrophe: bool = False
    workflow: str | None = None
    schedule: bool = False
    watch: bool = False
    action_folders: tuple[str, ...] = ()
    plugin_files: tuple[str, ...] = ()
    resource_files: tuple[str, ...] = ()
    template_files: tuple[str, ...] = ()
    env_files: tuple[str, ...] = ()
    """Their variables are the process's by the time that the flow is loaded."""
    overrides: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()
    """Files and folders of pipelines that run together. `flow` is then their root config, or the null device."""
    prefixes_endpoints: bool = True
    secrets_file: str | None = None
    variables_file: str | None = None
    idempotency_keys: bool = True
    options: RunOptions = RunOptions()

    def __post_init__(self) -> None:
        force_setattr(self, "input", self.inputs)  # Requests for the same thing must be equal.

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,) if isinstance(self.input, str) else self.input or ()

    @property
    def table(self) -> SheetOptions:
        return SheetOptions(**{name: getattr(self, name) for name in SheetOptions.__struct_fields__})

    @property
    def reading_options(self) -> dict[str, Any]:
        """Those that are given."""
        options = {name: getattr(self, name) for name in READING_OPTIONS}
        return {name: value for name, value in options.items() if value is not None and value is not False}

    @property
    def replaces_input(self) -> bool:
        return bool(self.inputs) or self.data is not None

    def plan(self, source: SourceText, environment: Environment, *, input_replaced: bool = False) -> Plan:
        """Loads the flow. The environment keeps what was read, for the run's manifest."""
        environment.reads.overrides = self.overrides
        with environment.loading():
            plan = plan_of(
                source,
                environment=environment,
                input_replaced=input_replaced or self.replaces_input,
                output_replaced=self.output is not None,
                pass_failed=self.options.pass_failed,
                serve=self.options.listen is not None,
                schedule=self.schedule,
                action_folders=self.action_folders,
                resource_files=self.resource_files,
                template_files=self.template_files,
                overrides=self.overrides,
                streams=self.streams,
                prefixes_endpoints=self.prefixes_endpoints,
                plugins=plugins_of(self.plugin_files),
                secrets=_read_secrets(self.secrets_file) if self.secrets_file else {},
                variables=_read_map(read_source(self.variables_file), dict[str, Any]) if self.variables_file else {},
            )
            return replace(plan, warnings=(*plan.warnings, *current_reads().warnings(source.name)))


def _read_map(source: SourceText, shape: Any) -> Any:
    document = read_yaml(source, warnings=current_reads().doubtful_scalars)
    return plain(read_as(shape, document, source.span(0, 1)))


def _shape_of(secret: str) -> Any:
    """An OAuth2 client has a list of scopes and a map of parameters."""
    is_client = secret.partition("@")[0].endswith("_oauth")
    return dict[str, str | list[str] | dict[str, str | list[str]]] if is_client else dict[str, str]


def _read_secrets(path: str) -> Any:
    source = peek_source(path)
    whole = source.span(0, 1)
    try:
        secrets = read_as(dict[str, Any], read_yaml(source, warnings=current_reads().doubtful_scalars), whole)
        return {str(name): plain(read_as(_shape_of(name), keys, whole)) for name, keys in secrets.items()}
    except FlowError as error:
        found = error.diagnostics[0]  # An excerpt would show a secret.
        raise flow_error(f"{found.span or path}: {found.message}", None, "secrets are `name: {KEY: value}`") from None
