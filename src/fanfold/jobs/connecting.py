"""Opens the connections that a flow's steps keep, as a Helix target does, before the first item needs them."""

from __future__ import annotations

from types import MethodType

from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Effect
from fanfold.plan.walk import walk
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.session import Session


def connect_steps(plan: Plan, session: Session) -> list[ConnectionStatus]:
    """A step that a declared connector makes has that connector's `perform` as its function."""
    effects = [node for node in walk([*plan.entries, *plan.routines]) if isinstance(node, Effect)]
    if not (owners := [effect.perform.__self__ for effect in effects if isinstance(effect.perform, MethodType)]):
        return []
    from fanfold.connectors.catalog import Connector

    statuses = [status for owner in owners if isinstance(owner, Connector) for status in owner.connect(session)]
    return list(dict.fromkeys(statuses))
