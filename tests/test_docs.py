"""The code in the manual runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    pytest.param(
        page, id=page.name, marks=[] if page.stem in ("README", "guide") else pytest.mark.full
    )
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in page.read_text(encoding="utf-8") and page.stem != "gpu"  # which needs one
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    assert examples
    exec(compile("\n".join(examples), page.name, "exec"), {"__name__": "__main__"})
