"""Defines whose fault a database's error is. Each is an ItemError.

Kind `output` blames the values, so their item fails alone. Kind `timeout` is a statement that the server cut short.
Kind `target` would meet any row: for now, as when the server is down, or until someone acts if it is a ServiceRefusal.
"""

from __future__ import annotations

from fanfold.base.errors import ItemError
from fanfold.runtime.retries import Backoff, RetryPolicy, ServiceRefusal


class FaultyStatement(ServiceRefusal):
    """The statement fits no row: it is malformed, or names a table or a column that is missing."""


class OutcomeUnknown(ItemError):
    """The connection broke while the statement was under way, so it may have been committed."""


def retries_for(*, is_repeatable: bool) -> RetryPolicy:
    """Gives a few quick attempts, which get past a deadlock or a connection that the server has just ended."""
    return _REPEATING if is_repeatable else _NOT_REPEATING


def _may_pass(error: Exception) -> bool:
    return isinstance(error, ItemError) and error.kind == "target" and not isinstance(error, ServiceRefusal)


def _may_pass_and_did_nothing(error: Exception) -> bool:
    return _may_pass(error) and not isinstance(error, OutcomeUnknown)


_REPEATING = RetryPolicy(retries=2, backoff=Backoff(0.02), on=_may_pass)
_NOT_REPEATING = RetryPolicy(retries=2, backoff=Backoff(0.02), on=_may_pass_and_did_nothing)
