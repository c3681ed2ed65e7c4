"""Decides which nodes of a graph are stored, and at which indices the others are computed.

Nodes are visited from the results backwards, so that all of a node's readers are known when its
turn comes. A stored node starts a new loop nest; any other passes its readers' demands on.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import RECOMPUTED_COST, SHORT_REDUCTION, TRANSCENDENTAL
from codegen.graph.node import INDEX, Graph, Node, Shape
from codegen.graph.regions import Region, region_of
from codegen.graph.writes import updated_operands
from codegen.options import Options
from codegen.schedule import elements, layout, limits, ownership
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.index import Index, Indices
from codegen.schedule.layout import Stored, new_stored, row_major
from codegen.schedule.limits import WHOLE, Lengths
from codegen.schedule.target import Target

# Budgets that keep the time to compile linear in the graph.
MAX_OPERATIONS = 256  # in one loop nest
MAX_DEMANDS = 32  # for one node
MAX_ATOMS = 24  # in one element's index
MAX_CHOICES = 8  # thin updates in a row that are made by choosing between old and new values

REREAD = 64  # times, after which rearranging an array has paid for itself
WIDE_RESULT = 1 << 13  # elements of a reduction, each of which may then have threads of its own
LONG_SCATTER = 1024  # elements, from which its costly operands get a sweep of their own
WIDE_WRITE = 8  # elements at each of a scatter's indices, which are then computed as a vector

_clock = itertools.count()


@dataclass(eq=False)
class Domain:
    """A box of loops that visits each element of `node`, at `index`."""

    node: Node
    box: Shape
    index: Indices
    limits: dict[int, Node] = field(default_factory=dict)  # by the box's axis
    operations: int = 0
    number: int = field(default_factory=_clock.__next__)  # the larger, the earlier it runs

    @property
    def order(self) -> list[int]:
        """The node's axes, as the loops run."""
        return sorted(row_major(self.node.shape), key=lambda k: min(self.index[k].axes()))


@dataclass(frozen=True)
class Choices:
    """Decisions that can be judged only after fusion, and so are made by trying."""

    recomputed: frozenset[Node] = frozenset()  # pairwise values that could not stay in cache
    by_columns: frozenset[Shape] = frozenset()  # boxes whose fastest axis counts the rows


@dataclass
class Demands:
    order: list[Node]  # the nodes that are needed, inputs first
    stored: dict[Node, Stored]
    has_limits: bool  # sweeps stop at run-time lengths, and what is `empty` is left unwritten
    domains: dict[Node, Domain] = field(default_factory=dict)  # of stored nodes and patches
    copies: dict[tuple[Node | None, int], Domain] = field(default_factory=dict)  # by user, operand
    recipes: dict[Node, dict[Indices, elements.Recipe]] = field(default_factory=dict)
    offsets: dict[Node, list[Index]] = field(default_factory=dict)  # run-time starts and lengths
    # For the scalars in those: each by its node, and the bound to which it is clamped, if any.
    variables: dict[tuple[Node, int | None], Buffer] = field(default_factory=dict)
    patches: set[Node] = field(default_factory=set)  # scatters that are regular
    pairwise: set[Node] = field(default_factory=set)  # stored in the hope of staying in cache


