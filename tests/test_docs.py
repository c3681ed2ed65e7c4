"""The code in the manual runs, and the manual leaves nothing out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lazytensor as lt
from tests.conftest import BACKENDS
from tests.dist.launch import on_ranks

ROOT = Path(__file__).parent.parent
TEXTS = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
}
SAMPLE = "README.md", "docs/guide.md"  # `make docs` runs the others
PAGES = [
    pytest.param(page, marks=[] if page in SAMPLE else pytest.mark.full)
    for page, text in TEXTS.items()
    if "```python" in text
]


def python_of(text):
    """Its Python blocks as one script, in which each line has the number that it has in `text`."""
    pieces = re.split(r"(?<=```python)(\n.*?)(?=```)", text, flags=re.S)
    return "".join(piece if k % 2 else "\n" * piece.count("\n") for k, piece in enumerate(pieces))


def strictly(source):
    """What a page decorates must compile whole. To show a break, it calls `lt.compile(f)`."""
    return re.sub(r"@lt\.compile$", "@lt.compile(strict=True)", source, flags=re.M)


@pytest.mark.parametrize("page", PAGES)
def test_the_blocks_of_a_page_run_in_order_without_a_warning(page, tmp_path):
    script, source = tmp_path / f"{Path(page).stem}_page.py", python_of(TEXTS[page])
    assert "lazytensor" in source
    script.write_text(strictly(source), encoding="utf-8")  # a file, so that it can be interpreted
    settings = {"PYTHONPATH": str(ROOT), "PYTHONWARNINGS": "error::RuntimeWarning"}
    if page == "docs/gpu.md":
        settings["LAZYTENSOR_BACKEND"] = "cuda" if "cuda" in BACKENDS else "cuda-sim"
    if page == "docs/distributed.md":
        on_ranks(2, script, env=settings)
        return
    command, environment = [sys.executable, script], os.environ | settings
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reference_covers_every_module():
    covered = re.findall(r"<!-- (?:api|names) (\S+) -->", "".join(TEXTS.values()))
    modules = (f"lazytensor.{name}" for name in set(dir(lt)) - set(lt.__all__))
    assert set(covered) == {"lazytensor", *modules}


def test_the_readme_links_to_every_guide():
    linked = set(re.findall(r"\]\((docs/\w+\.md)", TEXTS["README.md"]))
    assert linked == {page for page in TEXTS if page.count("/") == 1}


def test_every_example_is_listed_and_has_a_test():
    patterns = "test_demo.py", "*/test_*examples.py", "dist/test_algorithms.py"
    files = (file for pattern in patterns for file in (ROOT / "tests").glob(pattern))
    tests = "".join(file.read_text(encoding="utf-8") for file in files)
    for script in (ROOT / "examples").glob("*.py"):
        if "__main__" in script.read_text(encoding="utf-8"):
            assert f"examples/{script.name}" in TEXTS["docs/examples.md"]
            name = script.stem.removeprefix("distributed_")
            assert f'"{name}"' in tests, f"no test runs {script.name}"
