"""Emits expressions. The common types are tested inline; anything else calls the function that holds the rules."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from fanfold.base.traits import Guard, InlineForm, traits_of
from fanfold.compiler.emit import emit_atom, emit_expr, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.writer import Value
from fanfold.plan import nodes
from fanfold.plan.build import distinct, identical, is_temporary
from fanfold.plan.walk import slots_read, slots_set
from fanfold.runtime.places import Site


def _reads(values: Sequence[Value]) -> frozenset[str] | None:
    variables = frozenset(value.code for value in values if not value.is_constant)
    return variables.union(*(value.reads or () for value in values))


@emit_expr.register(nodes.Const)
def emit_const(node: nodes.Const, out: Emitter) -> Value:
    return out.constant(node.value)


@emit_expr.register(nodes.Slot)
def emit_slot(node: nodes.Slot, out: Emitter) -> Value:
    return out.slot(node.name)


@emit_expr.register(nodes.Shared)
def emit_shared(node: nodes.Shared, out: Emitter) -> Value:
    if node.key not in out.shared:
        out.shared[node.key] = node.make()
    return Value(out.name_for(out.shared[node.key]), atomic=True)


@emit_expr.register(nodes.Call)
def emit_call(node: nodes.Call, out: Emitter) -> Value:
    with out.at(node.span):
        arguments = [emit_atom(argument, out) for argument in node.arguments]
        value = _fold(node, arguments, out) or _call(node, arguments, out)
        # A line of its own is what lets an error point at this call.
        return out.atom(value) if node.span else value


def _fold(node: nodes.Call, arguments: list[Value], out: Emitter) -> Value | None:
    if traits_of(node.function).pure and all(argument.is_constant for argument in arguments):
        with suppress(Exception):  # It fails the item that reaches it, not the load.
            return out.constant(node.function(*(argument.constant for argument in arguments)))
    if node.function is identical or node.function is distinct:
        left, right = arguments
        if left.type and right.type and left.type is not right.type:
            return out.constant(node.function is distinct)
    return None


def _call(node: nodes.Call, arguments: list[Value], out: Emitter) -> Value:
    traits, codes = traits_of(node.function), [argument.code for argument in arguments]
    reads = _reads(arguments) if traits.pure else None
    choices, types = list[str](), set[type | None]()
    for form in traits.forms:
        tests = _tests(form, arguments, out)
        if tests is None:
            continue
        if not tests and not choices and form.template == "{0}":
            return arguments[0]
        types.add(form.returns)
        choices.append(f"({form.template.format(*codes)})" + (f" if {' and '.join(tests)} else " if tests else ""))
        if not tests:
            break
    else:
        types.add(None)
        choices.append(f"{'await ' * traits.awaits}{out.name_for(node.function)}({', '.join(codes)})")
    return Value("".join(choices), type=traits.returns or (types.pop() if len(types) == 1 else None), reads=reads)


def _tests(form: InlineForm, arguments: list[Value], out: Emitter) -> list[str] | None:
    """What is left to test at run time, or None if the form cannot apply."""
    if len(form.guards) != len(arguments):
        return None
    tests = []
    for guard, argument in zip(form.guards, arguments, strict=True):
        if guard is not None and argument.type is None:
            tests.append(_type_test(argument.code, guard, out))
        elif guard is not None and argument.type not in (guard if isinstance(guard, tuple) else (guard,)):
            return None
    when = [f"({form.when.format(*(argument.code for argument in arguments))})"] if form.when else []
    return [*dict.fromkeys(tests), *when]


def _type_test(code: str, guard: Guard, out: Emitter) -> str:
    tests = [f"type({code}) is {out.name_for(kind)}" for kind in (guard if isinstance(guard, tuple) else (guard,))]
    return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"


@emit_expr.register(nodes.Apply)
def emit_apply(node: nodes.Apply, out: Emitter) -> Value:
    with out.at(node.span):
        function, *arguments = [emit_atom(part, out).code for part in (node.function, *node.arguments)]
        return out.atom(Value(f"{function}({', '.join(arguments)})"))


@emit_expr.register(nodes.Invoke)
def emit_invoke(node: nodes.Invoke, out: Emitter) -> Value:
    with out.at(node.span):
        arguments = [emit_atom(argument, out).code for argument in node.arguments]
        place = out.child_place(Site("invoke", node.name), "None", "None")
        if node.routine not in out.routines:
            out.routines[node.routine] = out.fresh(node.routine, out.module)
        unsplit = out.take_unsplit() if out.splits([node]) else "0"
        call = f"{out.routines[node.routine]}({', '.join([out.task, place, unsplit, *arguments])})"
        return out.atom(Value("await " * out.suspension.suspends([out.suspension.routines[node.routine]]) + call))


@emit_expr.register(nodes.ListOf)
def emit_list(node: nodes.ListOf, out: Emitter) -> Value:
    return Value(f"[{', '.join(emit_atom(element, out).code for element in node.elements)}]", type=list)


@emit_expr.register(nodes.TupleOf)
def emit_tuple(node: nodes.TupleOf, out: Emitter) -> Value:
    return Value(f"({''.join(emit_atom(element, out).code + ', ' for element in node.elements)})", type=tuple)


@emit_expr.register(nodes.DictOf)
def emit_dict(node: nodes.DictOf, out: Emitter) -> Value:
    entries = [
        ("**" if key is None else f"{emit_atom(key, out).code}: ") + emit_atom(value, out).code
        for key, value in node.entries
    ]
    return Value(f"{{{', '.join(entries)}}}", type=dict)


@emit_expr.register(nodes.Cond)
def emit_cond(node: nodes.Cond, out: Emitter) -> Value:
    test = emit_expr(node.test, out)
    if test.is_constant:
        return emit_expr(node.then if test.constant else node.otherwise, out)
    name, types = out.fresh("chosen"), set[type | None]()
    for header, branch in ((f"if {test.code}:", node.then), ("else:", node.otherwise)):
        with out.block(header):
            value = emit_expr(branch, out)
            out.line(f"{name} = {value.code}")
            types.add(value.type)
    return Value(name, True, types.pop() if len(types) == 1 else None)


@emit_expr.register(nodes.Do)
def emit_do(node: nodes.Do, out: Emitter) -> Value:
    emit_steps(node.steps, out)
    return emit_expr(node.result, out)


@emit_expr.register(nodes.Lambda)
def emit_lambda(node: nodes.Lambda, out: Emitter) -> Value:
    name = out.fresh("function")
    with (
        out.function(name, node.parameters, suspends=node.suspends) as variables,
        out.child_scope([node.body], {}, dict(zip(node.parameters, variables, strict=True))) as scope,
        out.repeatedly(),
    ):
        if nodes.PLACE in node.parameters:
            scope.place = scope.variables[nodes.PLACE]
        out.line(f"return {emit_expr(node.body, out).code}")
    return Value(name, atomic=True)


@emit_expr.register(nodes.Cached)
def emit_cached(node: nodes.Cached, out: Emitter) -> Value:
    variables = out.scope.variables
    outer = slots_read([node.value]) - {slot for slot in slots_set([node.value]) if is_temporary(slot)}
    reads = frozenset(variables[slot] for slot in outer if slot in variables)
    return out.cached(node.key, reads, lambda: emit_expr(node.value, out))
