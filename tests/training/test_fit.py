"""`fit` shuffles, resumes, stops and refuses as it says. Most tests share one compiled loop."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor import optim
from tests.conftest import BACKENDS, sampled_on
from tests.helpers import assert_close, assert_names_line, assert_same
from tests.training import problem
from tests.training.problem import DATA, PARAMS, fit, flat, make_data, make_params, resume


@pytest.mark.one_in(2)
def test_new_data_rate_seed_and_epochs_trace_nothing(backend):
    first = fit(backend=backend, epochs=2)
    before = lt.cache_info()
    optimizer = optim.Adam(np.float32(0.5), beta1=0)
    second = fit(optimizer, first.params, make_data(1), epochs=3, seed=7, backend=backend)
    resume(second, epochs=1, backend=backend)
    assert lt.cache_info() == before
    assert (second.status, second.iterations) == ("max_iter", 3)
    assert_same(flat(PARAMS), flat(make_params()))


def test_resuming_from_a_save_gives_the_same_bits(backend, tmp_path):
    whole = fit(epochs=5, seed=3, backend=backend)
    optim.save(tmp_path / "run.npz", fit(epochs=2, seed=3, backend=backend))
    params, state = optim.load(tmp_path / "run.npz")
    before = lt.cache_info()
    rest = fit(params=params, state=state, epochs=3, backend=backend)
    assert lt.cache_info() == before
    assert_same(flat(rest.params), flat(whole.params))
    assert_same(rest.history["loss"], whole.history["loss"])
    assert rest.iterations == 5


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name.startswith("cuda")])
def test_data_on_a_device_keeps_the_run_there(backend, tmp_path):
    data = lt.to_device(DATA, backend)
    first = fit(data=data, epochs=1, backend=backend)
    optim.save(tmp_path / "run.npz", first)
    for earlier in first, optim.load(tmp_path / "run.npz"):
        params = resume(earlier, data=data, epochs=1, backend=backend).params
        assert type(params[0]["bias"]) is type(data[0])
        assert_same(flat(lt.to_host(params)), flat(fit(epochs=2, backend=backend).params))


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD, optim.SAGA])
def test_a_resumed_fit_starts_from_the_parameters_that_it_is_given(kind):
    first = fit(kind(0.01), epochs=2)
    pruned = [{name: x * (x > 0) for name, x in reversed(layer.items())} for layer in first.params]
    before = flat(pruned)

    def more(params, state):
        return fit(kind(1e-9), params, state=state, epochs=1).params

    for run in more, lt.jit(more, backend="numpy"):
        np.testing.assert_allclose(flat(run(pruned, first.state)), before, atol=1e-7)
    assert_same(flat(pruned), before)


def test_a_nan_in_the_data_leaves_the_first_parameters(backend):
    x = DATA[0].copy()
    x[5, 1] = np.nan
    with pytest.warns(lt.solvers.ConvergenceWarning, match="fit diverged"):
        result = fit(data=(x, DATA[1]), backend=backend)
    assert result.status == "diverged"
    assert_same(flat(result.params), flat(PARAMS))


def test_divergence_keeps_the_last_finite_parameters_and_can_be_resumed():
    def loss(p, x):
        return lt.mean(x * p) + 0 * lt.log(lt.stop_gradient(p))  # NaN from p < 0

    def run(rate, **options):
        return optim.fit(loss, 5.5, (np.ones(2),), optim.SGD(rate), batch_size=1, **options)

    with pytest.warns(lt.solvers.ConvergenceWarning, match="iteration 4"):
        result = run(1, epochs=10, backend="numpy")
    assert (result.status, result.params) == ("diverged", -0.5)
    assert_same(result.history["loss"], np.array([5, 3, 1, np.nan]))

    with pytest.warns(lt.solvers.ConvergenceWarning):
        failed = fit(optim.SGD(1e200))
    mended = resume(failed, optim.SGD(0.1))
    assert_same(flat(mended.params), flat(fit(optim.SGD(0.1)).params))


def overshooting(rate, start=1.0, epochs=30, optimizer=optim.SGD):
    def loss(p, x):
        return lt.mean((p - x) ** 2)

    return optim.fit(
        loss, start, (np.full(2, 0.1),), optimizer(rate), epochs=epochs, backend="numpy"
    )


def test_a_loss_that_runs_away_has_diverged_before_it_overflows(uncompiled):
    with pytest.warns(lt.solvers.ConvergenceWarning, match="its loss grew"):
        assert overshooting(1.5).status == "diverged"
    jitter = overshooting(0.01, start=0.1 + 1e-9, optimizer=optim.Adam)
    assert jitter.history["loss"][-1] > 1e6 * jitter.history["loss"][0]
    assert jitter.status == "max_iter"


@pytest.mark.parametrize("backend", sampled_on("numpy"))
@pytest.mark.parametrize("rate", [1.5, 1e200])
def test_divergence_in_a_program_raises_unless_its_status_is_read(rate, backend):
    def params(rate):
        return overshooting(rate).params

    def both(rate):
        return (result := overshooting(rate)).params, result.status

    rates = np.array([0.5, rate])
    for program, given in (params, rate), (lt.vmap(params), rates), (lt.grad(params), rate):
        with pytest.raises(RuntimeError, match="read its status"):
            lt.jit(program, backend=backend)(given)
    found, status = lt.jit(lt.vmap(both), backend=backend)(rates)
    assert found[0] == pytest.approx(0.1) and list(status == "diverged") == [False, True]


def test_each_epoch_sees_every_row_once_in_a_new_order():
    def shares(seed):
        """A row's parameter moves by one over the size of its batch."""
        seen = [np.zeros(50)]
        optim.fit(
            lambda p, rows: -lt.mean(p[rows]),
            seen[0],
            (np.arange(50),),
            optim.SGD(1),
            epochs=3,
            batch_size=32,
            seed=seed,
            callback=lambda result: seen.append(result.params),
            backend="numpy",
        )
        return np.rint(1 / np.diff(seen, axis=0))

    sizes = np.concatenate([shares(0), shares(1)])
    assert (np.sort(sizes) == [18] * 18 + [32] * 32).all()
    assert len(np.unique(sizes, axis=0)) == 6


