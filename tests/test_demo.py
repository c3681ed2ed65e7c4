"""The demo solves its problems, and takes a user's picture or says why it cannot."""

import re

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")
for package in "matplotlib", "skimage", "sklearn":
    pytest.importorskip(package)

RAMP = np.linspace(0, 255, 35).astype(np.uint8).reshape(5, 7)


@pytest.fixture
def demo(import_example):
    return import_example("demo")


def test_demo_denoises_and_matches_scikit_learn(run_example, demo, tmp_path):
    printed = run_example("demo")
    before, after = map(float, re.search(r"PSNR: (\S+) dB .*, (\S+) dB", printed).groups())
    ours, theirs = map(float, re.findall(r"Objective: (\S+)", printed))
    steps = [int(count) for count in re.findall(r"for (\d+) iterations", printed)]
    assert after > before + 7
    assert ours == pytest.approx(theirs, rel=1e-8)
    assert len(steps) == 4
    assert max(steps) < demo.MAX_ITERATIONS
    assert all(float(gap) < 1e-3 for gap in re.findall(r"differ by at most (\S+)", printed))
    assert printed.count("Plan for") == printed.count("Speed-up") == 2
    assert np.asarray(Image.open(tmp_path / "denoised.png")).std() > 0


@pytest.mark.parametrize("shape", [(3, 9, 14), (1, 1, 1)])
def test_denoising_takes_any_shape(demo, shape, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "timed", lambda function, *arguments: (function(*arguments), 1))
    demo.show_denoising(np.full(shape, 0.5, np.float32), tmp_path / "out.png")
    assert float(re.search(r"differ by at most (\S+)", capsys.readouterr().out)[1]) < 1e-3
    assert (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (RAMP, [RAMP]),
        (RAMP.astype(np.uint16) * 257, [RAMP]),
        (np.dstack([RAMP, 255 - RAMP, RAMP // 2]), [RAMP, 255 - RAMP, RAMP // 2]),
        (np.dstack([0 * RAMP] * 3 + [RAMP]), [255 - RAMP] * 3),
    ],
    ids=["grey", "16-bit", "colour", "alpha"],
)
def test_pictures_load_as_channels_from_zero_to_one(demo, pixels, expected, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "in.png")
    loaded = demo.load_picture(tmp_path / "in.png")
    np.testing.assert_allclose(loaded, np.float32(expected) / 255, atol=1e-6, strict=True)


def test_a_large_picture_is_shrunk_with_a_note(demo, tmp_path, capsys):
    Image.new("L", (2001, 1000), 51).save(tmp_path / "in.png")
    loaded = demo.load_picture(tmp_path / "in.png")
    assert loaded.shape == (1, 500, 1001)
    np.testing.assert_allclose(loaded, 0.2, rtol=1e-6)
    assert "Shrinking in.png by 2" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["missing.png", "text.png", "cut.png", "."])
def test_a_bad_file_is_named_in_one_line(run_example, name, tmp_path):
    (tmp_path / "text.png").write_text("not a picture")
    Image.fromarray(RAMP).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:50])
    with pytest.raises(SystemExit, match=f"cannot read {re.escape(str(tmp_path / name))} as"):
        run_example("demo", tmp_path / name)
