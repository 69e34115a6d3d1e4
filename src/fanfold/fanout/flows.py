"""`fanfold.read`, and the flow that its methods build, one step at a time."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterable
from math import ceil, inf
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack, overload

from msgspec.structs import replace

from fanfold.connectors.python_policy import CallPolicy, Outcome, PolicyOptions
from fanfold.dialects.python.calls import CallStep
from fanfold.dialects.python.definition import Defined, Definition, FlowStep, Place
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.ports import ConnectorCallStep, input_port, is_connector, output_port
from fanfold.dialects.python.steps import BatchStep, DedupeStep, FilterStep, GatherStep, MapStep, SplitStep
from fanfold.fanout import iterating, starting
from fanfold.fanout.iterating import IterationOptions
from fanfold.fanout.starting import StartOptions

if TYPE_CHECKING:
    from fanfold.connectors.models.chunker import Chunk
    from fanfold.dialects.python.models import AskOptions, ChunkOptions, EmbedOptions
    from fanfold.jobs.summary import Summary

T = TypeVar("T")
R = TypeVar("R")
Parent = TypeVar("Parent")
Outer = TypeVar("Outer")
Parents = TypeVar("Parents")
"""The parents of a flow's items: None outside every split, and otherwise `tuple[Parent, Outer]`."""
PathArgument = str | os.PathLike[str]
_Text = str | Callable[[T], object] | Callable[[T, Any], object]
_Tolerance = Literal["fail", "skip"]


class Window(TypedDict, Generic[T]):
    """What `window` gives."""

    end: str
    """In RFC 3339."""
    items: list[T]


class Group(TypedDict, Generic[T]):
    """What `group` gives."""

    key: str
    complete: bool
    """False after a timeout, or at the end of the input."""
    items: list[T]


def _check_seconds(**options: float | None) -> None:
    for option, value in options.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < inf):
            raise ValueError(f"`{option}` must be a number above 0, not {value!r}")


