"""A unit of work: the sends that an item has queued, which go out only if it ends well.

A unit is plain data in a slot (null while it is empty), so the journal can store it and a rollback is an assignment.
Each send is `[step, request, transaction]`.
"""

from __future__ import annotations

from typing import Any

UnitOfWork = list[list[Any]] | None


def enqueue(unit: UnitOfWork, step: str, request: Any, transaction: str | None) -> UnitOfWork:
    """Sends that name one `transaction`, such as the statements for one database, commit together or not at all."""
    return [*(unit or ()), [step, request, transaction]]


def turns(unit: UnitOfWork) -> list[tuple[str, Any]]:
    """What a commit does, in order: each step with its request.

    A transaction takes one turn, where its first send stood, and its request is the list of all their requests.
    """
    found: list[tuple[str, Any]] = []
    transactions: dict[str, list[Any]] = {}
    for step, request, transaction in unit or ():
        if transaction is None:
            found.append((step, request))
        elif transaction in transactions:
            transactions[transaction].append(request)
        else:
            transactions[transaction] = [request]
            found.append((step, transactions[transaction]))
    return found


def joined(parent: UnitOfWork, outcomes: list[list[Any]]) -> UnitOfWork:
    """The parent's unit once the items that shared it have ended. Each outcome starts with its item's unit."""
    return [*(parent or ()), *(send for outcome in outcomes for send in outcome[0] or ())] or None
