import math

import pytest

from search_spaces import DEFAULT_SPACES, NoResult, Range, Result, default_space, tune
from trainers import METHODS

SPACE = {
    "x": Range(low=1e-4, high=1, log=True),
    "k": Range(low=1, high=9, integer=True),
    "c": Range(choices=("a", None)),
}


def search(trials, known=10**6, **options):
    def result_of(number, values):
        if number >= known:
            return NoResult.PENDING
        return NoResult.FAILED if values["k"] == 9 else Result(values["x"], values["x"] - 0.1)

    return tune(SPACE, result_of, trials=trials, direction="maximize", **options)


def test_more_trials_only_add_and_a_replay_stops_at_the_open_batch():
    values = [trial.values for trial in search(30).trials]
    assert [trial.values for trial in search(14).trials] == values[:14]
    open_batch = search(30, known=13)
    assert ([t.values for t in open_batch.trials], open_batch.is_finished) == (values[:16], False)
    assert {(type(v["k"]), 1e-4 <= v["x"] <= 1) for v in values} == {(int, True)}
    assert values != [trial.values for trial in search(30, seed=1).trials]


def test_the_winner_keeps_the_floor_and_tpe_closes_in_on_it():
    def near(tuning):
        return sum(0.03 < trial.values["x"] <= 0.1 for trial in tuning.trials)

    tuning = search(60)
    assert max(trial.values["x"] for trial in tuning.trials) > 0.1 >= tuning.best.values["x"] > 0.08
    assert tuning.study.best_trial.number == tuning.best.number
    assert near(tuning) > near(search(60, sampler="random"))
    assert NoResult.FAILED in [trial.result for trial in tuning.trials]


@pytest.mark.parametrize("seed", range(5))
def test_the_first_trials_cover_every_part_of_each_range(seed):
    space = SPACE | {"k": Range(low=1, high=8, integer=True)}
    tuning = tune(space, lambda *_: Result(0), trials=8, direction="maximize", seed=seed)
    values = [trial.values for trial in tuning.trials]
    assert sorted(math.floor(math.log10(v["x"])) for v in values[:4]) == [-4, -3, -2, -1]
    assert sorted(v["k"] for v in values) == list(range(1, 9))
    assert [v["c"] for v in values].count(None) == 4


def test_a_narrow_range_is_not_rounded_to_one_value():
    narrow = {"x": Range(low=1.0001, high=1.0002)}
    tuning = tune(narrow, lambda *_: Result(0), trials=8, direction="minimize")
    assert len({trial.values["x"] for trial in tuning.trials}) > 4


def test_edges():
    assert [SPACE["x"].edge(x) for x in (1.2e-4, 1e-2, 0.9)] == ["lower", None, "upper"]
    assert [SPACE["k"].edge(k) for k in (1, 2, 9)] == ["lower", None, "upper"]


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"none"}))
def test_every_method_has_a_space_that_it_accepts(name):
    assert bool(DEFAULT_SPACES[name]) == (name != "finetune")
    for setting, span in DEFAULT_SPACES[name].items():
        default = METHODS[name]().model_dump(by_alias=True)[setting]
        assert default in (None, "auto", "midway") or span.low <= default <= span.high
        for value in span.extremes:
            METHODS[name].model_validate({setting: value})
    assert "epsilon" not in default_space(name, {"epsilon": 0.3})
