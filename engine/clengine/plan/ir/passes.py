"""Passes that spare every backend repeated work.

None changes what a routine leaves in its external buffers, beyond rounding. They rely on one rule:
a temporary is assigned by one statement only. So that statement may move to wherever the buffers
that it reads hold the same values, or give way to an earlier one that is equal to it.
"""

from collections import Counter as Tally
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from sympy import Expr

from clengine.plan.ir.builder import Builder
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Delegate,
    If,
    Loop,
    Random,
    Ref,
    Scope,
    Statement,
    Together,
    When,
    axes_of,
    operands,
    reads,
    refs_in,
    substituted,
    symbols_in,
    walk,
    writes,
)
from clengine.system.symbols import Axis, shape_of


def optimise(builder: Builder) -> list[Statement]:
    statements = eliminate_dead(cse(hoist_invariants(builder.statements, builder), {}, {}))
    return propagate_copies(reuse_last_pass(statements, builder))


def hoist_invariants(statements: list[Statement], builder: Builder) -> list[Statement]:
    """Compute before a loop what stays the same in it, such as the drive from held inputs."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Block):
            statement = replace(statement, body=hoist_invariants(statement.body, builder))
        if isinstance(statement, Loop):
            statement = replace(statement, body=_lift(statement, result, builder))
            statement = replace(statement, body=_with_running_sums(statement, result, builder))
        elif isinstance(statement, Together):
            result += [inner for inner in statement.body if not isinstance(inner, Loop)]
            loops: list[Statement] = [inner for inner in statement.body if isinstance(inner, Loop)]
            statement = Together(body=loops)
        result.append(statement)
    return result


def _lift(loop: Loop, before: list[Statement], builder: Builder) -> list[Statement]:
    changing = writes([loop])
    handed_over = reads([replace(s, body=[]) for s in loop.body if isinstance(s, Delegate)])

    def lifted(value: Expr) -> Expr:
        if value.is_Atom:
            return value
        if changing.isdisjoint(symbols_in(value)):
            if not _is_costly(value):
                return value
            target = builder.declare("constant", axes_of(value), Scope.TEMPORARY)
            before.append(Assign(target, value))
            return target
        if isinstance(value, Ref | Random):  # their arguments are indices
            return value
        arguments = list(value.args)
        if value.is_Add or value.is_Mul:
            fixed = [a for a in arguments if changing.isdisjoint(symbols_in(a))]
            rank = max((len(axes_of(a)) for a in fixed), default=0)
            # Never an outer product.
            if len(fixed) > 1 and len(axes_of(value.func(*fixed))) == rank:
                arguments = [a for a in arguments if a not in fixed] + [value.func(*fixed)]
        results = list(map(lifted, arguments))
        # Building an expression anew is most of sympy's time.
        return value if results == arguments else value.func(*results)

    def left_of(statements: list[Statement]) -> list[Statement]:
        body: list[Statement] = []
        for statement in statements:
            if isinstance(statement, If):
                body.append(replace(statement, body=left_of(statement.body)))
            elif not isinstance(statement, Assign):
                body.append(statement)
            elif (
                _is_temporary(statement)
                and statement.target.buffer not in handed_over
                and changing.isdisjoint(reads([statement]))
            ):
                before.append(statement)
                changing.remove(statement.target.buffer)
            else:
                body.append(replace(statement, value=lifted(_by_entry(statement, changing))))
        return body

    return left_of(loop.body)


def _by_entry(statement: Assign, changing: set[Expr]) -> Expr:
    """Its value. What is fixed in a sum along edges is stored by entry, not by row and entry."""
    span = statement.span
    if not (span and isinstance(span.row, Axis)):
        return statement.value
    (entry,) = statement.over

    def visit(value: Expr) -> Expr:
        if not {span.row, entry} <= symbols_in(value):
            return value
        if changing.isdisjoint(symbols_in(value)):
            return value.xreplace({span.row: span.owners.at(entry)})
        return value.func(*map(visit, value.args))

    return visit(statement.value)


def _with_running_sums(loop: Loop, before: list[Statement], builder: Builder) -> list[Statement]:
    """Where each pass changes one entry of an array, a sum over the array follows that change.

    So units that move one by one under a shared weight cost O(n) in all, and those that feed a
    projection cost one matrix product.
    """
    body, changing = list(loop.body), writes([loop])
    moves_one_entry = any(isinstance(s, Assign) and loop.counter in s.target.index for s in body)
    if loop.independent or not moves_one_entry:
        return body
    writers: dict[Expr, list[Statement]] = {}
    for statement in body:
        for written in writes([statement]):
            writers.setdefault(written, []).append(statement)
    for total in loop.body:
        if not (isinstance(total, Assign) and len(total.over) == 1 and total.how == "sum"):
            continue
        changed, here = changing & reads([total]), {total.over[0]: loop.counter}
        moves = [statement for buffer in changed for statement in writers.get(buffer, [])]
        if len(changed) != 1 or len(moves) != 1 or total.span:
            continue
        (move,) = moves
        entries = {ref.xreplace(here) for ref in refs_in(total.value) if ref.buffer in changed}
        if not isinstance(move, Assign) or move.axes or entries != {move.target}:
            continue
        if loop.counter not in move.target.index:
            continue
        running, summand = builder.declare("running", total.axes), total.value.xreplace(here)
        first = builder.declare("first", total.axes, Scope.TEMPORARY)
        before += [replace(total, target=first), Assign(running, first)]
        body[body.index(total)] = Assign(total.target, running)
        step = summand.xreplace({move.target: move.value}) - summand
        body.insert(body.index(move), Assign(running, running + step))
    return body


def _is_costly(value: Expr) -> bool:
    """Whether a stored copy is cheaper to read than `value` is to compute."""
    if isinstance(value, Ref):
        with_axes = [index for index in value.index if index.has(Axis)]
        return len({index for index in with_axes if isinstance(index, Axis)}) < len(with_axes)
    if value.is_Atom or not value.has(Ref):
        return False
    if value.is_Add and sum(summand.has(Axis) for summand in value.args) > 1:
        return True
    return not (value.is_Add or value.is_Mul) or any(map(_is_costly, value.args))


def _is_temporary(statement: Statement) -> bool:
    return isinstance(statement, Assign) and statement.target.buffer.scope is Scope.TEMPORARY


def _mentioned(statement: Statement) -> set[Expr]:
    return {symbol for value in operands(statement) for symbol in symbols_in(value)}


def _computation(statement: Assign) -> Assign:
    """Apart from where its result goes."""
    return replace(statement, target=Ref(Axis("any", 0), *statement.target.index))


def cse(
    statements: list[Statement],
    known: dict[Assign, tuple[Expr, set[Expr]]],
    same: dict[Expr, Expr],
) -> list[Statement]:
    """Reuse a temporary wherever its value is computed again from unchanged buffers."""
    result: list[Statement] = []
    for statement in statements:
        if not same.keys().isdisjoint(_mentioned(statement)):
            statement = substituted(statement, same)
        if isinstance(statement, Assign) and _is_temporary(statement):
            key = _computation(statement)
            if key in known:
                same[statement.target.buffer] = known[key][0]
                continue
            known[key] = statement.target.buffer, reads([statement])
        else:
            changed = writes([statement])
            for stale in [key for key, kept in known.items() if not changed.isdisjoint(kept[1])]:
                del known[stale]
        if isinstance(statement, Block):
            statement = replace(statement, body=cse(statement.body, dict(known), same))
        result.append(statement)
    return result


def reuse_last_pass(statements: list[Statement], builder: Builder) -> list[Statement]:
    """After a loop, take a sum from its last pass, as an energy can take the field of a draw."""
    result: list[Statement] = []
    left: dict[Assign, tuple[Loop, Assign]] = {}
    for statement in statements:
        if isinstance(statement, Block):
            statement = replace(statement, body=reuse_last_pass(statement.body, builder))
        if isinstance(statement, Assign) and _computation(statement) in left:
            loop, earlier = left[_computation(statement)]
            last = builder.declare("last", statement.axes)
            loop.body.insert(loop.body.index(earlier) + 1, Assign(last, earlier.target))
            without_a_pass = When(-loop.count, body=[replace(statement, target=last)])
            result += [without_a_pass, Assign(statement.target, last)]
            continue
        changed = writes([statement])
        left = {key: each for key, each in left.items() if changed.isdisjoint(reads([key]))}
        for part in statement.body if isinstance(statement, Together) else [statement]:
            if isinstance(part, Loop):
                left |= {_computation(each): (part, each) for each in _sums_left_by(part)}
        result.append(statement)
    return result


def _sums_left_by(loop: Loop) -> Iterator[Assign]:
    """Those whose operands the rest of a pass leaves alone."""
    if loop.independent or any(isinstance(each, BreakUnless) for each in loop.body):
        return
    changed: set[Expr] = {loop.counter}
    for statement in reversed(loop.body):
        is_sum = isinstance(statement, Assign) and statement.over and _is_temporary(statement)
        if is_sum and changed.isdisjoint(reads([statement])):
            yield cast(Assign, statement)
        changed |= writes([statement])


def propagate_copies(statements: list[Statement]) -> list[Statement]:
    """Read an array itself in place of its copy, if it stays as it is while that is in use."""
    heads = [replace(s, body=[]) if isinstance(s, Block) else s for s in walk(statements)]
    writers = Tally(buffer for head in heads for buffer in writes([head]))
    readers = Tally(buffer for head in heads for buffer in reads([head]))
    handed_over = reads(head for head in heads if not isinstance(head, Assign))

    def visit(block: list[Statement], same: dict[Expr, Expr]) -> list[Statement]:
        last_written = {b: k for k, statement in enumerate(block) for b in writes([statement])}
        read_here = Tally(
            b for each in walk(block) if isinstance(each, Assign) for b in reads([each])
        )
        result = []
        for k, statement in enumerate(block):
            if not same.keys().isdisjoint(_mentioned(statement)):
                statement = substituted(statement, same)
            if isinstance(statement, Block):
                statement = replace(statement, body=visit(statement.body, same))
            elif isinstance(statement, Assign) and _is_whole_copy(statement):
                copy, original = statement.target.buffer, statement.value.buffer
                is_own = writers[copy] == 1 and read_here[copy] == readers[copy]
                if is_own and copy not in handed_over and last_written.get(original, -1) < k:
                    same[copy] = original
                    continue
            result.append(statement)
        return result

    return visit(statements, {})


def _is_whole_copy(statement: Assign) -> bool:
    target, value = statement.target, statement.value
    return (
        isinstance(value, Ref)
        and not (statement.adds or statement.over)
        and target.buffer.scope in (Scope.TEMPORARY, Scope.BATCH)
        and value.buffer.is_local
        and target.buffer.kind in ("real", value.buffer.kind)
        and 0 < len(statement.axes) == len(target.index)
        and value.index == target.index == statement.axes
        and value.buffer.shape == target.buffer.shape == shape_of(statement.axes)
    )


def eliminate_dead(statements: list[Statement]) -> list[Statement]:
    """Drop assignments that nothing outside the routine can ever notice."""
    feeds: dict[Expr, set[Expr]] = {}
    wanted: list[Expr] = []

    def note(block: list[Statement]) -> None:
        for statement in block:
            if isinstance(statement, Assign) and not statement.target.buffer.is_external:
                feeds.setdefault(statement.target.buffer, set()).update(reads([statement]))
            elif isinstance(statement, Block):
                wanted.extend(reads([replace(statement, body=[])]))
                note(statement.body)
            else:
                wanted.extend(reads([statement]))

    note(statements)
    while wanted:
        wanted.extend(feeds.pop(wanted.pop(), ()))

    def kept(block: list[Statement]) -> list[Statement]:
        return [
            replace(statement, body=kept(statement.body))
            if isinstance(statement, Block)
            else statement
            for statement in block
            if not (isinstance(statement, Assign) and statement.target.buffer in feeds)
        ]

    return kept(statements)
