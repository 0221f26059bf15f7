"""A made-up clock ticks once a step, so nothing here depends on the machine's speed."""

import logging
from types import SimpleNamespace

import pytest

from medarbor.training import loop, pace
from medarbor.training.loop import fit
from tests.support import same_weights
from tests.training.test_loop import setup


@pytest.fixture
def clock(monkeypatch):
    clock, backward = SimpleNamespace(now=0.0, rates=[]), loop.Steps.backward
    schedule = loop._schedule

    def slow(*given):
        clock.now += 2
        return backward(*given)

    monkeypatch.setattr(loop.Steps, "backward", slow)
    monkeypatch.setattr(
        loop, "_schedule", lambda *given: clock.rates.append(schedule(*given)) or clock.rates[-1]
    )
    for module in (loop, pace):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


def test_the_first_steps_say_how_long_the_rest_takes(clock, caplog):
    with caplog.at_level(logging.INFO, "medarbor"):
        fit(*setup(epochs=4, batch_size=4, patience=None), 0)
    assert clock.now == 64
    [message] = caplog.messages
    assert 40 <= int(message.split("about ")[1].removesuffix(" seconds more.")) <= 60


def test_a_deadline_shortens_every_epoch_and_the_rate_still_falls(clock, caplog):
    epochs = fit(*setup(epochs=4, batch_size=1), 0, deadline=60)
    assert 50 < clock.now <= 60
    assert len(epochs) == 4
    assert all(0.15 < epoch.share < 0.3 and epoch.validation is None for epoch in epochs)
    assert clock.rates[-1] < 0.1 < 0.9 < max(clock.rates)
    assert "The time limit allowed 22% of the planned training steps." in caplog.messages


def test_a_deadline_that_has_passed_allows_one_step(clock):
    assert [epoch.share for epoch in fit(*setup(epochs=50), 0, deadline=-1)] == [0.5]


def test_a_distant_deadline_changes_nothing(clock):
    (limited, data), (free, _) = setup(epochs=2), setup(epochs=2)
    assert fit(limited, data, 0, deadline=1e6) == fit(free, data, 0)
    assert same_weights(limited, free)


def test_each_epoch_is_judged_on_the_same_sample(monkeypatch):
    seen = []
    monkeypatch.setattr(
        loop, "_validate", lambda network, sample: seen.append(sample.patients.tolist()) or 0.5
    )
    fit(*setup(epochs=2, validation_patients=30), 0)
    assert seen == [seen[0]] * 2
    assert len(set(seen[0])) == 30