class _Frame(Protocol):
    """A data frame of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


@overload
def read(source: PathArgument, /, *more: PathArgument, **options: Any) -> PythonFlow[Any, None]: ...
@overload
def read(source: _Frame, /) -> PythonFlow[dict[str, Any], None]: ...
@overload
def read(source: Iterable[T] | AsyncIterable[T], /) -> PythonFlow[T, None]: ...
def read(source: Any, /, *more: Any, **options: Any) -> PythonFlow[Any, None]:
    """Starts a flow. Nothing is read until it is run or iterated.

    The source is whatever `--input` takes, a connector's URI, an iterable (plain or async) or a data frame. The options
    are those of `--input`, such as `delimiter` and `record`, or the connector's fields.
    """
    return PythonFlow(Definition(input_port(source, more, options)))


class PythonFlow(Defined, Generic[T, Parents]):
    """A flow whose items are of type `T`. Each method gives a new flow, and leaves this one as it is.

    A function that has a second required parameter gets the item's parent there. A step is named by `name`, else by its
    function.
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def __repr__(self) -> str:
        steps = (f"{step.kind}({step.name})" if step.name != step.kind else step.kind for step in self.definition.steps)
        return f"<flow: {' -> '.join(['read', *steps, *['write'] * (self.definition.output is not None)])}>"

    # Steps that only compute.

    @overload
    def map(self, function: Callable[[T], R], /, *, name: str | None = None) -> PythonFlow[R, Parents]: ...
    @overload
    def map(
        self: PythonFlow[T, tuple[Parent, Outer]], function: Callable[[T, Parent], R], /, *, name: str | None = None
    ) -> PythonFlow[R, tuple[Parent, Outer]]: ...
    def map(self, function: Any, /, *, name: str | None = None) -> PythonFlow[Any, Any]:
        """Replaces each item by the function's result. It may run in other processes, and again on a resume."""
        mapping = self._function(function, "map")
        return self._then(MapStep, "map", name, mapping.name, function=mapping)

    @overload
    def filter(self, function: Callable[[T], object], /, *, name: str | None = None) -> PythonFlow[T, Parents]: ...
    @overload
    def filter(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[T, Parent], object],
        /,
        *,
        name: str | None = None,
    ) -> PythonFlow[T, tuple[Parent, Outer]]: ...
    def filter(self, function: Any, /, *, name: str | None = None) -> PythonFlow[Any, Any]:
        """Drops each item for which the function gives something false. It runs as that of `map` does."""
        test = self._function(function, "filter")
        return self._then(FilterStep, "filter", name, test.name, function=test)

    @overload
    def dedupe(
        self, key: str | Callable[[T], object] = "", /, *, name: str | None = None
    ) -> PythonFlow[T, Parents]: ...
    @overload
    def dedupe(
        self: PythonFlow[T, tuple[Parent, Outer]], key: Callable[[T, Parent], object], /, *, name: str | None = None
    ) -> PythonFlow[T, tuple[Parent, Outer]]: ...
    def dedupe(self, key: Any = "", /, *, name: str | None = None) -> PythonFlow[Any, Any]:
        """Keeps the first item of each key in the run. The key is a function's result, a dotted path's, or the item."""
        return self._then(DedupeStep, "dedupe", name, None, key=self._path_or_function(key, "dedupe"))

    # Calls.

    @overload
    def call(
        self,
        function: Callable[[T], Awaitable[R]],
        /,
        *,
        name: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> PythonFlow[R, Parents]: ...
    @overload
    def call(
        self, function: Callable[[T], R], /, *, name: str | None = None, **policy: Unpack[PolicyOptions]
    ) -> PythonFlow[R, Parents]: ...
    @overload
    def call(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[T, Parent], Awaitable[R]],
        /,
        *,
        name: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> PythonFlow[R, tuple[Parent, Outer]]: ...
    @overload
    def call(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[T, Parent], R],
        /,
        *,
        name: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> PythonFlow[R, tuple[Parent, Outer]]: ...
    @overload
    def call(
        self, function: Callable[[T], object], /, *, into: str, name: str | None = None, **policy: Unpack[PolicyOptions]
    ) -> PythonFlow[dict[str, Any], Parents]: ...
    @overload
    def call(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[T, Parent], object],
        /,
        *,
        into: str,
        name: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> PythonFlow[dict[str, Any], tuple[Parent, Outer]]: ...
    @overload
    def call(
        self, uri: str, /, *, into: str | None = None, name: str | None = None, **fields: Any
    ) -> PythonFlow[Any, Parents]: ...
    def call(
        self, function: Any, /, *, into: str | None = None, name: str | None = None, **options: Any
    ) -> PythonFlow[Any, Any]:
        """Calls a function, plain or async, for many items at once. Its result replaces the item, or goes `into` a key.

        The call is journalled and can be mocked, and it takes the options of `fanfold.map` that limit and retry. In
        place of a function it takes a connector's URI, with that connector's fields.
        """
        if isinstance(function, str) and is_connector(function):
            scheme = function.partition("://")[0]
            return self._then(ConnectorCallStep, "call", name, scheme, uri=function, options=options, into=into)
        called = self._function(function, "call")
        return self._then(CallStep, "call", name, called.name, function=called, policy=CallPolicy(**options), into=into)

    # Language models.

    def chunk(
        self, text: _Text[T] = "", /, *, name: str | None = None, **options: Unpack[ChunkOptions]
    ) -> PythonFlow[Chunk, tuple[T, Parents]]:
        """Splits a text into chunks, each a dict with `text`, `index` and `count`, whose parent is the item.

        The text is at a dotted path, or is a function's result or the item itself.
        """
        from fanfold.dialects.python.models import Chunks

        return self._then(SplitStep, "split", name, "chunk", by=Chunks(self._path_or_function(text, "chunk"), options))

    @overload
    def ask(
        self, prompt: _Text[T] | None = None, /, *, model: str, name: str | None = None, **options: Unpack[AskOptions]
    ) -> PythonFlow[str, Parents]: ...
    @overload
    def ask(
        self,
        prompt: _Text[T] | None = None,
        /,
        *,
        model: str,
        answer: type[R],
        name: str | None = None,
        **options: Unpack[AskOptions],
    ) -> PythonFlow[R, Parents]: ...
    @overload
    def ask(
        self,
        prompt: _Text[T] | None = None,
        /,
        *,
        model: str,
        answer: object,
        name: str | None = None,
        **options: Unpack[AskOptions],
    ) -> PythonFlow[Any, Parents]: ...
    @overload
    def ask(
        self,
        prompt: _Text[T] | None = None,
        /,
        *,
        model: str,
        answer: object = str,
        into: str,
        name: str | None = None,
        **options: Unpack[AskOptions],
    ) -> PythonFlow[dict[str, Any], Parents]: ...
    def ask(
        self,
        prompt: Any = None,
        /,
        *,
        answer: Any = str,
        into: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> PythonFlow[Any, Any]:
        """Asks a language model about each item. Its answer replaces the item, or goes `into` a key.

        The prompt is text with `{path}` for the item's values, or a function's result, or the item itself. The `answer`
        is text, or has the shape of a pydantic model, a dataclass, another type or a JSON Schema.
        """
        from fanfold.connectors.models.typed_shapes import shape_for
        from fanfold.dialects.python.models import AskOptions, AskStep, check_options, has_chunks

        check_options("ask", options, AskOptions, "model")
        if prompt is None and has_chunks(self.definition.steps):
            prompt = "{text}"
        given = {"prompt": prompt, "system_prompt": options.pop("system_prompt", None)}
        prompts = {key: None if each is None else self._path_or_function(each, "ask") for key, each in given.items()}
        return self._then(AskStep, "ask", name, None, **prompts, shape=shape_for(answer), options=options, into=into)

    @overload
    def embed(
        self, text: _Text[T] = "", /, *, model: str, name: str | None = None, **options: Unpack[EmbedOptions]
    ) -> PythonFlow[list[float], Parents]: ...
    @overload
    def embed(
        self, text: _Text[T] = "", /, *, model: str, into: str, name: str | None = None, **options: Unpack[EmbedOptions]
    ) -> PythonFlow[dict[str, Any], Parents]: ...
    def embed(
        self, text: Any = "", /, *, into: str | None = None, name: str | None = None, **options: Any
    ) -> PythonFlow[Any, Any]:
        """Gives the embedding of each item's text, which is found as for `chunk`. Many go in one request."""
        from fanfold.dialects.python.models import EmbedOptions, EmbedStep, check_options, has_chunks

        check_options("embed", options, EmbedOptions, "model")
        where = self._path_or_function(text, "embed") or ("text" if has_chunks(self.definition.steps) else "")
        return self._then(EmbedStep, "embed", name, None, text=where, options=options, into=into)

    # Splitting and grouping.

    @overload
    def split(
        self: PythonFlow[list[R], Parents], /, *, name: str | None = None
    ) -> PythonFlow[R, tuple[None, Parents]]: ...
    @overload
    def split(self, path: str = "", /, *, name: str | None = None) -> PythonFlow[Any, tuple[T, Parents]]: ...
    @overload
    def split(
        self, function: Callable[[T], Iterable[R]], /, *, name: str | None = None
    ) -> PythonFlow[R, tuple[T, Parents]]: ...
    @overload
    def split(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[T, Parent], Iterable[R]],
        /,
        *,
        name: str | None = None,
    ) -> PythonFlow[R, tuple[T, tuple[Parent, Outer]]]: ...
    def split(self, by: Any = "", /, *, name: str | None = None) -> PythonFlow[Any, Any]:
        """Makes an item of each element of the list at a dotted path, of a function's result, or of the item itself.

        After a split by path the parent lacks that list, which lets a huge one stream.
        """
        elements = self._path_or_function(by, "split")
        own_name = elements or None if isinstance(elements, str) else elements.name
        return self._then(SplitStep, "split", name, own_name, by=elements)

    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]], /, *, on_error: _Tolerance = "fail", name: str | None = None
    ) -> PythonFlow[list[T], Outer]: ...
    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]], /, *, on_error: Literal["keep"], name: str | None = None
    ) -> PythonFlow[list[Outcome[Any, T]], Outer]: ...
    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[list[T]], R],
        /,
        *,
        on_error: _Tolerance = "fail",
        name: str | None = None,
    ) -> PythonFlow[R, Outer]: ...
    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[list[T], Parent], R],
        /,
        *,
        on_error: _Tolerance = "fail",
        name: str | None = None,
    ) -> PythonFlow[R, Outer]: ...
    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[list[Outcome[Any, T]]], R],
        /,
        *,
        on_error: Literal["keep"],
        name: str | None = None,
    ) -> PythonFlow[R, Outer]: ...
    @overload
    def gather(
        self: PythonFlow[T, tuple[Parent, Outer]],
        function: Callable[[list[Outcome[Any, T]], Parent], R],
        /,
        *,
        on_error: Literal["keep"],
        name: str | None = None,
    ) -> PythonFlow[R, Outer]: ...
    def gather(
        self, function: Any = None, /, *, on_error: str = "fail", name: str | None = None
    ) -> PythonFlow[Any, Any]:
        """Closes the nearest split, and gives the list of its results in order, or what the function makes of that.

        If an item fails, its parent gives no result (`fail`), goes on without it (`skip`), or gets an `Outcome` in the
        place of every item (`keep`).
        """
        if not self.definition.open_splits():
            raise TypeError("`gather` closes a `split`, and none is open here; `batch` makes lists of any items")
        if on_error not in ("fail", "skip", "keep"):
            raise ValueError(f'`on_error` must be "fail", "skip" or "keep", not {on_error!r}')
        folding = None if function is None else UserFunction(function, "gather")
        return self._then(
            GatherStep, "gather", name, folding.name if folding else None, function=folding, on_error=on_error
        )

    def batch(
        self, size: int, /, seconds: float | None = None, *, name: str | None = None
    ) -> PythonFlow[list[T], Parents]:
        """Makes lists of up to `size` items, never across a split that is gathered.

        With `seconds`, a list does not wait longer than that for an iterator or a queue to give more records.
        """
        if type(size) is not int or size < 1:
            raise ValueError(f"the size of a batch must be a whole number above 0, not {size!r}")
        _check_seconds(seconds=seconds)
        return self._then(BatchStep, "batch", name, None, size=size, seconds=seconds)

    def window(
        self,
        seconds: float,
        /,
        time: str | Callable[[T], object] | None = None,
        *,
        slide: float | None = None,
        lateness: float = 0,
        name: str | None = None,
    ) -> PythonFlow[Window[T], None]:
        """Gathers the items into windows of so many seconds, which overlap if they start every `slide` seconds.

        An item's `time` is at a dotted path or is a function's result, and is by default that of its arrival. A window
        stays open for `lateness` seconds after its end, and an item that comes later fails.
        """
        from fanfold.connectors.gathering.windows import Windowing
        from fanfold.dialects.python.buffers import WindowStep

        _check_seconds(seconds=seconds or 0, slide=slide, lateness=lateness or None)
        if slide is not None and slide > seconds:
            raise ValueError("`slide` must not be longer than the window")
        size, every, late = (ceil(round(each * 1e9, 3)) for each in (seconds, slide or seconds, lateness))
        moment = None if time is None else self._path_or_function(time, "window")
        return self._then(WindowStep, "window", name, None, rule=Windowing(size, every, 0, late), time=moment)

    def group(
        self,
        key: str | Callable[[T], object],
        /,
        size: int | str | Callable[[T], object] | None = None,
        *,
        member: str | Callable[[T], object] | None = None,
        timeout: float | None = None,
        name: str | None = None,
    ) -> PythonFlow[Group[T], None]:
        """Gathers the items that share a key, in any order, until there are `size` or none has come for `timeout`.

        An item whose `member` key comes again is dropped. The keys and the size are dotted paths or functions.
        """
        from fanfold.dialects.python.buffers import GroupStep

        _check_seconds(timeout=timeout)
        if size is None and timeout is None:
            raise TypeError("this group would never close; give `size` or `timeout`")
        if isinstance(size, int) and size < 1:
            raise ValueError(f"the size of a group must be a whole number above 0, not {size!r}")
        fields = {
            option: given
            if given is None or (option == "size" and type(given) is int)
            else self._path_or_function(given, "group")
            for option, given in {"key": key, "size": size, "member": member}.items()
        }
        return self._then(GroupStep, "group", name, None, timeout=timeout or 0, **fields)

    def write(self, target: PathArgument, /, **fields: Any) -> PythonFlow[T, Parents]:
        """Ends the flow with whatever `--output` takes, or with a connector's URI and fields."""
        self._check_open("write")
        return PythonFlow(replace(self.definition, output=output_port(target, fields)))

    # Running.

    def run(self, **options: Unpack[StartOptions]) -> Summary:
        """Runs the flow to its end, on record. An item that fails is counted and logged, and raises nothing.

        input, output: take the place of what the flow reads and writes.
        resume: carry on this flow's unfinished run if there is one, else start.
        watch: keep taking the files that it reads as they become complete, each once, until it is interrupted.
        workers: processes for `map` and `filter` (as many as pay off).
        temporal: `HOST:PORT` of a Temporal server, whose workers run it.
        mocks, clock: stand-ins for the calls, by step name, and for time. Such a run is not on record.
        journal: False keeps no record.
        concurrency, rate, max_failures, breaker, token_budget: as the options of `fanfold run`.
        """
        return starting.run(self, options)

    def arun(self, **options: Unpack[StartOptions]) -> Coroutine[Any, Any, Summary]:
        """As `run`, on the caller's own event loop."""
        return starting.arun(self, options)

    def __iter__(self) -> Generator[T, None, None]:
        """Gives the results, lazily and in order, with no journal. A failure raises RunError."""
        return iterating.Results[T](self.definition, {}, as_outcomes=False).__iter__()

    def __aiter__(self) -> AsyncGenerator[T]:
        return iterating.Results[T](self.definition, {}, as_outcomes=False).__aiter__()

    def outcomes(self, **options: Unpack[IterationOptions]) -> iterating.Results[Outcome[Any, T]]:
        """Gives an `Outcome` for each result, and for each that a failure has cost. Use `for` or `async for`."""
        return iterating.Results(self.definition, options, as_outcomes=True)

    # Building.

    def _function(self, function: Any, method: str) -> UserFunction:
        given = UserFunction(function, method)
        if given.takes_parent and not self.definition.open_splits():
            problem = f"the function of `{method}` has a second parameter, which is for the item's parent"
            raise TypeError(f"{problem}, but no `split` is open here")
        return given

    def _path_or_function(self, given: Any, method: str) -> UserFunction | str:
        return given if isinstance(given, str) else self._function(given, method)

    def _check_open(self, method: str) -> None:
        if self.definition.output is not None:
            raise TypeError(f"`write` ends a flow, so `{method}` cannot follow it")

    def _then(
        self, step: type[FlowStep], kind: str, name: str | None, own_name: str | None, **fields: Any
    ) -> PythonFlow[Any, Any]:
        """Steps that would have one name are numbered from the second on."""
        self._check_open(kind)
        steps = self.definition.steps
        taken = {each.name for each in steps}
        if name is not None and (name in taken or not (name and isinstance(name, str))):
            raise ValueError(f"`name` must be text that no other step has, not {name!r}")
        first = name or own_name or kind
        name = next(each for each in (first, *(f"{first}_{n}" for n in range(2, len(steps) + 2))) if each not in taken)
        added = step(kind=kind, name=name, place=Place.of_caller(), **fields)
        return PythonFlow(replace(self.definition, steps=(*steps, added)))
