"""Einstein summation, as a sequence of matrix products."""

import math
import string
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._language import arrays, promotion
from lazytensor._language.promotion import as_node, as_tensor, convert
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View
from lazytensor._ops.matrices import diagonal
from lazytensor._ops.outputs import public_with_out

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Term(NamedTuple):
    value: Node
    labels: str  # a letter for each axis

    def size(self, label: str) -> int:
        return self.value.shape[self.labels.index(label)]

    def arranged(self, *groups: str) -> Node:
        """With one axis for each group of labels. A label that it lacks has length one."""
        present = [[c for c in group if c in self.labels] for group in groups]
        moved = prim.transpose(self.value, [self.labels.index(c) for g in present for c in g])
        return prim.reshape(moved, tuple(math.prod(map(self.size, g)) for g in present))

    def summed_to(self, kept: str) -> "Term":
        axes = [k for k, c in enumerate(self.labels) if c not in kept]
        return Term(prim.reduce("add", self.value, axes), _only(self.labels, kept))


def _only(labels: str, kept: str) -> str:
    return "".join(c for c in labels if c in kept)


def _without(labels: str, dropped: str) -> str:
    return "".join(c for c in labels if c not in dropped)


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(item is ... or 0 <= item < len(_LETTERS) for item in sublist):
        raise ValueError(f"A subscript must be `...` or a number below {len(_LETTERS)}.")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


def _as_text(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and one or more operands.")
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    output = f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[:-1:2]


def _parse(text: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with spare letters for the ellipsis."""
    left, arrow, output = text.partition("->")
    inputs = left.split(",")
    if any(_without(part.replace("...", "", 1), _LETTERS) for part in (*inputs, output)):
        raise ValueError(f"The subscripts {text!r} may hold only letters and one `...` for each.")
    if len(inputs) != len(ranks):
        raise ValueError(f"The subscripts {text!r} do not describe {len(ranks)} operand(s).")
    hidden = [rank - len(part.replace("...", "")) for part, rank in zip(inputs, ranks, strict=True)]
    for part, rank, count in zip(inputs, ranks, hidden, strict=True):
        if count < 0 or (count and "..." not in part):
            raise ValueError(f"The subscripts {part!r} do not fit an operand with {rank} axes.")
    spare = _without(_LETTERS, text)[: max(hidden)]
    if len(spare) < max(hidden):
        raise ValueError(f"einsum takes at most {len(_LETTERS)} different axes.")
    if not arrow:
        counts = Counter(_only(left, _LETTERS))
        output = "..." + "".join(sorted(c for c in counts if counts[c] == 1))
    if spare and "..." not in output:
        raise ValueError(f"The result of {text!r} needs a `...` for the operands' further axes.")
    output = output.replace("...", spare)
    if len(set(output)) < len(output) or _without(output, left + spare):
        raise ValueError(f"Each of the result's subscripts in {text!r} must be an operand's, once.")
    pairs = zip(inputs, hidden, strict=True)
    return [part.replace("...", spare[len(spare) - count :]) for part, count in pairs], output


def _without_repeats(term: Term) -> Term:
    for label in dict.fromkeys(term.labels):
        while (first := term.labels.find(label)) != (last := term.labels.rfind(label)):
            if term.value.shape[first] != term.value.shape[last]:
                raise ValueError(f"The axes {label!r} of the shape {term.value.shape} differ.")
            others = "".join(c for k, c in enumerate(term.labels) if k not in (first, last))
            term = Term(diagonal(Tensor(term.value), 0, first, last)._node, others + label)
    return term


def _rearrangement(labels: str, output: str) -> View:
    """With nothing to sum NumPy gives a view, as in `einsum("ii->i", a)[:] = 0`."""

    def read(whole: Node) -> Node:
        return _without_repeats(Term(whole, labels)).arranged(*output)

    def write(whole: Node, value: Node) -> Node:
        places = [prim.positions(value.shape, output.index(c)) for c in labels]
        return prim.scatter(whole, range(len(labels)), places, value, is_unique=True)

    return View(read, write)


def _squeezed(term: Term) -> Term:
    """An axis of length one broadcasts, just as one that is absent does."""
    labels = "".join(c for c in term.labels if term.size(c) != 1)
    return Term(prim.reshape(term.value, tuple(map(term.size, labels))), labels)


def _product(a: Term, b: Term, kept: str) -> Term:
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    shared = _only(a.labels, b.labels)
    batch, inner = _only(shared, kept), _without(shared, kept)
    rows, columns = _without(a.labels, shared), _without(b.labels, shared)
    if not inner or not rows + columns:
        labels = a.labels + columns
        factors = promotion.broadcast_together([a.arranged(*labels), b.arranged(*labels)])
        return Term(prim.elementwise("multiply", *factors), labels).summed_to(kept)
    product = prim.dot(a.arranged(*batch, rows, inner), b.arranged(*batch, inner, columns))
    shape = (*map(a.size, batch + rows), *map(b.size, columns))
    return Term(prim.reshape(product, shape), batch + rows + columns)


def _path(terms: Sequence[Term], output: str, optimize: Any) -> list[Any]:
    """Which terms to multiply at each step. The product goes to the end of the list."""
    if len(terms) < 3:
        return [range(len(terms))]
    if optimize is None or isinstance(optimize, bool):
        optimize = "optimal" if len(terms) < 5 else "greedy"
    if isinstance(optimize, str):
        optimize = optimize, sys.maxsize  # under a memory limit, it would join many terms at once
    text = ",".join(term.labels for term in terms) + "->" + output
    models = [np.broadcast_to(0, term.value.shape) for term in terms]
    return np.einsum_path(text, *models, optimize=optimize)[0][1:]


@public_with_out
def einsum(
    *operands: Any, dtype: Any = None, casting: Any = "safe", optimize: Any = True
) -> Tensor:
    """Sums of products, by subscripts. The order is optimised unless `optimize` gives a path."""
    text, values = _as_text(operands)
    nodes = [as_node(value) for value in values]
    dtype = arrays.check_dtype(
        np.result_type(*{x.dtype for x in nodes}) if dtype is None else dtype
    )
    if not all(np.can_cast(x.dtype, dtype, casting) for x in nodes):
        raise TypeError(f"einsum cannot cast its operands to {dtype} by the rule {casting!r}.")
    inputs, output = _parse(text, [len(x.shape) for x in nodes])
    if len(nodes) == 1 and output and set(inputs[0]) == set(output) and nodes[0].dtype == dtype:
        return as_tensor(values[0])._viewed(_rearrangement(inputs[0], output))
    nodes = [convert(Tensor(x), dtype) for x in nodes]
    terms = [_without_repeats(term) for term in map(Term, nodes, inputs)]
    sizes: dict[str, int] = {}
    for term in terms:
        for label, n in zip(term.labels, term.value.shape, strict=True):
            if n != 1 and sizes.setdefault(label, n) != n:
                raise ValueError(f"The axis {label!r} has the lengths {sizes[label]} and {n}.")
    terms = list(map(_squeezed, terms))
    for step in _path(terms, _only(output, "".join(sizes)), optimize):
        result, *factors = (terms[k] for k in sorted(step))
        terms = [term for k, term in enumerate(terms) if k not in step]
        while factors:
            factor, *factors = factors
            result = _product(result, factor, output + "".join(t.labels for t in terms + factors))
        terms.append(result)
    (result,) = terms
    return Tensor(result.summed_to(output).arranged(*output))
