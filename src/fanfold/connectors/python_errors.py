"""Makes an item's error of what the user's own Python raised, with the user's frames and none of ours."""

from __future__ import annotations

import linecache
import os
import sysconfig
from functools import lru_cache
from traceback import StackSummary, walk_tb
from types import TracebackType

from fanfold.base.errors import ItemError
from fanfold.base.secrets import keep_environment
from fanfold.base.spans import SourceText, Span

_Frames = tuple[tuple[str, int, str], ...]
"""The file, line and function of each."""
_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<fanfold>")
_MOST_CAUSES = 5


def described(error: BaseException) -> str:
    keep_environment()  # The error may quote any variable.
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def last_line_in(file: str | None, error: BaseException) -> int | None:
    """The last line of that file that the error came through."""
    lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    return lines[-1] if lines else None


def as_item_error(error: Exception, attempts: int = 1, kind: str = "target") -> ItemError:
    cause = error
    if not isinstance(error, ItemError):
        error = ItemError(described(cause), kind="timeout" if type(cause) is TimeoutError else kind)
        error.__cause__ = error.raised = cause
    error.attempts, error.traceback = attempts, error.traceback or _traceback_of(cause)
    return error


def at_users_line(error: ItemError, step: str) -> ItemError:
    """Points the error at the last line of the user's own files that it came through, if there is one."""
    own = [frame for frame in _frames_of(error.raised or error) if not is_installed(frame[0])]
    error.step, error.span = step, line_span(*own[-1][:2]) if own else None
    return error


def without_our_frames(error: Exception) -> Exception:
    traceback: TracebackType | None = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code.co_filename.startswith(_OURS):
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


def _frames_of(error: BaseException) -> _Frames:
    codes = ((frame.f_code, line) for frame, line in walk_tb(error.__traceback__))
    return tuple(
        (code.co_filename, line, code.co_name) for code, line in codes if not code.co_filename.startswith(_OURS)
    )


def _traceback_of(error: BaseException) -> str | None:
    parts = [_formatted(_frames_of(error))]
    while (cause := error.__cause__) is not None and len(parts) <= _MOST_CAUSES and parts[0]:
        parts.append(f"caused by {described(error := cause)}\n{_formatted(_frames_of(cause))}")
    return "".join(parts).rstrip() or None


@lru_cache(256)
def _formatted(frames: _Frames) -> str:
    return "".join(StackSummary.from_list([(*frame, None) for frame in frames]).format())


def is_installed(file: str) -> bool:
    """Tells whether the file is Python's own or a library's, and so not the user's."""
    return file.startswith(_installation_folders())


@lru_cache(1)
def _installation_folders() -> tuple[str, ...]:
    return ("<frozen", *{sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})


def source_of_file(file: str) -> SourceText:
    """Gives the text that Python has for a file or a notebook's cell, which is empty if it has none."""
    return _source_text(file, "".join(linecache.getlines(file)))


@lru_cache(64)
def _source_text(file: str, text: str) -> SourceText:
    """Spans are compared by the identity of their text."""
    return SourceText(file.removeprefix(os.getcwd() + os.sep), text)


def line_span(file: str, number: int) -> Span | None:
    return _line_span(source_of_file(file), number)


@lru_cache(256)
def _line_span(source: SourceText, number: int) -> Span | None:
    lines = source.text.split("\n")
    if not source.text or not 0 < number <= len(lines):
        return None
    end = sum(len(line) + 1 for line in lines[:number]) - 1
    return source.span(end - len(lines[number - 1].lstrip()), end)
