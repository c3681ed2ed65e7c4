"""PyTensor, Theano's heir: a `scan` over the loop, or one step that updates shared variables."""

import functools

import numpy as np

from benchmarks.harness import Contender, Forms, Runner
from benchmarks.peers.host import refill
from benchmarks.peers.immutable import Namespace, without_assignment
from benchmarks.problems import Problem

# Compiling all four forms takes half a minute a workload, so by default only the one that won
# under --every-form runs. The C back end wins wherever matrix products dominate.
USUAL_FORM = "updates, Numba"
BEST_FORMS = {
    "lasso_small": "updates, C",
    "lasso_large": "updates, C",
    "cg_small": "scan, Numba",
    "logistic": "scan, C",
    "sinkhorn": "scan, Numba",
    "jacobi_3d": "scan, Numba",
    "nmf": "scan, C",
}


def contender(every_form: bool = False) -> Contender:
    return Contender("PyTensor", functools.partial(_forms, every_form), "pytensor")


def _forms(every_form: bool, problem: Problem) -> Forms:
    import pytensor
    import pytensor.tensor as pt

    xp = Namespace(pt, updated=lambda array, index, value: array[index].set(value))
    data = tuple(pytensor.shared(np.asarray(a), borrow=True, shape=a.shape) for a in problem.data)

    def step(*state):
        new = without_assignment(problem.step)(xp, state, data)
        # Dividing by a length gives float64, and slicing forgets static shapes.
        return [
            pt.specify_shape(after.astype(before.dtype), before.type.shape)
            for before, after in zip(state, new, strict=True)
        ]

    def scan(mode: str) -> Runner:
        state = [pt.tensor(dtype=a.dtype.name, shape=a.shape) for a in problem.state]
        history = pytensor.scan(
            step, outputs_info=state, n_steps=problem.iterations, return_updates=False
        )
        last = [each[-1] for each in (history if isinstance(history, list) else [history])]
        solve = pytensor.function(state, last, mode=mode, trust_input=True)
        start = [np.array(a) for a in problem.state]  # a scan in Numba may overwrite its inputs
        return Runner(lambda: solve(*start), reset=lambda: refill(start, problem))

    def updates(mode: str) -> Runner:
        state = [pytensor.shared(np.array(a), shape=a.shape) for a in problem.state]
        changes = list(zip(state, step(*state), strict=True))
        advance = pytensor.function([], [], updates=changes, mode=mode, trust_input=True)

        def run():
            for _ in range(problem.iterations):
                advance()
            return [variable.get_value(borrow=True) for variable in state]

        def reset():
            for variable, start in zip(state, problem.state, strict=True):
                variable.set_value(np.asarray(start))

        return Runner(run, reset=reset)

    def build(loop, mode: str) -> Runner:
        with pytensor.config.change_flags(floatX=problem.state[0].dtype.name):
            return loop(mode)

    forms = {
        f"{loop.__name__}, {name}": functools.partial(build, loop, mode)
        for loop in (scan, updates)
        for name, mode in (("Numba", "NUMBA"), ("C", "CVM"))
    }
    best = BEST_FORMS.get(problem.name, USUAL_FORM)
    return forms if every_form else {best: forms[best]}
