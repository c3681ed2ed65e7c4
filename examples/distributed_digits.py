"""Trains on handwritten digits, with the ranks averaging at every step and at every eighth.

mpiexec -n 2 python examples/distributed_digits.py
"""

import numpy as np
from digits import MODELS, load
from mpi4py import MPI

import lazytensor as lt

EPOCHS, STEPS = 40, 40  # of an epoch


def main():
    comm, model = MPI.COMM_WORLD, MODELS["dense"]
    training, (images, labels) = load()
    own = [column[comm.rank :: comm.size] for column in training]

    def loss(params, images, labels):
        return lt.nn.cross_entropy(model(params, images), labels)

    for period in 1, 8:
        result = lt.optim.fit(
            loss,
            model.init(0),
            own,
            lt.optim.AdamW(lt.optim.CosineDecay(0.02, EPOCHS * STEPS), weight_decay=0.05),
            epochs=EPOCHS,
            batch_size=-(-len(own[0]) // STEPS),
            comm=comm,
            average_every=period,
        )
        if comm.rank == 0:
            accuracy = np.mean(model(result.params, images).argmax(axis=1) == labels)
            averages = result.state.carry.optimizer.steps // period
            print(f"average_every={period}: {accuracy:.1%} of held-out digits, {averages} averages")


if __name__ == "__main__":
    main()
