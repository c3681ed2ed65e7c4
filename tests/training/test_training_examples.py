"""The examples learn what they say they do, and draw it."""

import re

import pytest

pytest.importorskip("sklearn")


@pytest.fixture
def run(example, monkeypatch):
    def on(name, backend, *arguments):
        monkeypatch.setenv("LAZYTENSOR_BACKEND", backend)
        return example(name, *arguments)

    return on


@pytest.mark.parametrize(
    "how", [["numpy", "--epochs=5"], pytest.param(["cpu"], marks=pytest.mark.full)], ids=" ".join
)
def test_both_networks_read_96_percent_of_held_out_digits(how, run):
    accuracies = re.findall(r"(\S+)% of held-out", run("digits", *how))
    assert len(accuracies) == 2
    assert min(map(float, accuracies)) >= 96


def error_of_term(printed):
    return float(re.search(r"within (\S+)%", printed)[1])


@pytest.mark.full
def test_a_few_epochs_learn_most_of_the_missing_term(run):
    assert error_of_term(run("missing_term", "numpy", "--epochs=20")) < 50


@pytest.mark.full
def test_the_differential_equation_recovers_the_missing_term(run):
    printed = run("missing_term", "cpu")
    coefficients = re.findall(r"dt = \S+ [xy] (\S+) x y ", printed)
    assert list(map(float, coefficients)) == pytest.approx([-0.9, 0.8], rel=0.02)
    assert error_of_term(printed) < 3
