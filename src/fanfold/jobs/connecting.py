"""Opens the connections that a flow's steps keep, as a Helix target does, before the first item needs them."""

from __future__ import annotations

from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Effect
from fanfold.plan.walk import walk
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.session import Session


def connect_steps(plan: Plan, session: Session) -> list[ConnectionStatus]:
    """A step that a declared connector makes has that connector's `perform` as its function."""
    from fanfold.connectors.catalog import Connector

    effects = [node for node in walk([*plan.entries, *plan.routines]) if isinstance(node, Effect)]
    owners = [getattr(effect.perform, "__self__", None) for effect in effects]
    statuses = [status for owner in owners if isinstance(owner, Connector) for status in owner.connect(session)]
    return list(dict.fromkeys(statuses))
