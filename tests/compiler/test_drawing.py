"""The picture of a plan, read back as XML."""

import itertools
import linecache
from xml.etree import ElementTree

import numpy as np
import pytest

import lazytensor as lt

SVG = "{http://www.w3.org/2000/svg}"


def boxes(drawing):
    """The kind, the text and the rectangle of each box, apart from the legend's."""
    picture = ElementTree.fromstring(drawing._repr_svg_()).find(f"{SVG}g[@transform]")
    found = []
    for group in picture.iter(f"{SVG}g"):
        if kind := group.get("data-kind"):
            outline = [
                float(group.find(f"{SVG}rect").get(k)) for k in ("x", "y", "width", "height")
            ]
            found.append((kind, "\n".join(x.text for x in group.iter(f"{SVG}text")), outline))
    return found


def assert_apart(drawing):
    for (x, y, w, h), (u, v, p, q) in itertools.combinations([b[2] for b in boxes(drawing)], 2):
        assert x + w <= u or u + p <= x or y + h <= v or v + q <= y


def layers(x, weights):
    def step(_, x):
        return lt.tanh(x @ weights)

    return lt.fori_loop(0, 5, step, x)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_kernels_library_calls_and_arrays_are_told_apart(target):
    drawing = lt.jit(layers, backend=target).explain(np.ones((900, 800)), np.eye(800)).draw()
    found = boxes(drawing)
    (product,) = [box for box in found if box[0] == "library call"]
    (kernel,) = [box for box in found if box[0] == "kernel" and ": tanh" in box[1]]
    assert "return lt.tanh(x @ weights)" in kernel[1] and "in the loop" in kernel[1]
    assert product[2][1] < kernel[2][1]
    arguments = [text for kind, text, _ in found if kind == "argument"]
    assert arguments == ["a0 float64[900, 800]", "a1 float64[800, 800]"]
    assert [kind for kind, *_ in found].count("result") == 1
    assert_apart(drawing)


def test_every_back_end_has_a_drawing_even_of_nothing(backend):
    assert boxes(lt.jit(layers, backend=backend).explain(np.ones((3, 2)), np.eye(2)).draw())
    assert not boxes(lt.jit(lambda: (), backend=backend).explain().draw())


def test_source_lines_are_escaped(monkeypatch):
    file, line = "<b>&.py", "lambda x: x + 1  # </text><script>\x1b'\""
    monkeypatch.setitem(linecache.cache, file, (0, None, [line], file))
    function = eval(compile(line, file, "eval"))
    drawing = lt.jit(function, backend="cpu").explain(np.ones(9)).draw()
    assert "<script" not in drawing.svg
    assert any("<b>&.py:1" in text and "</text><script>" in text for _, text, _ in boxes(drawing))


@pytest.mark.parametrize("is_chain", [True, False])
def test_three_hundred_kernels_make_a_column_that_fits_a_screen(is_chain):
    def function(x):
        results = [x]
        for k in range(2, 302):
            results.append(results[-is_chain] * (x if is_chain else k))
        return results

    drawing = lt.jit(function, backend="numpy").explain(np.ones(9)).draw()
    assert [kind for kind, *_ in boxes(drawing)].count("kernel") == 300
    assert int(ElementTree.fromstring(drawing.svg).get("width")) < 1920
    assert_apart(drawing)


def test_a_drawing_is_saved_as_svg_only(tmp_path):
    drawing = lt.jit(lambda x: x + 1, backend="cpu").explain(np.ones(9)).draw()
    drawing.save(tmp_path / "plan.svg")
    assert (tmp_path / "plan.svg").read_text(encoding="utf-8") == drawing.svg
    with pytest.raises(ValueError, match=r"\.svg"):
        drawing.save(tmp_path / "plan.png")
    assert not (tmp_path / "plan.png").exists()
