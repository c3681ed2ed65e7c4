"""Adam on one task in lazytensor, JAX and PyTorch. A run gives the mean loss of each epoch.

The data is already on the device. The peers are handed the order of the rows, while `fit` pays for
its shuffles.
"""

import functools
import os

import numpy as np

import lazytensor as lt
from benchmarks.harness import Forms, Runner, Unavailable
from benchmarks.training_tasks import MAX_STEPS, RATE, TIMES, TOLERANCES, Library, Task
from codegen.backends.registry import DEVICE_BACKENDS


def _trajectory(rhs, y0, params):
    options = {"method": "tsit5", "t_eval": TIMES, "max_steps": MAX_STEPS, **TOLERANCES}
    return lt.ode.solve(rhs, (0.0, TIMES[-1]), y0, params, **options).ys


LAZYTENSOR = Library(lt.tanh, lt.nn.relu, lt.nn.cross_entropy, _trajectory)


def fit_arguments(task: Task, backend: str) -> dict:
    given = task.params, task.data
    params, data = lt.to_device(given, backend) if backend in DEVICE_BACKENDS else given
    return {
        "loss": functools.partial(task.loss, LAZYTENSOR),
        "params": params,
        "data": data,
        "optimizer": lt.optim.Adam(RATE),
        "epochs": task.epochs,
        "batch_size": task.batch_size,
        "backend": backend,
    }


def lazytensor(task: Task, backend: str) -> Forms:
    arguments = fit_arguments(task, backend)
    return {"fit": lambda: Runner(lambda: lt.optim.fit(**arguments).history["loss"], np.asarray)}


def _jax_runner(task: Task, backend: str, trajectory=None, unroll: int = 1) -> Runner:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared
    import jax
    import jax.numpy as jnp

    platform = "gpu" if backend == "cuda" else "cpu"
    try:
        device = jax.devices(platform)[0]
    except RuntimeError as error:
        raise Unavailable(f"this JAX has no {platform} device") from error
    jax.config.update("jax_enable_x64", task.data[0].dtype == np.float64)
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, like the others

    def cross_entropy(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    loss = functools.partial(task.loss, Library(jnp.tanh, jax.nn.relu, cross_entropy, trajectory))

    def step(carry, batch):
        params, mean, square, count = carry
        value, grads = jax.value_and_grad(loss)(params, *batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, grads)
        root = jnp.sqrt(1 - 0.999**count)
        rate = RATE * root / (1 - 0.9**count)
        params = jax.tree.map(
            lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8 * root), params, mean, square
        )
        return (params, mean, square, count + 1), value * len(batch[0]) / task.rows

    @jax.jit
    def train(params, data, orders):
        def on_rows(carry, rows):
            return step(carry, [column[rows] for column in data])

        def epoch(carry, order):
            if order is None:
                return step(carry, data)
            whole = task.rows - task.rows % task.batch_size
            batches = order[:whole].reshape(-1, task.batch_size)
            carry, shares = jax.lax.scan(on_rows, carry, batches, unroll=unroll)
            carry, rest = on_rows(carry, order[whole:]) if whole < task.rows else (carry, 0)
            return carry, shares.sum() + rest

        zeros = jax.tree.map(jnp.zeros_like, params)
        return jax.lax.scan(epoch, (params, zeros, zeros, 1.0), orders, task.epochs)

    orders = task.orders() if task.batch_size < task.rows else None
    arguments = jax.device_put((task.params, task.data, orders), device)
    return Runner(lambda: jax.block_until_ready(train(*arguments))[1], np.asarray)


def jax(task: Task, backend: str) -> Forms:
    unrolls = {"scan": 1} | ({"scan, unrolled twice": 2} if task.batch_size < task.rows else {})
    return {
        form: functools.partial(_jax_runner, task, backend, unroll=unroll)
        for form, unroll in unrolls.items()
    }


def diffrax(task: Task, backend: str) -> Forms:
    def trajectory(checkpoints, rhs, y0, params):
        import diffrax

        return diffrax.diffeqsolve(
            diffrax.ODETerm(rhs),
            diffrax.Tsit5(),
            0.0,
            TIMES[-1],
            None,
            y0,
            params,
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(**TOLERANCES),
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints),
            max_steps=MAX_STEPS,
            throw=False,
        ).ys

    return {
        form: functools.partial(_jax_runner, task, backend, functools.partial(trajectory, count))
        for form, count in {"default checkpoints": None, "every step kept": MAX_STEPS}.items()
    }


def _torch_runner(task: Task, backend: str, fused: bool) -> Runner:
    import torch

    device = "cuda" if backend == "cuda" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("this PyTorch has no CUDA device")
    library = Library(torch.tanh, torch.relu, torch.nn.functional.cross_entropy)
    data = [torch.tensor(column, device=device) for column in task.data]
    orders = torch.tensor(task.orders(), device=device) if task.batch_size < task.rows else None

    def batches(epoch):
        if orders is None:
            return [data]
        return ([column[rows] for column in data] for rows in orders[epoch].split(task.batch_size))

    def run():
        params = [
            {name: torch.tensor(x, device=device, requires_grad=True) for name, x in layer.items()}
            for layer in task.params
        ]
        leaves = [x for layer in params for x in layer.values()]
        optimizer, history = torch.optim.Adam(leaves, RATE, fused=fused or None), []
        for epoch in range(task.epochs):
            total = torch.zeros((), device=device)
            for batch in batches(epoch):
                optimizer.zero_grad()
                value = task.loss(library, params, *batch)
                value.backward()
                optimizer.step()
                total.add_(value.detach(), alpha=len(batch[0]) / task.rows)
            history.append(total)
        return torch.stack(history).cpu()

    return Runner(run, lambda history: history.numpy())


def pytorch(task: Task, backend: str) -> Forms:
    forms = {"eager": False, "eager, fused Adam": True}
    return {form: functools.partial(_torch_runner, task, backend, f) for form, f in forms.items()}
