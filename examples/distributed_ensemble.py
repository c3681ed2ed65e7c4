"""Sweeps the damping of a pendulum, with the members split among the ranks.

mpiexec -n 2 python examples/distributed_ensemble.py
"""

import numpy as np

import lazytensor as lt

MEMBERS = 10_000


def pendulum(t, y, damping):
    angle, speed = y
    return lt.stack([speed, -damping * speed - lt.sin(angle)])


def main():
    dampings = lt.dist.scatter(np.linspace(0.05, 1, MEMBERS))
    solution = lt.ode.ensemble(pendulum, (0, 20), [0.0, 3.0], dampings, over="p", method="tsit5")
    went_over = lt.jit(lambda y: lt.mean(y[:, 0] > np.pi))(solution.y_end)
    if lt.dist.rank() == 0:
        print(f"{float(went_over):.1%} of the pendulums went over the top.")


if __name__ == "__main__":
    main()