@pytest.mark.parametrize("batch_size", [None, 100])
def test_the_full_batch_is_one_step_to_an_epoch(batch_size):
    p = flat(PARAMS)
    for _ in range(3):
        p = p - 0.1 * problem.value_and_gradient(p, *DATA)[1]
    assert_close(flat(fit(optim.SGD(0.1), epochs=3, batch_size=batch_size).params), p)


def test_float32_stays_float32():
    optimizer = optim.AdamW(optim.CosineDecay(np.float64(0.01), 50), clip_norm=1)
    single = fit(optimizer, make_params(np.float32), make_data(0, np.float32))
    assert_close(flat(single.params), flat(fit(optimizer).params).astype(np.float32))


def test_callbacks_metrics_and_the_bar_follow_the_epochs(capsys):
    result = fit(
        callback=lambda result: result.iterations == 4,
        metrics={"first": lambda params: flat(params)[0]},
        every=2,
        progress=True,
    )
    assert result.status == "interrupted"
    assert list(result.history["first"]) == [flat(fit(epochs=n).params)[0] for n in (2, 4)]
    assert "4/20  loss" in capsys.readouterr().err


def test_ctrl_c_gives_a_state_that_resumes():
    def press(result):
        if result.iterations == 3:
            raise KeyboardInterrupt

    stopped = fit(callback=press)
    assert (stopped.status, stopped.iterations) == ("interrupted", 3)
    assert_same(flat(resume(stopped, epochs=17).params), flat(fit().params))


def test_fit_can_be_mapped_over_rates():
    rates = np.array([0.01, 0.1])
    mapped = lt.vmap(lambda rate: fit(optim.SGD(rate), epochs=2).params[1]["bias"])
    expected = [fit(optim.SGD(rate), epochs=2).params[1]["bias"] for rate in rates]
    assert_close(lt.jit(mapped, backend="numpy")(rates), np.stack(expected))


def test_labels_out_of_range_are_refused_at_the_users_line(backend):
    def loss(logits, labels):
        return lt.nn.cross_entropy(lt.broadcast_to(logits, (4, 3)), labels)  # here

    for wrong in 3, -1:
        data = (np.array([0, 1, wrong, 2]),)
        with pytest.raises(ValueError, match="labels must be from 0 to 2") as caught:
            optim.fit(loss, np.zeros(3), data, optim.SGD(0.1), epochs=1, backend=backend)
        assert_names_line(caught.value, loss)


@pytest.mark.parametrize(
    "options, kind, message",
    [
        ({"data": (DATA[0], DATA[1][:9])}, ValueError, r"data\[1\] has 9 rows, but data\[0\] .*14"),
        ({"data": DATA[0]}, TypeError, "data must be a tuple"),
        ({"data": (DATA[0], 1.0)}, TypeError, r"data\[1\] must be an array"),
        ({"data": (DATA[0][:0], DATA[1][:0])}, ValueError, "no rows"),
        ({"data": (DATA[0], DATA[1][:, 0])}, ValueError, "but the targets"),
        ({"params": [PARAMS[0], {"bias": np.zeros(2, int)}]}, TypeError, r"\['bias'\] is int64"),
        ({"optimizer": optim.Adam}, TypeError, "optimizer must be"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"epochs": 1.5}, TypeError, "epochs must be an integer"),
        ({"state": PARAMS}, TypeError, "state must be the `state` of an earlier fit"),
        ({"optimizer": optim.SGD(1, prox=lambda p, rate: p[0])}, TypeError, "but prox returns"),
    ],
)
def test_bad_input_is_refused_by_name(options, kind, message):
    with pytest.raises(kind, match=message):
        fit(**options)


def test_the_state_of_another_run_is_refused():
    state = fit(epochs=1).state
    with pytest.raises(ValueError, match=r"nothing for SGD\.slots\['velocity'\]"):
        fit(optim.SGD(0.1, 0.9), state=state)
    with pytest.raises(ValueError, match=r"float64\[3, 4\] for params.*, where float32"):
        fit(params=make_params(np.float32), state=state)
    with pytest.raises(ValueError, match="table"):
        fit(optim.SAGA(0.1), data=[x[:9] for x in DATA], state=fit(optim.SAGA(0.1), epochs=1).state)
