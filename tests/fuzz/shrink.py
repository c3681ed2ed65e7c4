"""Makes a failing program smaller, one edit at a time, for as long as it fails in the same way."""

import ast
import re
import time
from dataclasses import replace

import numpy as np

import lazytensor as lt
from tests.fuzz.lazy import LAZY
from tests.fuzz.program import FACTORS, ROUNDED


def _edited(program, edits):
    """The programs that `edits` makes. It takes a tree, and yields actions that change it."""
    for k in range(len(list(edits(ast.parse(program.body))))):
        tree = ast.parse(program.body)
        list(edits(tree))[k]()
        yield replace(program, body=ast.unparse(tree))


def _without_dead_code(program):
    tree = ast.parse(program.body)

    def defined(statement):
        if isinstance(statement, ast.FunctionDef):
            return {statement.name}
        nodes = [x for x in ast.walk(statement) if isinstance(getattr(x, "ctx", None), ast.Store)]
        return {getattr(node, "id", "xp") for node in nodes} or {"xp"}  # others have effects

    for block in [x for x in ast.walk(tree) if isinstance(x, ast.Module | ast.FunctionDef)][::-1]:
        for statement in block.body[::-1]:
            names = [x for x in ast.walk(tree) if isinstance(x, ast.Name)]
            read = {"xp", *(x.id for x in names if isinstance(x.ctx, ast.Load))}
            if not defined(statement) & read:
                block.body.remove(statement)
    return replace(program, body=ast.unparse(tree)).without_unused_arguments()


def _assignments(program):
    """The names that the outermost block defines."""
    statements = [x for x in ast.parse(program.body).body if isinstance(x, ast.Assign)]
    names = [x for each in statements for x in ast.walk(each) if isinstance(x, ast.Name)]
    return [x.id for x in names if isinstance(x.ctx, ast.Store) and not x.id.startswith(FACTORS)]


def _returning(program, names):
    lines = [*program.body.splitlines()[:-1], f"return ({', '.join(names)},)"]
    return replace(program, body="\n".join(lines))


def fewer_outputs(program):
    outputs = program.outputs
    yield from (_returning(program, [name]) for name in _assignments(program))
    for k in range(len(outputs) * (len(outputs) > 1)):
        yield _returning(program, outputs[:k] + outputs[k + 1 :])


def fewer_statements(program):
    def edits(tree):
        for block in ast.walk(tree):
            if isinstance(block, ast.Module | ast.FunctionDef):
                for statement in block.body[:-1]:
                    yield lambda block=block, statement=statement: block.body.remove(statement)

    return _edited(program, edits)


def arguments_for_values(program):
    names = [name for name in _assignments(program) if not name.startswith(ROUNDED)]
    values = _returning(program, names).expected()[0] if names else ()
    for name, value in reversed(list(zip(names, values, strict=True))):
        if isinstance(value, np.ndarray | np.generic):
            body = re.sub(rf"^{name} = .*\n", "", program.body, flags=re.MULTILINE)
            source = f"data{0, value.shape, value.dtype.name}"
            yield replace(program, arguments=program.arguments | {name: source}, body=body)


def fewer_carries(program):
    def drop(statements, width, k):
        for node in [x for each in statements for x in ast.walk(each)]:
            holders = [getattr(node, "value", None), *getattr(node, "targets", [])]
            for holder in holders + (node.args if isinstance(node, ast.Call) else []):
                if isinstance(holder, ast.Tuple) and len(holder.elts) == width:
                    del holder.elts[k]

    def edits(tree):
        for block in [x for x in ast.walk(tree) if isinstance(x, ast.Module | ast.FunctionDef)]:
            for body, call in zip(block.body, block.body[1:], strict=False):
                if isinstance(body, ast.FunctionDef) and isinstance(call, ast.Assign):
                    width = len(getattr(call.targets[0], "elts", ()))
                    parts = body.body[0], body.body[-1], call
                    for k in range(width * (width > 1)):
                        yield lambda parts=parts, width=width, k=k: drop(parts, width, k)

    return _edited(program, edits)


