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
