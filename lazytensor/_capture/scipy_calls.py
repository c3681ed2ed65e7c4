"""Hands a call of one of SciPy's functions to its counterpart in `lazytensor._scipy`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lazytensor._capture.run import Run, leaves_of, mapped
from lazytensor._capture.signals import Unsupported
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged

# They choose how SciPy works, and not what it gives. What may be overwritten is then unspecified.
_WITHOUT_EFFECT = "workers", "overwrite_", "driver", "use_umfpack", "permc_spec"


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, bool | int | float | str) and value == default)


def call(
    run: Run,
    theirs: Callable[..., Any],
    ours: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    name, signature = theirs.__name__, inspect.signature(theirs)
    (bound := signature.bind(*args, **kwargs)).apply_defaults()
    given = dict(bound.arguments)
    given |= given.pop("kwargs", {})
    if any(isinstance(x, Ragged) for x in leaves_of(given)):
        raise Unsupported(f"`{name}` of SciPy is given an array whose length is found at run time")
    wanted, chosen = inspect.signature(ours).parameters, {}
    for key, value in given.items():
        if key in wanted:
            chosen[key] = value if wanted[key].annotation == "Data" else run.static(value)
        elif not key.startswith(_WITHOUT_EFFECT):
            known = signature.parameters.get(key)
            if not (known and _is_default(value, known.default)):
                raise Unsupported(f"`{name}` of SciPy cannot be compiled with `{key}`")
    try:
        result = public(ours)(**chosen)
    except NotImplementedError as error:
        cause = str(error).partition("\n")[0]
        raise Unsupported(f"`{name}` of SciPy cannot be compiled where {cause}") from None

    def own(x: Any) -> Any:
        """SciPy's results are new arrays, apart from an `output` that it was given."""
        is_shared = isinstance(x, Tensor) and not x._scalar and x is not given.get("output")
        return x.copy() if is_shared else x

    return mapped(own, result)
