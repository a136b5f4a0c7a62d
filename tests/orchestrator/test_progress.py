from types import SimpleNamespace

from orchestrator.common import progress


def test_a_cell_that_works_without_stepping_says_so(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    lines = progress.Progress(bars_allowed=False)
    for done in (3, 3, 4):
        lines.training_advanced("cell", done, 9)
    assert capsys.readouterr().err.splitlines() == [
        "cell: step 3 of 9",
        "cell: working between steps, after step 3 of 9",
        "cell: step 4 of 9",
    ]


def test_the_time_left_follows_the_rate_since_the_first_step(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    lines = progress.Progress(bars_allowed=False)
    lines.expect_examples(16)
    for now, done in ((100, 1), (160, 4)):  # noqa: B007
        lines.training_advanced("cell", done, 10)
    for now, ended in ((200, 2), (240, 6)):  # noqa: B007
        lines.examples_under_way(ended)
    assert capsys.readouterr().err.splitlines() == [
        "cell: step 1 of 10",
        "cell: step 4 of 10, about 2.0 min left",
        "Evaluated 2 of 16 examples",
        "Evaluated 6 of 16 examples, about 100 s left",
    ]
