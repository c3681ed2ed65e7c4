"""Chooses the kinds of step that a solve is built with, by its name for a method and its system."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor.ode import _chebyshev, _methods, _structure, _tableaus
from lazytensor.ode._linear import System
from lazytensor.ode._mass import Matrix, NormalForm
from lazytensor.ode._model import Model
from lazytensor.ode._sparsity import pattern_of
from lazytensor.ode._stiffness import Cost, explicit_cost
from lazytensor.ode._structure import Structure
from lazytensor.ode._switches import has_rate
from lazytensor.ode._trials import Field, Point, Trial

EXPLICIT = {"tsit5": _tableaus.TSIT5, "dopri5": _tableaus.DOPRI5}
IMPLICIT = "rosenbrock23", "rodas5p"
METHODS = "auto", *EXPLICIT, *IMPLICIT, "eserk5"

MOST_IN_A_SMALL_SYSTEM = 64  # states, for which a dense step costs only a few explicit ones
WORTH_STABILISING = 2000  # the cost of an implicit step

Stepper = Callable[[Field, Point, Tensor], Trial]


class Plan(NamedTuple):
    """The part of a choice that is no array. Those are a model's last operands."""

    names: tuple[str, ...]  # of the kinds of step, from the cheapest
    structure: Structure
    tables: nests.Structure
    table_count: int


def planned(
    name: str, model: Model, operands: Sequence[Tensor], form: NormalForm | None, is_fixed: bool
) -> tuple[Plan, list[Tensor]]:
    y = Tensor(model.rhs.params[1])
    n, has_mass = _reals(y), form is not None and form.mass is not None
    if has_mass and name not in ("auto", "rodas5p"):
        raise ValueError(f'"{name}" cannot take this mass matrix.\nUse "rodas5p" or "auto".')
    is_smooth = has_rate(model.rhs, [True, True])
    if name == "auto" and has_mass:
        name = "rodas5p"
    elif name == "auto" and (is_fixed or (n > _structure.MOST_DENSE and not is_smooth)):
        name = "tsit5"
    structure, layout = Structure("dense", 0), None
    if reads_pattern(name, n) and is_smooth:
        structure, layout = _structure.planned(_pattern(model, operands, form), n)
    names: tuple[str, ...] = (name,)
    if name == "auto":
        names = ("tsit5", *["eserk5"] * (structure.cost > WORTH_STABILISING), "rodas5p")
    matrices = [None if x is None else Matrix.of(x, y) for x in (form[1:] if form else [None] * 2)]
    tables: list[Any] = []
    nest = nests.flatten(
        (_chebyshev.table() if "eserk5" in names else None, layout, *matrices), tables
    )
    return Plan(names, structure, nest, len(tables)), list(map(lt.asarray, tables))


def reads_pattern(name: str, states: int) -> bool:
    return name in ("auto", *IMPLICIT) and states > MOST_IN_A_SMALL_SYSTEM


def _reals(y: Tensor) -> int:
    return y.size * (1 + (y.dtype.kind == "c"))


def _pattern(model: Model, operands: Sequence[Tensor], form: NormalForm | None) -> Any:
    """That of every matrix that is solved with."""
    from scipy.sparse import eye_array, kron

    if (pattern := pattern_of(model.rhs, [x._node for x in operands])) is None:
        return None
    if form and form.constraints is not None:
        pattern = pattern + (form.constraints != 0) @ pattern
    if form and form.mass is not None:
        pattern = pattern + (form.mass != 0)
    pattern = pattern + eye_array(pattern.shape[0], dtype=bool)
    if model.rhs.params[1].dtype.kind == "c":
        pattern = kron(np.ones((2, 2), bool), pattern, "csr")
    return pattern.tocsr()


@dataclass(frozen=True)
class Method:
    """With several kinds of step, each member shifts between them. Its *gear* says which."""

    names: tuple[str, ...]
    steppers: Sequence[Stepper]
    system: System

    @staticmethod
    def of(plan: Plan, operands: Sequence[Tensor], may_slide: bool) -> "Method":
        tables = operands[len(operands) - plan.table_count :]
        weights, layout, mass, constraints = nests.unflatten(plan.tables, iter(tables))
        if may_slide and mass:
            raise ValueError(
                "With this mass matrix, the right-hand side must not jump with the state.\n"
                "End the solve at the jump with a terminal Event, and start again from there."
            )
        structure = plan.structure
        if may_slide and layout:  # a slide couples states that the right-hand side does not
            structure, layout = _structure.unstructured(len(layout.colours)), None
        system = System(structure, layout, mass, constraints)
        steppers: dict[str, Stepper] = {
            **{name: functools.partial(_methods.runge_kutta, x) for name, x in EXPLICIT.items()},
            "eserk5": functools.partial(_chebyshev.eserk5, weights),
            "rosenbrock23": functools.partial(_methods.rosenbrock23, system),
            "rodas5p": functools.partial(_methods.rodas, _tableaus.RODAS5P, system),
        }
        return Method(plan.names, [steppers[name] for name in plan.names], system)

    @property
    def error_power(self) -> int:
        """A step's error estimate goes as h to this power."""
        return 3 if self.names == ("rosenbrock23",) else 5

    @property
    def starts_stiff(self) -> bool:
        return self.names[0] not in EXPLICIT

    @property
    def costs(self) -> list[Cost] | None:
        """Of each gear, unless they are too close to matter."""
        if not (implicit := self.system.structure.cost):
            return None
        stabilised: list[Cost] = [_chebyshev.cost] * ("eserk5" in self.names)
        return [explicit_cost, *stabilised, lambda stiffness: lt.full_like(stiffness, implicit)]

    def attempt(self, f: Field, start: Point, h: Tensor, gear: Tensor) -> Trial:
        def upwards_of(k: int) -> Trial:
            own = functools.partial(self.steppers[k], f, start, h)
            if k + 1 == len(self.steppers):
                return own()
            trial: Trial = lt.cond(gear > k, lambda: upwards_of(k + 1), own)
            return trial

        return upwards_of(0)
