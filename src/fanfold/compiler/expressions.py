"""Emits the Python code for a plan's expressions."""

from __future__ import annotations

from fanfold.base.traits import traits_of
from fanfold.compiler.calls import call_of
from fanfold.compiler.emit import emit_atom, emit_expr, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.writer import Value, types_of_any
from fanfold.formats.json import parsed_if_plain
from fanfold.plan import nodes
from fanfold.plan.build import is_temporary
from fanfold.plan.walk import slots_read, slots_set
from fanfold.runtime.lineage import Site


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
        if traits_of(node.function).random and nodes.BLOCK in out.scope.variables:
            step = out.constant(str(out.span and out.step_at(out.span))).code
            drawn = [out.scope.lineage, step, out.name_for(node.function), *(each.code for each in arguments)]
            return out.atom(Value(f"{out.block}.draw({', '.join(drawn)})"))
        if traits_of(node.function).parses and arguments[0].code == out.record:
            arguments[0] = out.atom(call_of(parsed_if_plain, [arguments[0], Value(f"{out.block}.fits_floats")], out))
        value = call_of(node.function, arguments, out)
        # A line of its own is what lets an error point at this call.
        return out.atom(value) if node.span else value


@emit_expr.register(nodes.Apply)
def emit_apply(node: nodes.Apply, out: Emitter) -> Value:
    with out.at(node.span):
        function, *arguments = [emit_atom(part, out).code for part in (node.function, *node.arguments)]
        return out.atom(Value(f"{function}({', '.join(arguments)})"))


@emit_expr.register(nodes.Invoke)
def emit_invoke(node: nodes.Invoke, out: Emitter) -> Value:
    with out.at(node.span):
        arguments = [emit_atom(argument, out).code for argument in node.arguments]
        lineage = out.child_lineage(Site("invoke", node.name), "None", "None")
        if node.routine not in out.routines:
            out.routines[node.routine] = out.fresh(node.routine, out.module)
        if out.flow_handles_errors:
            out.handled_routines.add(node.routine)
        suspends = out.suspension.suspends([out.suspension.routines[node.routine]])
        arguments = [out.block, lineage, out.scope.descendants, *arguments, *[out.scope.occurrences] * suspends]
        return out.atom(Value(f"{'await ' * suspends}{out.routines[node.routine]}({', '.join(arguments)})"))


@emit_expr.register(nodes.ListOf)
def emit_list(node: nodes.ListOf, out: Emitter) -> Value:
    return Value(f"[{', '.join(emit_atom(element, out).code for element in node.elements)}]", types=(list,))


@emit_expr.register(nodes.TupleOf)
def emit_tuple(node: nodes.TupleOf, out: Emitter) -> Value:
    return Value(f"({''.join(emit_atom(element, out).code + ', ' for element in node.elements)})", types=(tuple,))


@emit_expr.register(nodes.DictOf)
def emit_dict(node: nodes.DictOf, out: Emitter) -> Value:
    if len(node.entries) == 1 and node.entries[0][0] is None:
        return Value(f"{emit_atom(node.entries[0][1], out).code}.copy()", types=(dict,))
    entries = [
        ("**" if key is None else f"{emit_atom(key, out).code}: ") + emit_atom(value, out).code
        for key, value in node.entries
    ]
    return Value(f"{{{', '.join(entries)}}}", types=(dict,))


@emit_expr.register(nodes.Cond)
def emit_cond(node: nodes.Cond, out: Emitter) -> Value:
    test = emit_expr(node.test, out)
    if test.is_constant:
        return emit_expr(node.then if test.constant else node.otherwise, out)
    name, types = out.fresh("chosen"), []
    for header, branch in ((f"if {test.code}:", node.then), ("else:", node.otherwise)):
        with out.indented(header):
            value = emit_expr(branch, out)
            out.line(f"{name} = {value.code}")
            types.append(value.types)
    return Value(name, True, types_of_any(types))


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
        scope.occurrences = "None"
        out.check_time()
        if nodes.BLOCK in node.parameters:
            scope.descendants = "None"
        if nodes.LINEAGE in node.parameters:
            scope.lineage = scope.variables[nodes.LINEAGE]
        out.line(f"return {emit_expr(node.body, out).code}")
    return Value(name, atomic=True)


@emit_expr.register(nodes.Cached)
def emit_cached(node: nodes.Cached, out: Emitter) -> Value:
    variables = out.scope.variables
    outer = slots_read([node.value]) - {slot for slot in slots_set([node.value]) if is_temporary(slot)}
    reads = frozenset(variables[slot] for slot in outer if slot in variables)
    return out.cached(node.key, reads, lambda: emit_expr(node.value, out))
