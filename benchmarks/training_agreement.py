"""Checks a gradient, and 100 steps of each optimiser, against PyTorch, in float64."""

import numpy as np

import lazytensor as lt
from benchmarks.training_tasks import Task

TOLERANCE = 1e-8
# Ours, and PyTorch's class with its arguments.
OPTIMIZERS = {
    "SGD": (lt.optim.SGD(0.1), "SGD", {}),
    "momentum": (lt.optim.SGD(0.02, 0.9), "SGD", {"momentum": 0.9}),
    "Nesterov": (
        lt.optim.SGD(0.02, 0.9, nesterov=True),
        "SGD",
        {"momentum": 0.9, "nesterov": True},
    ),
    "AdaGrad": (lt.optim.AdaGrad(0.05), "Adagrad", {}),
    "RMSProp": (lt.optim.RMSProp(0.003), "RMSprop", {}),
    "Adam": (lt.optim.Adam(0.01), "Adam", {}),
    "AdamW": (lt.optim.AdamW(0.01, weight_decay=0.1), "AdamW", {"weight_decay": 0.1}),
}
DENSE = lt.nn.MLP([4, 8, 3])
CONVOLUTIONAL = lt.nn.Sequential(
    lt.nn.Conv(2, 4, (3, 3)), lt.nn.relu, lt.nn.MaxPool((2, 2)), lt.nn.flatten, lt.nn.Dense(24, 3)
)


def _task(model: lt.nn.Layer, shape: tuple[int, ...]) -> Task:
    """Twenty epochs of five batches, the last of them short."""
    rng = np.random.default_rng(0)
    data = rng.standard_normal((37, *shape)), rng.integers(0, 3, 37)

    def loss(params, x, labels):
        return lt.nn.cross_entropy(model(params, x), labels)

    return Task("", loss, model.init(0, "float64"), data, 8, 20)


def _leaves(params) -> list:
    return [x for layer in params for x in layer.values()]


def _difference(ours, theirs) -> float:
    pairs = zip(_leaves(ours), (x.detach().numpy() for x in theirs), strict=True)
    return float(np.max([np.max(abs(a - b)) / np.max(abs(b)) for a, b in pairs]))


def of_gradient(backend: str) -> float:
    import torch
    from torch.nn import functional

    task = _task(CONVOLUTIONAL, (6, 5, 2))
    x, labels = map(torch.tensor, task.data)
    leaves = w1, b1, w2, b2 = [torch.tensor(p, requires_grad=True) for p in _leaves(task.params)]
    maps = functional.conv2d(x.permute(0, 3, 1, 2), w1.permute(3, 2, 0, 1), b1, padding="same")
    features = functional.max_pool2d(maps.relu(), 2).permute(0, 2, 3, 1).flatten(1)
    theirs = torch.autograd.grad(functional.cross_entropy(features @ w2 + b2, labels), leaves)
    ours = lt.jit(lt.grad(task.loss), backend=backend)(task.params, *task.data)
    return _difference(ours, theirs)


def of_steps(name: str, backend: str) -> float:
    import torch

    task, (ours, kind, options) = _task(DENSE, (4,)), OPTIMIZERS[name]
    x, labels = map(torch.tensor, task.data)
    leaves = w1, b1, w2, b2 = [torch.tensor(p, requires_grad=True) for p in _leaves(task.params)]
    theirs = getattr(torch.optim, kind)(leaves, lr=ours.rate, **options)
    for order in torch.tensor(task.orders()):
        for rows in order.split(task.batch_size):
            theirs.zero_grad()
            logits = torch.tanh(x[rows] @ w1 + b1) @ w2 + b2
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            theirs.step()
    settings = {"epochs": task.epochs, "batch_size": task.batch_size, "backend": backend}
    result = lt.optim.fit(task.loss, task.params, task.data, ours, **settings)
    return _difference(result.params, leaves)
