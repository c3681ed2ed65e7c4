"""Reads the machine code that NVRTC makes of CUDA source. Without the tools, the test skips."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from codegen.backends.cuda import nvrtc
from codegen.errors import BackendUnavailableError


class MachineCode(NamedTuple):
    instructions: list[str]  # the operations alone, such as LDG.E.128
    resources: dict[str, int]  # REG, STACK, SHARED and LOCAL

    def count(self, pattern):
        return sum(bool(re.match(pattern, each)) for each in self.instructions)


def cuobjdump(*arguments):
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []
    found = [tool for root in roots for tool in Path(root).glob("*/bin/cuobjdump")]
    tool = found[0] if found else shutil.which("cuobjdump")
    if not tool or not Path(tool).with_name("nvdisasm").exists():
        pytest.skip("cuobjdump and nvdisasm are not installed")
    environment = {"PATH": str(Path(tool).parent)}
    command = [tool, *arguments]
    return subprocess.check_output(command, env=environment, stderr=subprocess.PIPE, text=True)


def machine_code(source, architecture):
    """Each kernel's, by name."""
    try:
        cubin = nvrtc.compile_cubin(source, architecture, fastmath=False, counted=False)
    except BackendUnavailableError as error:
        pytest.skip(str(error))
    text = cuobjdump("-res-usage", "-sass", cubin)
    usage = dict(re.findall(r"Function (\w+):\n(.*)", text))
    kernels = {}
    for listing in text.split("Function : ")[1:]:
        name = listing.split()[0]
        instructions = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]*)", listing)
        resources = {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", usage[name])}
        kernels[name] = MachineCode(instructions, resources)
    assert len(kernels) == source.count("__global__")
    return kernels
