"""The command for a card keeps to its time, and keeps what it has found."""

import os
import sys
import time

import pytest

from benchmarks.card import Step, checks, visit

pytestmark = pytest.mark.slow


def step(name, code, **options):
    return Step(name, name, [sys.executable, "-c", code], **options)


def test_a_step_that_fails_or_hangs_costs_no_other_its_figures(tmp_path):
    hanging = "import subprocess; p = subprocess.Popen(['sleep', '600']); print(p.pid); p.wait()"
    first = [step("broken", "exit('the cause')"), step("hanging", hanging)]
    first.append(step("sandboxed", "exit('Device not supported')"))
    then = [step("fine", "print('1.5 ms')", measures=True)]
    then.append(step("cut", "import time; print('2.5 ms'); time.sleep(600)", measures=True))
    assert not visit(tmp_path, 8, first, then)
    report = (tmp_path / "report.txt").read_text()
    for wanted in ("broken: FAILED", "the cause", "hanging: OUT OF TIME", "sandboxed: unavailable"):
        assert wanted in report
    assert "1.5 ms\nfine: passed" in report
    assert "2.5 ms\ncut: OUT OF TIME" in report
    assert not is_running(int((tmp_path / "hanging.log").read_text()))


def is_running(process):
    time.sleep(0.1)
    try:
        with open(f"/proc/{process}/stat") as status:
            return status.read().split()[2] != "Z"
    except FileNotFoundError:
        return False


def test_the_sanitizer_runs_where_there_is_one(tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (racecheck,) = (x.command for x in checks() if x.name == "racecheck")
    assert racecheck[0] == str(tmp_path / "compute-sanitizer")
    assert "--tool racecheck" in " ".join(racecheck)
