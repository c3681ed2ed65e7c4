"""Fills in the parts of the site that come from the code: the reference and the examples.

In a page, a line `<!-- api MODULE -->` stands for the entries of that module's own public names,
and `<!-- names MODULE -->` for the list of those that it shares with NumPy.
"""

import importlib
import re
from pathlib import Path

import numpy as np
from mkdocs.structure.files import File

import lazytensor as lt

EXAMPLES = Path(__file__).parent.parent / "examples"
NUMPYS = {"lazytensor": np, "lazytensor.fft": np.fft, "lazytensor.linalg": np.linalg}
# Their constructors are private.
RETURNED = {"DistributedArray", "FitResult", "LinearOperator", "Result", "Solution", "Tensor"}


def _public_names(module: str, *, in_numpy: bool) -> list[str]:
    names = [name for name in importlib.import_module(module).__all__ if not name.startswith("_")]
    chosen = (name for name in names if hasattr(NUMPYS.get(module), name) == in_numpy)
    return sorted(chosen, key=str.lower)


def _entry(module: str, name: str) -> str:
    value = getattr(importlib.import_module(module), name)
    if module != "lazytensor" and value is getattr(lt, name, None):
        return f"## `{name}`\n\nThe same as `lt.{name}`.\n"
    return f"::: {module}.{name}\n    options: {{merge_init_into_class: {name not in RETURNED}}}\n"


def _entries(match: re.Match[str]) -> str:
    return "\n".join(_entry(match[1], name) for name in _public_names(match[1], in_numpy=False))


def _list(match: re.Match[str]) -> str:
    return ", ".join(f"`{name}`" for name in _public_names(match[1], in_numpy=True))


def on_files(files, config):
    for script in sorted(EXAMPLES.glob("*.py")):
        source = script.read_text(encoding="utf-8")
        page = f"# {script.name}\n\n````python\n{source}````\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=page))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
    markdown = re.sub(r"^<!-- api (\S+) -->$", _entries, markdown, flags=re.M)
    return re.sub(r"^<!-- names (\S+) -->$", _list, markdown, flags=re.M)
