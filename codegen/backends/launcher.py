"""What an MPI launcher has told this process about the others on its host."""

import os
import re
from typing import NamedTuple

# Those of MPICH and Intel MPI, Open MPI, MVAPICH and Cray's PALS.
_VARIABLES = (
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
)


class LocalRanks(NamedTuple):
    own: int
    number: int


def local_ranks() -> LocalRanks:
    found = [(os.environ.get(own, ""), os.environ.get(number, "")) for own, number in _VARIABLES]
    found.append((os.environ.get("SLURM_LOCALID", ""), _slurm_tasks()))
    for own, number in found:
        if own.isdecimal() and number.isdecimal() and int(own) < int(number):
            return LocalRanks(int(own), int(number))
    return LocalRanks(0, 1)


def _slurm_tasks() -> str:
    """Slurm lists them for every node, with runs shortened: "4(x2),3"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [number for number, repeats in runs for _ in range(int(repeats or 1))]
    node = os.environ.get("SLURM_NODEID", "")
    return str(tasks[int(node)]) if node.isdecimal() and int(node) < len(tasks) else ""
