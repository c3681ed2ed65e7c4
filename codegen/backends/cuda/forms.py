"""The forms in which a device runs loops, and the cost model that chooses one for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from codegen.backends.cuda.steps import Region, Resident, Step, all_steps
from codegen.backends.cuda.target import ONE_BLOCK_BYTES
from codegen.emit.control import lasting_scalars
from codegen.options import LOOP_FORMS
from codegen.schedule import traffic
from codegen.schedule.program import (
    Block,
    Call,
    Kernel,
    Loop,
    Members,
    blocks,
    kernels_in,
    slot_accesses,
    walk,
)

# The bytes at which an average kernel outlasts a graph node's launch several times.
PERSISTENT_BYTES = 1 << 23
BYTES_PER_WORK = 8  # that a multiprocessor could move in the time of one unit of `Kernel.work`
SPARE_REGISTERS = 96

BATCH = 32  # iterations in one replayed graph
LONGEST_UNROLLED = 512  # launches of a short loop that is spelt out in the graph around it

_NAMES = {
    "conditional": "a conditional graph node",
    "graph": "captured graphs",
    "launches": "plain launches",
}


class Choice(NamedTuple):
    form: str
    why: str


def _bytes(each: Kernel | Call) -> float:
    """A kernel that computes much from little data counts as what it could move in that time."""
    return max(traffic.pass_bytes(each), each.work * BYTES_PER_WORK)


def mean_bytes(block: Block) -> float:
    passes = list(traffic.weighted_passes(block))
    return sum(_bytes(k) * runs for k, runs in passes) / max(sum(runs for _, runs in passes), 1)


def is_crowded(block: Block) -> bool:
    """Whether one kernel's pointers and scalars would take the registers that its loops need."""
    arrays = sum(bool(each.shape) for each in set.union(*slot_accesses(block)))
    return 2 * arrays + len(lasting_scalars(block)) > SPARE_REGISTERS


def is_message(step: object) -> bool:
    return isinstance(step, Call) and step.what.routine.is_bare_message


def messages(steps: Sequence[Step]) -> list[Call]:
    return [step for step in all_steps(steps) if isinstance(step, Call) and is_message(step)]


