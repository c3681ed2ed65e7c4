"""Names and paths stay text, wherever they are shown."""

from xml.etree import ElementTree

import numpy as np

import lazytensor as lt
from tests.helpers import assert_same

TEXT = "MARK\"'''*/\n#error \\\n</text><script>&{x}%s\x1b"


def test_names_and_paths_reach_neither_source_nor_markup(backend):
    names = {"lt": lt, "TEXT": TEXT}
    program = """
x = lt.tensor(TEXT, (3,))
def step(_, y):
    return {TEXT: y[TEXT] + x[lt.argmax(x)] + lt.sort(x)}
step.__name__ = step.__qualname__ = TEXT
y = lt.fori_loop(0, 2, step, {TEXT: x})[TEXT]
"""
    exec(compile(program, f"folder/{TEXT.replace('/', '')}.py", "exec"), names)
    f = lt.function([names["x"]], names["y"], backend=backend)
    assert_same(f(**{TEXT: np.array([3.0, 1, 2])}), np.array([11.0, 11, 14]))
    plan = f.explain()
    assert "MARK" not in plan.source
    drawing = ElementTree.fromstring(plan.draw()._repr_svg_())
    assert "MARK" in "".join(drawing.itertext())
    assert not [each for each in drawing.iter() if "script" in each.tag]
    assert "\x1b" not in str(plan) + repr(names["x"])
