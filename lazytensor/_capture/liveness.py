"""Which of a function's variables may still be read, before and after each statement."""

import ast
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]

SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Nested functions and classes are listed, but not entered."""
    for node in roots:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(roots: Iterable[ast.AST]) -> Names:
    names: set[str] = set()
    nodes = list(own_nodes(roots))
    private = {y for x in nodes if isinstance(x, ast.comprehension) for y in ast.walk(x.target)}
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.update([node.id] if node not in private else [])
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)
    return frozenset(names)


def read(*roots: ast.AST | None) -> Names:
    nodes = [node for root in roots if root for node in ast.walk(root)]
    changed = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    names = (node for node in nodes if isinstance(node, ast.Name))
    return frozenset(x.id for x in names if not isinstance(x.ctx, ast.Store) or x in changed)


def _bound(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_bound, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


class Liveness:
    """What a nested function or a lazy generator names is always live."""

    def __init__(self, body: Sequence[ast.stmt], first: Iterable[str]) -> None:
        """`first` has the name of the first parameter, if any, which `super()` reads."""
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}  # for a jump, where it lands
        self.head: dict[ast.stmt, Names] = {}  # of a loop, as each iteration begins
        self.kept: dict[ast.stmt, Names] = {}  # wherever it is left, also by an exception
        late = (x for x in own_nodes(body) if isinstance(x, (*SCOPES, ast.GeneratorExp)))
        shared = (y for x in body for y in ast.walk(x) if isinstance(y, ast.Nonlocal))
        self.always = read(*late).union(*(each.names for each in shared))
        self._everything = read(*body)
        self.always = self.always.union(first if "super" in self._everything else ())
        self._block(body, self.always, None, self.always)

    def _block(
        self, body: Sequence[ast.stmt], live: Names, loop: ast.stmt | None, kept: Names
    ) -> Names:
        for node in reversed(body):
            if isinstance(node, ast.Return | ast.Raise):
                live = kept
            elif loop and isinstance(node, ast.Break | ast.Continue):
                live = kept | (self.after if isinstance(node, ast.Break) else self.head)[loop]
            self.after[node], self.kept[node] = live, kept
            live = self.before[node] = self._statement(node, live, loop, kept) | kept
        return live

    def _statement(self, node: ast.stmt, live: Names, loop: ast.stmt | None, kept: Names) -> Names:
        if isinstance(node, ast.Assign):
            return live.difference(*map(_bound, node.targets)) | read(node)
        if isinstance(node, ast.If):
            sides = (self._block(side, live, loop, kept) for side in (node.body, node.orelse))
            return read(node.test).union(*sides)
        if isinstance(node, ast.While | ast.For):
            head = self._block(node.orelse, live, loop, kept)
            head |= read(node.test if isinstance(node, ast.While) else node.target)
            target = _bound(node.target) if isinstance(node, ast.For) else frozenset()
            while self.head.get(node) != head:
                self.head[node] = head
                head |= self._block(node.body, head, node, kept) - target
            return head | read(node.iter) if isinstance(node, ast.For) else head
        inner = [x for x in blocks_of(node) if not isinstance(node, SCOPES)]
        for block in inner:  # an exception may leave it anywhere
            self._block(block, self._everything | kept, loop, self._everything | kept)
        return live | (self._everything if inner else read(node))


def blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for name in "body", "orelse", "finalbody":
        if block := getattr(node, name, None):
            yield block
    for part in *getattr(node, "handlers", ()), *getattr(node, "cases", ()):
        yield part.body