@dataclass(frozen=True)
class Forms:
    forced: str | None
    lacking: frozenset[str]  # "cooperative", and the forms that the device lacks or gets wrong
    stress: bool = False

    def has(self, form: str) -> bool:
        """A form that is forced rules out those before it."""
        is_allowed = LOOP_FORMS.index(form) >= LOOP_FORMS.index(self.forced or form)
        needs = {form, "graph"} if form == "conditional" else {form}
        return is_allowed and self.lacking.isdisjoint(needs)

    def team(self, block: Block) -> int | None:
        """The most blocks for these statements as one persistent kernel, if they are to be one."""
        statements, loops = list(walk(block)), list(traffic.outer_loops(block))
        if not loops or not self.has("persistent") or any(isinstance(x, Call) for x in statements):
            return None
        moved, has_grid = mean_bytes(block), "cooperative" not in self.lacking
        is_tiny = moved <= ONE_BLOCK_BYTES and not (self.stress and has_grid)
        most = max((each.chunks for each in kernels_in(block)), default=1)
        size = most if has_grid and not is_tiny else 1
        if self.forced:
            return size
        if len(block) > 1:  # each loop must suit this team, and so must what lies between them
            inside = set(kernels_in(loops))
            room = 16 * (ONE_BLOCK_BYTES if is_tiny else PERSISTENT_BYTES)
            if any(_bytes(each) > room for each in kernels_in(block) if each not in inside):
                return None
            teams = [self.team((loop,)) for loop in loops]
            costliest = max(loops, key=lambda loop: traffic.total_work((loop,)))
            if not all(teams) or (teams[loops.index(costliest)] == 1 < size and not self.stress):
                return None
        has_members = any(isinstance(each, Members) for each in statements)
        # A grid's barrier costs as much as a graph's launch, so it is not worth any occupancy.
        if is_crowded(block) and not has_members and (size > 1 or len(block) > 1):
            return None
        return (
            size if is_tiny or (has_grid and (has_members or moved <= PERSISTENT_BYTES)) else None
        )

    def unrolled_launches(self, step: Step) -> int | None:
        """How many it takes to queue it all, if that is known and needs nothing of Python."""
        if isinstance(step, Region):
            each, count = self._total(step.body), step.count
            is_short = each and count is not None and count * each <= LONGEST_UNROLLED
            return (
                (count or 0) * (each or 0) + 1
                if is_short and self.forced != "conditional"
                else None
            )
        is_python = isinstance(step, Call) and step.is_on_host
        return None if is_python or isinstance(step, Resident) else 1

    def _total(self, body: Sequence[Step]) -> int | None:
        counts = [self.unrolled_launches(step) for step in body]
        return None if None in counts else sum(filter(None, counts))

    def waits(self, body: Sequence[Step]) -> int:
        """The least number of times that the host must read the state to get through `body`."""
        return sum(
            not step.is_harmless if isinstance(step, Call) else not self.unrolled_launches(step)
            for step in body
        )

    def syncs(self, steps: Sequence[Step], iteration: Block) -> float:
        """The host's waits in one `iteration`: a loop's body, or else the whole program."""
        for step in all_steps(steps):
            if isinstance(step, Region) and iteration in blocks(step.statement):
                form, waits = self.choose(step).form, self.waits(step.body)
                if form == "launches" and waits:
                    return waits + 1
                return 0 if form == "conditional" or step.count is not None else 1 / BATCH
        return self.waits([step for step in steps if isinstance(step, Call)])

    def choose(self, region: Region) -> Choice:
        """For one outside any graph. Inside one, each is spelt out or a conditional node."""
        calls = (x for x in all_steps(region.body) if isinstance(x, Call) and x.is_on_host)
        if python := next((call for call in calls if not is_message(call)), None):
            return Choice("launches", f"Python must call {python.what.routine.name}")
        is_loop = isinstance(region.statement, Loop)
        is_straight = is_loop and self._total([x for x in region.body if not is_message(x)])
        if is_straight and region.count is not None and self.forced != "conditional":
            best = Choice("graph", "its length is known, and it is not for one kernel")
        elif not messages(region.body):
            best = Choice("conditional", "the device then decides when it ends")
        elif is_straight:
            best = Choice("graph", "NCCL can be captured, but not in a conditional node")
        else:
            return Choice("launches", "it has messages, and a loop or branch inside")
        if self.has(best.form):
            return best
        why = f"the device lacks the {best.form} form, or failed its test"
        return Choice("graph" if is_straight and self.has("graph") else "launches", why)

    def used(self, steps: Sequence[Step]) -> set[str]:
        every = list(all_steps(steps))
        found = {"graph" for step in every if isinstance(step, Region) and self.has("graph")}
        found |= {"conditional"} if self.has_conditions(steps) else set()
        return found | {"persistent" for step in every if isinstance(step, Resident)}

    def has_conditions(self, steps: Sequence[Step]) -> bool:
        """Whether kernels can set those of nodes, as any loop needs in the caller's capture."""
        return self.has("conditional") and any(isinstance(step, Region) for step in steps)

    def notes(self, steps: Sequence[Step], outer: str = "") -> Iterator[str]:
        """A sentence for each loop that has a form of its own."""
        for step in steps:
            if isinstance(step, Resident):
                team = "one block" if step.most_blocks == 1 else "a cooperative grid"
                how, why = f"one persistent kernel on {team}", "launches would outlast its kernels"
                first = step.block[0]
                loop = first if isinstance(first, Loop) and step.name != "lt_run" else None
            elif isinstance(step, Region):
                form, why = self.choose(step)
                if outer in ("graph", "conditional"):
                    form = "graph" if self.unrolled_launches(step) else "conditional"
                    why = "it is part of the graph around it"
                how = _NAMES[form]
                loop = step.statement if isinstance(step.statement, Loop) else None
            else:
                continue
            why = "LAZYTENSOR_CUDA_LOOP says so" if self.forced and self.forced in how else why
            if loop or isinstance(step, Resident):
                subject = f"The loop at {loop.origin.short}" if loop else "It"
                yield f"{subject} runs as {how}, because {why}."
            if isinstance(step, Region):
                yield from self.notes(step.body, form)
