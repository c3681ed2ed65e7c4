"""Runs the known-answer programs on back ends, and prints a line for each."""

import functools
import warnings
from collections.abc import Iterator

import numpy as np

import lazytensor as lt
from codegen.backends import registry
from codegen.errors import BackendUnavailableError
from codegen.options import LOOP_FORMS
from lazytensor._cli import known_answers, machine
from lazytensor._cli.known_answers import Case
from lazytensor._compile.jit import Jitted


def run(named: str | None) -> bool:
    """Whether all passed. A back end that cannot run fails only if it was named."""
    verdicts: list[bool] = []
    for backend in [named] if named else ["numpy", "cpu", "cuda"]:
        try:
            print(f"{backend}: {machine.describe_backend(backend)}")
        except BackendUnavailableError as error:
            print(f"{backend}: unavailable. {error}")
            if named:
                return False
        else:
            verdicts += _check_backend(backend)
    print(f"{sum(verdicts)} of {len(verdicts)} checks passed.")
    return all(verdicts)


def _check_backend(backend: str) -> Iterator[bool]:
    for case in known_answers.CASES:
        has_forms = case.has_loop and backend in registry.DEVICE_BACKENDS
        for form in LOOP_FORMS if has_forms else [""]:
            problem = _problem(case, backend, form)
            name = f"{case.name}, {form}" if form else case.name
            print(f"  {name:<40}{f'FAILED: {problem}' if problem else 'ok'}", flush=True)
            yield not problem


def _problem(case: Case, backend: str, form: str) -> str | None:
    arguments = case.arguments()
    compiled = Jitted(
        functools.partial(case.program, lt), backend, (), (), {"loop_form": form or None}
    )
    try:
        with warnings.catch_warnings(record=True) as caught:
            # The safety net would hide a broken feature behind a right answer.
            warnings.filterwarnings("always", message=".*small test")
            results = compiled(*arguments)
    except Exception as error:  # whatever it is, the other checks should still run
        return f"{type(error).__name__}: {error}"
    for warning in caught:
        if "small test" in str(warning.message):
            return str(warning.message)
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)

    answers = case.program(known_answers.EAGER, *arguments)
    for number, pair in enumerate(zip(results, answers, strict=True)):
        result, answer = map(np.asarray, pair)
        if (result.shape, result.dtype) != (answer.shape, answer.dtype):
            wanted = f"{answer.dtype}{list(answer.shape)}"
            return f"result {number} is {result.dtype}{list(result.shape)}, not {wanted}"
        distance = np.max(np.abs(result - answer))
        if not distance <= case.tolerance * np.max(np.abs(answer)):
            return f"result {number} differs from NumPy's by {distance:.3g}"
    return None
