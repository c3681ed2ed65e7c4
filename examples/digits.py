"""Trains a dense and a convolutional network on scikit-learn's 8 x 8 handwritten digits.

python examples/digits.py [--epochs 40] [--out folder]
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import lazytensor as lt
from lazytensor import nn

BATCH_SIZE = 32
SHOWN = 12  # mistakes
MODELS = {
    "dense": nn.Sequential(nn.flatten, nn.Dense(64, 64), nn.relu, nn.Dense(64, 10)),
    "convolutional": nn.Sequential(
        nn.Conv(1, 16, (3, 3)), nn.relu, nn.MaxPool((2, 2)), nn.flatten, nn.Dense(256, 10)
    ),
}


def load():
    """Images (sample, height, width, channel) and labels, to train on and to hold out."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    x, x_held, y, y_held = train_test_split(images, digits.target, test_size=0.25, random_state=0)
    return (x, y), (x_held, y_held)


def train(model, training, held_out, epochs):
    def loss(params, images, labels):
        return nn.cross_entropy(model(params, images), labels)

    def accuracy(params):
        return np.mean(model(params, held_out[0]).argmax(axis=1) == held_out[1])

    steps = epochs * math.ceil(len(training[0]) / BATCH_SIZE)
    optimizer = lt.optim.AdamW(lt.optim.CosineDecay(0.02, steps), weight_decay=0.05)
    return lt.optim.fit(
        loss,
        model.init(0),
        training,
        optimizer,
        epochs=epochs,
        batch_size=BATCH_SIZE,
        metrics={"accuracy": accuracy},
    )


def draw(results, held_out, path):
    figure = Figure(figsize=(10, 4 + 1.2 * len(results)), layout="constrained")
    curves, *strips = figure.subfigures(1 + len(results), height_ratios=[3] + [1] * len(results))
    losses, accuracies = curves.subplots(1, 2)
    losses.set(title="Training loss", xlabel="epoch", yscale="log")
    accuracies.set(title="Held-out accuracy", xlabel="epoch", ylabel="%")
    images, labels = held_out
    for strip, (name, result) in zip(strips, results.items(), strict=True):
        epochs = result.history["measured_at"]
        losses.plot(epochs, result.history["loss"], label=name)
        accuracies.plot(epochs, 100 * result.history["accuracy"])
        guesses = MODELS[name](result.params, images).argmax(axis=1)
        wrong = np.flatnonzero(guesses != labels)
        strip.suptitle(f"The {name} network misreads {len(wrong)} of {len(labels)}")
        panels = strip.subplots(1, SHOWN)
        for panel in panels:
            panel.set_axis_off()
        for panel, k in zip(panels, wrong, strict=False):
            panel.imshow(images[k, ..., 0], cmap="gray_r")
            panel.set_title(f"{labels[k]} as {guesses[k]}", fontsize="small")
    losses.legend()
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=40, help="default: 40")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    options.out.mkdir(parents=True, exist_ok=True)

    training, held_out = load()
    results = {}
    for name, model in MODELS.items():
        began = time.perf_counter()
        result = results[name] = train(model, training, held_out, options.epochs)
        seconds, accuracy = time.perf_counter() - began, result.history["accuracy"][-1]
        print(f"{name}: {accuracy:.1%} of held-out digits, in {seconds:.1f} s with compiling")
    draw(results, held_out, options.out / "digits.png")
    print(f"Curves and mistakes: {options.out / 'digits.png'}")


if __name__ == "__main__":
    main()
