"""On GPUs, a loop's messages are replayed from graphs, if every rank can do that alike."""

from dataclasses import replace

import pytest

import lazytensor as lt
from codegen.backends import registry
from codegen.backends.cuda import forms
from lazytensor._cli.known_answers import EAGER
from tests.dist.launch import on_ranks
from tests.helpers import assert_same, integers


def relax(xp, x, limit):
    """It has a halo exchange, a sum, and a stopping test that needs both."""

    def step(state):
        x, count = state
        return (xp.roll(x, 1) + xp.roll(x, -1) + xp.sum(x)) % 101, count + 1 + (xp.sum(x) < 0)

    return xp.while_loop(lambda state: state[1] < limit, step, (x, 0))


def replayed():
    device, start = registry.open_device("cuda-sim"), abs(integers(301))
    x = lt.to_device(lt.dist.scatter(start), "cuda-sim")

    def counts(run, limit):
        device.counters.reset()
        result, count = run(x, limit)
        counted = replace(device.counters)
        assert_same(lt.to_host(result).gather(), relax(EAGER, start, limit)[0])
        assert lt.to_host(count) == limit
        return counted

    run = lt.jit(lambda x, limit: relax(lt, x, limit))
    for limit in 0, 1, 2:
        short = counts(run, limit)
    long = counts(run, 300)
    assert long.graph_launches and long.allocations == short.allocations
    assert long.launches <= short.launches and long.synchronisations < 300 / 10

    if lt.dist.rank() == 1:
        forms.Forms.has = lambda self, form: form == "launches"
    assert not counts(lt.jit(lambda x, limit: relax(lt, x, limit)), 9).graph_launches


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.full)])
def test_messages_are_replayed_only_if_every_rank_can(ranks):
    on_ranks(ranks, replayed)
