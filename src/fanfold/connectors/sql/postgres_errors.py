"""Puts PostgreSQL's errors in plain words, and tells whose fault each is."""

from __future__ import annotations

import re

import psycopg

from fanfold.base.errors import ItemError
from fanfold.connectors.sql.errors import FaultyStatement, OutcomeUnknown
from fanfold.runtime.retries import ServiceRefusal, Unreachable

_REFUSERS_OF_A_ROW = ("ExecWithCheckOptions", "exec_stmt_raise")
"""The server's functions that report a row-level policy and a trigger's RAISE, whose SQLSTATE can be any."""
_PASSING = ("08", "25006", "40", "53", "55P03", "57", "58")
"""How the SQLSTATEs start that tell of the connection, a standby, a deadlock, resources, a lock or the server."""
_CANCELLED, _ENDED_BY_SERVER, _NO_PRIVILEGE, _NO_CONFLICT_TARGET = "57014", "57P", "42501", "42P10"
_QUOTING_THE_ROW = ("23502", "23514", "44000")
_REFUSED_LOGIN = (
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in|permission denied for"
    r'|(role|database) "[^"]*" does not exist|no such (database|user)|SSL was required|certificate|invalid \w+ value'
)
"""libpq gives no SQLSTATE for a connection that failed."""


def explained(error: psycopg.Error, *, is_broken: bool, has_values: bool = True) -> ItemError:
    """An error from before the server had any values is the statement's."""
    state, message = error.sqlstate or "", f"PostgreSQL: {_in_words(error)}"
    if is_broken:
        return (ItemError if state.startswith(_ENDED_BY_SERVER) else OutcomeUnknown)(message, kind="target")
    if error.diag.source_function in _REFUSERS_OF_A_ROW:
        return ItemError(message, kind="output")
    if state.startswith(_PASSING):
        return ItemError(message, kind="timeout" if state == _CANCELLED else "target")
    if state == _NO_PRIVILEGE:
        return ServiceRefusal(message, kind="target")
    if not has_values or error.diag.statement_position or state == _NO_CONFLICT_TARGET:
        return FaultyStatement(message, kind="target")
    return ItemError(message, kind="output")


def explained_connecting(error: psycopg.Error) -> ItemError:
    said = _one_line(error)
    hint = "; to do without, add `sslmode=disable` to the DSN" if "SSL was required" in said else ""
    error_type = ServiceRefusal if re.search(_REFUSED_LOGIN, said) else Unreachable
    return error_type(f"cannot connect to PostgreSQL: {said}{hint}", kind="target")


def _in_words(error: psycopg.Error) -> str:
    """The row itself is on record with its item, and is not repeated in the log."""
    about = error.diag
    detail = None if error.sqlstate in _QUOTING_THE_ROW else about.message_detail
    place = re.search(r"parameter (\$\d+)", about.context or "")
    said = (about.message_primary or _one_line(error)) + (f", in the value {place[1]}" if place else "")
    return " ".join(f"{said}. {detail}".split()) if detail else said


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
