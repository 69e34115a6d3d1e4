"""Defines the options that a dialect is given together with the flow's text."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from fanfold.plan.nodes import Expr
from fanfold.plugins.registry import Plugins


class LoadOptions(Struct, frozen=True, kw_only=True):
    evaluate: Callable[[Expr], Any]
    """Compiles and evaluates an expression, such as a `Lambda`, for a flow that compiles text as it runs."""
    folder: str = "."
    """Where the flow file is."""
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    input_replaced: bool = False
    """The flow's own input will not be opened, so its variables need not be set."""
    output_replaced: bool = False
    pass_failed: bool = False
    """Effects do not pass a failed item by."""
    serve: bool = False
    """`--listen` was given."""
    schedule: bool = False
    """`--schedule` was given."""
    action_folders: tuple[str, ...] = ()
    resource_files: tuple[str, ...] = ()
    """Globs of a pipeline's further resources."""
    template_files: tuple[str, ...] = ()
    """Globs of the templates that a pipeline may use as components."""
    overrides: tuple[str, ...] = ()
    """Fields of a pipeline to set, as `PATH=VALUE`."""
    streams: tuple[str, ...] = ()
    """Files and folders of pipelines that run together. The flow itself is then their root config."""
    prefixes_endpoints: bool = True
    """The path of a stream's server starts with the stream's id."""
    plugins: Plugins = field(default_factory=Plugins)
    secrets: Mapping[str, Mapping[str, Any]] = {}
    variables: Mapping[str, Any] = {}