def _operands(node):
    match node:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return [left, right]
        case ast.Call(ast.Attribute(ast.Name("xp"), "whole")):
            return []  # what it holds is rounded, and so would differ for no fault
        case ast.Call(ast.Attribute(ast.Name("xp")), arguments):
            return [x for each in arguments for x in getattr(each, "elts", [each])]
        case ast.Call(ast.Attribute(value)) | ast.Call(_, [value]) | ast.UnaryOp(_, value):
            return [value]
        case ast.Subscript(value, _, ast.Load()) | ast.Attribute(value, "T"):
            return [value]
    return []


def simpler_expressions(program):
    def become(node, other):
        node.__class__, node.__dict__ = type(other), dict(vars(other))

    def edits(tree):
        for node in ast.walk(tree):
            for operand in _operands(node):
                if not isinstance(operand, ast.Constant | ast.Lambda):
                    yield lambda node=node, operand=operand: become(node, operand)

    return _edited(program, edits)


def smaller_numbers(program):
    """Extents and trip counts, changed wherever they appear."""
    shapes = " ".join(re.findall(r"\(([\d, ]*)\)|$", " ".join(program.arguments.values())))
    counts = " ".join(text for text in program.arguments.values() if text.isdigit())
    pattern = r"(?<![\w.])(?<!data\(){}(?![\w.])"
    numbers = re.findall(pattern.format(r"\d+"), f"{shapes} {counts} {program.body}")
    for old in sorted(set(map(int, numbers)), reverse=True):
        for new in sorted({2, 3, 8, old // 2, old - 1 if old < 10 else 2} & set(range(2, old))):

            def change(text, old=old, new=new):
                return re.sub(pattern.format(old), str(new), text)

            arguments = {name: change(text) for name, text in program.arguments.items()}
            yield replace(program, arguments=arguments, body=change(program.body))


def plainer_arguments(program):
    for name in program.donated:
        yield replace(program, donated=tuple(x for x in program.donated if x != name))
    for name, text in program.arguments.items():
        for unusual in r", '\w+', '\w+'\)$", r", '(C|F|strided|offset)'\)$":
            if text.count("'") == 6:
                plain = re.sub(unusual, ")", text)
                yield replace(program, arguments=program.arguments | {name: plain})


_PASSES = [fewer_outputs, arguments_for_values, fewer_statements, fewer_carries]
_PASSES += [simpler_expressions, smaller_numbers, plainer_arguments]


def _plainer_settings(settings):
    environment = settings.environment
    for name, value in environment.items():
        yield replace(settings, environment={k: v for k, v in environment.items() if k != name})
        for part in value.split(",") * ("," in value):
            rest = ",".join(x for x in value.split(",") if x != part)
            yield replace(settings, environment=environment | {name: rest})
    yield from (
        replace(settings, **{x: False}) for x in ("reverse", "on_device") if vars(settings)[x]
    )


def _weight(program):
    text = program.body + " ".join(program.arguments.values())
    numbers = sum(map(int, re.findall(r"(?<![\w.])\d+", text)))
    return len(list(ast.walk(ast.parse(program.body)))), len(text), numbers, len(program.donated)


def _is_valid(program, backend):
    """Whether NumPy runs it. A fault of a compiled back end must also be none of the language's."""
    try:
        program.expected()
        if backend != "numpy":
            function = program.function()
            lt.jit(lambda *xs: function(LAZY, *xs), backend="numpy").explain(*program.values())
    except Exception:
        return False
    return True


def shrink(program, settings, backend, fault, check, seconds=60):
    """The smallest program, settings and fault found in that time."""
    deadline = time.monotonic() + seconds

    def fails(*case):
        nonlocal fault
        found = check(*case, backend) if time.monotonic() < deadline else None
        if found and found.kind == fault.kind:
            fault = found
        return found and found.kind == fault.kind

    while plainer := next((x for x in _plainer_settings(settings) if fails(program, x)), None):
        settings = plainer
    tried = set()

    def is_better(candidate):
        key = candidate.script(backend)
        if key in tried or time.monotonic() > deadline or _weight(candidate) >= _weight(program):
            return False
        tried.add(key)
        return _is_valid(candidate, backend) and fails(candidate, settings)

    before = None
    while program is not before:
        before = program
        for edit in _PASSES:
            while better := next(filter(is_better, map(_without_dead_code, edit(program))), None):
                program = better
    return program, settings, fault
