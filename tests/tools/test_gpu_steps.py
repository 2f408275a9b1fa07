"""How the GPU bundle's script treats steps that fail, crash or hang."""

import sys
import time

import pytest
import step_runner
from steps import STEPS, Step, python


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(step_runner, "ROOT", tmp_path)
    (tmp_path / "revision").write_text("0.0")
    (tmp_path / "python-version").write_text("{}.{}".format(*sys.version_info))

    def run(steps, *names):
        monkeypatch.setattr(step_runner, "STEPS", steps)
        has_passed = step_runner.run_steps(names, tmp_path / "results", time.monotonic())
        return has_passed, (tmp_path / "results").read_text()

    return run


def test_all_steps_together_have_under_eight_minutes():
    assert sum(step.seconds for step in STEPS) <= 8 * 60 - 20


def test_steps_go_on_past_one_that_fails_crashes_or_hangs(run):
    has_passed, results = run(
        [
            Step("hangs", 1, ["sh", "-c", "echo so far; sleep 600 & wait"], compares_values=True),
            Step("fails", 60, python("-c", "raise SystemExit('the reason')")),
            Step("crashes", 60, python("-c", "import os; os.abort()")),
            Step("works", 60, python("-c", "print('the figure')")),
        ]
    )
    assert not has_passed
    for text in (
        "hangs | ran out of time",
        "so far",
        "fails | failed with status 1",
        "the reason",
        "crashes | failed with status -6",
        "works | passed",
        "the figure",
        "No step that compares values has passed",
        "reached its end",
    ):
        assert text in results


def test_steps_are_chosen_by_name(run):
    steps = [Step("first", 60, ["false"]), Step("second", 60, ["true"])]
    assert run(steps, "second")[0]
    with pytest.raises(SystemExit, match="no step third; the steps are first, second"):
        run(steps, "third")


def test_another_python_is_named(run, tmp_path):
    (tmp_path / "python-version").write_text("3.9")
    with pytest.raises(SystemExit, match=r"this bundle is for Python 3\.9"):
        run([])