class Analysis:
    def __init__(
        self, buffers: Buffers, target: Target, options: Options, choices: Choices
    ) -> None:
        self._buffers, self._target, self._options = buffers, target, options
        self._choices = choices
        self._has_limits = target.counts_exactly and options.enabled("limits")
        # Where each node is read, with the share of that domain in which the value counts.
        self._wanted: dict[Node, dict[tuple[Domain, Indices], float]] = defaultdict(dict)
        self._required: set[Node] = set()  # must be in memory
        self._row_major: set[Node] = set()  # and row-major too
        self._deadlines: dict[Node, int] = {}  # no domain with a smaller number may compute it

    def run(
        self, graph: Graph, params: Mapping[Node, Stored], mutable: Collection[Buffer]
    ) -> Demands:
        order, self._early_reads = ownership.reads_first(graph.outputs)
        self._ranks = {node: k for k, node in enumerate(order)}
        out = self._out = Demands([], dict(params), self._has_limits)
        known = {node: layout.stored(node, place.order) for node, place in params.items()}
        self._estimates = layout.estimate_all(order, known)
        self._thin_run = _thin_runs(order, [n for n in params if params[n].buffer in mutable])
        for k, output in enumerate(graph.outputs):
            self._copy(None, k, output)
        for node in reversed(order):
            if node.op != "param" and (node in self._required or node in self._wanted):
                self._visit(node)
                out.order.append(node)
        out.order.reverse()
        return out

    def _visit(self, node: Node) -> None:
        out = self._out
        if offsets := self._offsets(node):
            out.offsets[node] = offsets
        if not isinstance(node, ops.Update) or self._is_patch(node):
            self._save_early_reads(node)
        if node.op in ("result", "check"):
            self._required.update(node.inputs)
        elif node.op == "cond":
            owned = updated_operands(node).values()
            self._required.update(x for k, x in enumerate(node.inputs) if k not in owned)
            for k in owned:
                self._copy(node, k, node.inputs[k])
        elif isinstance(node, ops.Loop):
            self._required.update([node.count], node.inputs[node.fixed])
            for k, carry in [*enumerate(node.inputs)][node.carried]:
                self._copy(node, k, carry)
        elif node.has_results:  # a call
            for k, operand in enumerate(node.inputs):
                self._copy(node, k, operand)
        elif not node.size:
            out.stored[node] = new_stored(node, self._buffers)
        elif node.op == "dense":
            out.stored[node] = new_stored(node, self._buffers)
            self._copy(node, 0, node.inputs[0])
        elif node.op == "scatter" or (isinstance(node, ops.Update) and self._is_patch(node)):
            out.stored[node] = new_stored(node, self._buffers)
            self._copy(node, 0, node.inputs[0])
            if isinstance(node, ops.Scatter) and (region := self._regular(node)):
                strides = region.strides(ix.strides(node.shape))
                order = layout.memory_order(region.box, strides)
                out.domains[node] = self._read(node.values, order, region.lengths)
                out.patches.add(node)
            elif isinstance(node, ops.Scatter):
                self._scatter(node)
                self._save_early_reads(node)  # it reads as it writes
            else:
                out.domains[node] = self._read(node.inputs[1], row_major(node.inputs[1].shape))
        elif isinstance(node, ops.Reduce):
            self._reduce(node)
        elif isinstance(node, ops.TallProduct):
            self._tall_product(node)
        elif isinstance(node, ops.Cumulate):
            out.stored[node] = new_stored(node, self._buffers)
            out.domains[node] = self._cumulate(node)
        elif node.op == "segments":
            self._segments(node)
        elif node in self._required or self._should_store(node) or self._should_split(node):
            order = [*row_major(node.shape)] if node in self._row_major else self._order(node)
            out.stored[node] = new_stored(node, self._buffers, order)
            domain = out.domains[node] = self._domain(node, order, self._lengths(node))
            self._pass_on(node, {(domain, domain.index): 1})
        else:
            self._pass_on(node, self._wanted[node])

    def _save_early_reads(self, writer: Node) -> None:
        """If a thin part of its array were read later instead, the whole would have to be kept."""
        reads = filter(ownership.is_thin_read, self._early_reads.get(writer, ()))
        self._deadlines |= dict.fromkeys(reads, next(_clock))

    def _lengths(self, node: Node) -> Lengths:
        """Beyond which its elements are `empty`, or else are read by nothing."""
        found = limits.filled_beyond(node)
        if node in self._required or not (wanted := self._wanted.get(node)):
            return found
        for k in row_major(node.shape):
            axes = ((domain, index[k].as_axis()) for domain, index in wanted)
            length, *others = {axis and domain.limits.get(axis.number) for domain, axis in axes}
            if length and not others and self._ranks[length] < self._ranks[node]:
                found[k] = length
        return found

    def _variable(self, node: Node, last: int | None = None) -> Buffer:
        self._required.add(node)
        if (node, last) not in self._out.variables:
            self._out.variables[node, last] = self._buffers.new((), INDEX)
        return self._out.variables[node, last]

    def _axis(self, position: int, size: int, length: Node | None) -> Index:
        return ix.axis(position, size, limit=self._variable(length) if length else None)

    def _regular(self, node: ops.Scatter) -> Region | None:
        """One that is then no more than a patch."""
        region = region_of(node) if node.is_unique and self._has_limits and not node.fold else None
        return (
            region
            if region and node.size > 1 and all(region.box[k] > 1 for k in region.lengths)
            else None
        )

    def _domain(
        self, node: Node, order: Sequence[int], lengths: Lengths = WHOLE, inner: Sequence[int] = ()
    ) -> Domain:
        """None of the `inner` axes is to count the rows."""
        order = layout.rows_first(node.shape, order, self._target)
        if order and order[0] in inner:
            row = max((k for k in order if k not in inner), key=node.shape.__getitem__)
            order.sort(key=lambda k: k != row)
        if tuple(node.shape[k] for k in order) in self._choices.by_columns:
            order = order[::-1]
        own = {at: lengths[k] for at, k in enumerate(order) if k in lengths and self._has_limits}
        axes = {k: self._axis(at, node.shape[k], own.get(at)) for at, k in enumerate(order)}
        index = tuple(axes.get(k, ix.ZERO) for k in range(len(node.shape)))
        return Domain(node, tuple(node.shape[k] for k in order), index, own)

    def _read(
        self, node: Node, order: Sequence[int], lengths: Lengths = WHOLE, inner: Sequence[int] = ()
    ) -> Domain:
        domain = self._domain(node, order, lengths, inner)
        self._wanted[node][domain, domain.index] = 1
        return domain

    def _read_in_order(self, node: Node, ordered: Sequence[int], lengths: Lengths) -> Domain:
        """With the `ordered` axes innermost, and all the others flattened into rows."""
        own = {
            at: lengths[k] for at, k in enumerate(ordered, 1) if k in lengths and self._has_limits
        }
        shape = prim.other_axes(node.shape, ordered)
        rows = iter(ix.unravel(ix.axis(0, math.prod(shape)), shape))
        inner = {k: self._axis(at, node.shape[k], own.get(at)) for at, k in enumerate(ordered, 1)}
        index = [inner[k] if k in inner else next(rows) for k in range(len(node.shape))]
        box = (math.prod(shape), *(node.shape[k] for k in ordered))
        domain = Domain(node, box, elements.element(node, index)[1], own)
        self._wanted[node][domain, domain.index] = 1
        return domain

    def _cumulate(self, node: ops.Cumulate) -> Domain:
        """Each span is a row. The last may reach beyond the array."""
        if not (span := node.span):
            return self._read_in_order(node.source, [node.axis], self._lengths(node))
        counts = [-(-n // span) if k == node.axis else n for k, n in enumerate(node.shape)]
        box = math.prod(counts), span
        index = list(ix.unravel(ix.axis(0, box[0]), counts))
        index[node.axis] = ix.total([(index[node.axis], span), (ix.axis(1, span), 1)])
        domain = Domain(node.source, box, tuple(index))
        self._wanted[node.source][domain, domain.index] = 1
        return domain

    def _scatter(self, node: ops.Scatter) -> None:
        values, indices = node.values, node.indices
        rank = len(indices[0].shape)
        lengths = limits.filled_beyond(indices[0], -1) if self._has_limits else {}
        apart = self._target.has_thread_per_element and node.has_rows_apart
        meeting = range(apart, 0 if node.is_unique and not lengths else rank)
        along_row = range(rank, rank if self._target.has_thread_per_element else len(values.shape))
        domain = self._out.domains[node] = self._read_in_order(
            values, [*meeting, *along_row], lengths
        )
        for index in indices:
            self._wanted[index][domain, domain.index[:rank]] = 1
        if meeting and not lengths and indices[0].size >= LONG_SCATTER:  # which is scalar code
            is_wide = values.size >= WIDE_WRITE * indices[0].size
            scalar = indices if is_wide else (values, *indices)
            costly = (x for x in scalar if self._estimates[x].cost >= TRANSCENDENTAL)
            self._required.update(x for x in costly if not x.is_view)

    def _tall_product(self, node: ops.TallProduct) -> None:
        a, box = node.inputs[0], (*node.inputs[0].shape, node.shape[1])
        self._out.stored[node] = new_stored(node, self._buffers)
        index = tuple(ix.axis(k, n) for k, n in enumerate(box))
        domain = self._out.domains[node] = Domain(node, box, index)
        for factor, position in elements.factors(node, index):
            self._wanted[factor][domain, position] = 1
        self._required.add(prim.viewed(a))
        if a is prim.viewed(a):
            self._row_major.add(a)

    def _segments(self, node: Node) -> None:
        self._out.stored[node] = new_stored(node, self._buffers)
        domain = self._out.domains[node] = self._domain(node, row_major(node.shape))
        *bounds, (values, entry) = elements.segment(node, domain.index)
        self._wanted[values][Domain(values, values.shape, entry), entry] = 1
        for offsets, index in bounds:
            self._wanted[offsets][domain, index] = 1

    def _order(self, node: Node) -> list[int]:
        """The order of its memory if it reads any to speak of, and otherwise its reader's."""
        estimate = self._estimates[node]
        if self._should_split(node):
            *slow, tiny = layout.memory_order(node.shape, estimate.strides)
            return [tiny, *slow]
        if not layout.is_pairwise(node, estimate) or not self._wanted.get(node):
            return layout.memory_order(node.shape, estimate.strides)
        _, index = next(iter(self._wanted[node]))
        return sorted(row_major(node.shape), key=lambda k: min(index[k].axes(), default=0))

    def _copy(self, user: Node | None, operand: int, node: Node) -> None:
        """Gives `user` a row-major array of its own. Where it can, that copy is later removed."""
        if not node.size:
            return
        self._out.copies[user, operand] = self._read(
            node, row_major(node.shape), limits.filled_beyond(node)
        )
        while node.op == "reshape":
            node = node.inputs[0]
        if node.size > 1 and not node.is_view and node.op != "empty":
            self._required.add(node)
            self._row_major.add(node)

    def _reduce(self, node: ops.Reduce) -> None:
        source, folded = node.source, node.axes
        estimate = self._estimates[source]
        if layout.is_pairwise(source, estimate):  # free to keep each result in one member
            order = sorted(row_major(source.shape), key=folded.__contains__)
        else:
            order = layout.memory_order(source.shape, estimate.strides)
        kept = [k - sum(f < k for f in folded) for k in order if k not in folded]
        is_free = node not in self._row_major
        self._out.stored[node] = new_stored(node, self._buffers, kept if is_free else None)
        lengths = limits.filled_beyond(source, prim.identity(node.fold, node.dtype))
        axes = [k for k in range(len(source.shape)) if k not in folded]
        lengths = {k: n for k, n in lengths.items() if k in folded}
        lengths |= {axes[k]: n for k, n in self._lengths(node).items()}
        # Partial results would be too few to keep many threads busy, and too large.
        is_wide = node.size >= max(WIDE_RESULT, 8 * source.size // node.size)
        inner = folded if is_wide and self._target.has_thread_per_element else ()
        self._out.domains[node] = self._read(source, order, lengths, inner)

    def _offsets(self, node: Node) -> list[Index]:
        def start(at: Node, last: int, is_inside: bool) -> Index:
            if at.op == "const":
                return ix.fixed(min(max(int(prim.constant_value(at)), 0), last))
            bound = None if is_inside and self._target.counts_exactly else last
            return ix.variable(self._variable(at, bound), last)

        def lengths(nodes: Iterable[Node]) -> list[Index]:
            return [ix.variable(self._variable(n), prim.UNBOUNDED) for n in nodes]

        if isinstance(node, ops.Windowed):
            pairs = zip(node.starts, ops.last_starts(node), strict=True)
            return [start(at, last, node.is_inside) for at, last in pairs]
        if isinstance(node, ops.Inside):
            return lengths(node.lengths)
        is_regular = node.op == "gather" or (node.op == "scatter" and self._has_limits)
        if not (is_regular and (region := region_of(node))):
            return []
        starts = [
            start(at, n - 1, not any(steps[k] for k in region.lengths))  # or it may be just outside
            for (at, steps), n in zip(region.lines, region.array.shape, strict=True)
        ]
        return starts + lengths(region.lengths.values())

    def _evaluations(self, node: Node) -> float:
        """How many elements its readers would compute. An edge may be computed everywhere, and
        then discarded, which matters only if it is costly.
        """
        is_cheap = self._estimates[node].cost <= RECOMPUTED_COST // 2
        wanted = self._wanted[node].items()
        return sum(math.prod(at[0].box) * (share if is_cheap else 1) for at, share in wanted)

    def _is_patch(self, node: ops.Update) -> bool:
        # Choosing by a stride would take a division for each element.
        if any(offset.terms for offset in self._out.offsets[node]) or max(node.steps) > 1:
            return True
        if not self._options.enabled("inline"):
            return True
        # Choosing costs nothing extra where the whole array is read anyway, and it fuses.
        is_read_whole = self._evaluations(node) >= (1 + (node in self._row_major)) * node.size
        length, is_mutable = self._thin_run.get(node, (0, False))
        return length > MAX_CHOICES or (is_mutable and not is_read_whole)

    def _should_store(self, node: Node) -> bool:
        wanted, estimate = self._wanted[node], self._estimates[node]
        is_view = node.is_view or (node.op == "gather" and node in self._out.offsets)
        if any(domain.number < self._deadlines.get(node, 0) for domain, _ in wanted):
            return True
        if node.op in ("const", "iota", "empty", "inside", "lattice") or (
            is_view and node.inputs[0].size == 1
        ):
            return False
        atoms = max(sum(1 for each in index for _ in each.atoms()) for _, index in wanted)
        if atoms > MAX_ATOMS + len(node.shape):
            return True
        if not self._options.enabled("inline"):
            return not is_view
        if any(domain.operations > MAX_OPERATIONS for domain, _ in wanted) and not is_view:
            return True
        if node.size == 1:
            return len(wanted) > 1 or any(domain.box for domain, _ in wanted)
        if is_view:
            return False
        if len(wanted) > MAX_DEMANDS:
            return True
        repeats = self._evaluations(node) / node.size - 1
        cost = estimate.cost + (len(estimate.sources) > 1) * 4 * (len(estimate.sources) - 1)
        if repeats <= 0.5 or (not estimate.sources and cost <= layout.CHEAP):
            return False
        if layout.is_pairwise(node, estimate) and repeats < MAX_DEMANDS:
            if estimate.cost * repeats <= layout.CHEAP or node in self._choices.recomputed:
                return False
            if estimate.cost <= 2 * RECOMPUTED_COST:
                self._out.pairwise.add(node)
            return True
        # In cache a store is cheap, and with one index for all readers it adds no kernel.
        is_cached = node.type.nbytes <= self._target.cached_bytes and repeats < len(wanted)
        is_aligned = len({index for _, index in wanted}) == 1
        return cost * repeats > (2 if is_cached and is_aligned else layout.CHEAP)

    def _should_split(self, node: Node) -> bool:
        """Whether it is a table of points, say, that inner loops read over and over with a stride.

        Storing each coordinate apart then costs nothing to speak of, and saves a shuffle per load.
        """
        estimate, wanted = self._estimates[node], self._wanted.get(node, ())
        order = layout.memory_order(node.shape, estimate.strides)
        if node.op == "broadcast" or len(order) < 2 or node.shape[order[-1]] > SHORT_REDUCTION:
            return False
        readers = [
            domain
            for domain, index in wanted
            if index[order[-2]].is_axis(len(domain.box) - 1) and domain.box[-1] >= 16
        ]
        is_reread = sum(math.prod(domain.box) for domain in readers) >= REREAD * node.size
        return is_reread and 0 < estimate.weight == node.size

    def _pass_on(self, node: Node, wanted: Mapping[tuple[Domain, Indices], float]) -> None:
        recipes = self._out.recipes[node] = {}
        if node.op == "gather":
            self._required.add(prim.viewed(node.inputs[0]))
        for (domain, index), share in wanted.items():
            if index not in recipes:
                recipes[index] = elements.recipe(node, index, self._out.offsets.get(node, ()))
            needs = recipes[index].needs
            domain.operations += len(needs) - 1 if node.op == "concat" else not node.is_view
            for source, position in needs:
                is_piece = node.op == "concat" and len(needs) > 1 and layout.is_thin(source, node)
                part = share * source.size / node.size if is_piece else share
                found = self._wanted[source]
                found[domain, position] = max(part, found.get((domain, position), 0))


def _thin_runs(order: Sequence[Node], mutable: Collection[Node]) -> dict[Node, tuple[int, bool]]:
    """For a thin update: how many lead up to it, and whether their array could be overwritten."""
    runs: dict[Node, tuple[int, bool]] = {}
    for node in order:
        if node.op == "update" and layout.is_thin(node.inputs[1], node):
            base = node.inputs[0]
            is_own = base in mutable or base.op in ("result", "scatter")
            length, is_mutable = runs.get(base, (0, is_own))
            runs[node] = length + 1, is_mutable
    return runs
