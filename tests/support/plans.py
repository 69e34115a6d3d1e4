"""Runs hand-built plans, for tests below the dialects."""

from fanfold import Flow
from fanfold.formats.json import BodyFormat
from fanfold.plan.flow import Entry, Plan
from fanfold.runtime.session import RunOptions


def plan_of(*steps, routines=()):
    return Plan("test", (Entry("main", steps),), BodyFormat(), lambda body: body, routines=routines)


def flow_of(*steps, routines=(), clock=None):
    return Flow(plan_of(*steps, routines=routines), RunOptions(), clock)
