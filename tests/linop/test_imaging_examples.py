"""The imaging examples and benchmarks, run small."""

import re

import numpy as np
import pytest

from tests.linop.catalogue import centered_fft, direct_sum

Image = pytest.importorskip("PIL.Image")
for package in "matplotlib", "skimage":
    pytest.importorskip(package)

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.mark.full
def test_compressed_sensing_beats_the_adjoint(run_example, tmp_path):
    printed = run_example("mri", "--size", 36)
    scores = re.findall(r"PSNR: (\S+) dB .*, (\S+) dB", printed)
    assert len(scores) == printed.count("converged") == 2
    assert all(float(after) > float(before) + 1 for before, after in scores)
    for scan in "cartesian", "radial":
        assert np.asarray(Image.open(tmp_path / f"mri_{scan}.png")).std() > 0


@pytest.mark.full
def test_measured_k_space_may_have_any_size_and_scale(run_example, tmp_path):
    coils = np.pad(np.ones((2, 11, 12)), ((0, 0), (6, 6), (7, 7))) * [[[1e-6]], [[2e-6j]]]
    np.save(tmp_path / "scan.npy", centered_fft(coils, (1, 2)))
    assert "converged" in run_example("mri", "--kspace", tmp_path / "scan.npy")
    assert np.asarray(Image.open(tmp_path / "mri_measured.png")).std() > 0


@pytest.mark.full
def test_measured_k_space_may_be_off_the_grid(run_example, tmp_path):
    points = np.random.default_rng(0).uniform(-np.pi, np.pi, (30, 40, 2))
    coils = np.pad(np.ones((2, 10, 10)), ((0, 0), (5, 5), (5, 5))) * [[[1]], [[2j]]]
    samples = direct_sum(points.reshape(-1, 2), coils).reshape(2, 30, 40)
    scan, where = tmp_path / "scan.npy", tmp_path / "points.npy"
    np.save(where, points)
    np.save(scan, samples)
    assert "converged" in run_example("mri", "--kspace", scan, "--points", where, "--size", 20)
    np.save(scan, np.moveaxis(samples, 0, -1))
    with pytest.raises(SystemExit, match="coils must come first"):
        run_example("mri", "--kspace", scan)


def deconvolution_scores(printed):
    """PSNR and the share of the light: as observed, with starlets, and reweighted."""
    return np.array(re.findall(r": (\S+) dB, and (\S+)%", printed), float)


def test_deconvolution_sharpens(run_example, tmp_path):
    observed, sparse, reweighted = deconvolution_scores(run_example("deconvolution", "--size", 32))
    assert min(sparse[0], reweighted[0]) > observed[0] + 2
    assert np.asarray(Image.open(tmp_path / "deconvolution.png")).std() > 0


@pytest.mark.full
def test_reweighting_restores_light_to_point_sources(run_example, tmp_path):
    stars = np.zeros((32, 32), np.uint8)
    stars[6::10, 5::7] = 250
    Image.fromarray(stars).save(path := tmp_path / "stars.png")
    observed, sparse, reweighted = deconvolution_scores(run_example("deconvolution", path))
    assert np.all((observed < sparse) & (sparse < reweighted))


def test_unusable_files_are_refused(run_example, tmp_path):
    np.save(real := tmp_path / "real.npy", np.ones((2, 32, 32)))
    Image.new("L", (20, 20)).save(blank := tmp_path / "blank.png")
    for message, arguments in {
        "must be complex": ("mri", "--kspace", real),
        "magic string": ("mri", "--kspace", blank),
        "cannot read": ("mri", real),
        "needs sides of 16": ("mri", "--size", 4),
        "nothing brighter": ("deconvolution", blank),
    }.items():
        with pytest.raises(SystemExit, match=message):
            run_example(*arguments)


@pytest.mark.full
def test_the_contenders_of_the_benchmarks_agree():
    from benchmarks.inverse import mri
    from benchmarks.mri import comparisons
    from benchmarks.topics import Setting

    solve = mri.wavelet_mri("numpy", rounds=1, side=64, iterations=8)
    for comparison in solve, *comparisons(Setting("numpy", is_full=False, rounds=1)):
        assert not comparison.failed, comparison.notes
        assert "lazytensor" in comparison.times


@pytest.mark.parametrize("beam", [[], pytest.param(["--fan"], marks=pytest.mark.full)])
def test_the_example_beats_filtered_back_projection(beam, run_example, tmp_path, uncompiled):
    pytest.importorskip("matplotlib")
    printed = run_example("tomography", "--size", 24, "--views", 9, *beam)
    filtered, regularised = map(float, re.findall(r"(\S+) dB", printed))
    assert "converged" in printed and regularised > filtered + 2
    assert (tmp_path / "tomography.png").stat().st_size > 0
