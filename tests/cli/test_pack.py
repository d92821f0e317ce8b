import json
from random import Random

import pytest

from benchmarks.packing import cut_rectangle
from tenfuse.cli import main

PROBLEM = "id,lower,upper,size\na,0,2,8\nb,1,3,4\nc,2,4,8\n"
PLAN = "id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,4,8\nc,2,4,8,0\n"


@pytest.fixture
def run(tmp_path, capsys):
    """The exit status, all that was printed, and the plan if there is one."""

    def run(text, *flags):
        problem, plan = tmp_path / "problem.csv", tmp_path / "plan.csv"
        problem.write_bytes(text.encode())
        status = main(["pack", str(problem), "--output", str(plan), *flags])
        printed = "".join(capsys.readouterr())
        return status, printed, plan.read_text() if plan.exists() else None

    return run


def table(rows):
    lines = (f"{n},{lower},{upper},{size}\n" for n, (lower, upper, size) in enumerate(rows))
    return "id,lower,upper,size\n" + "".join(lines)


def test_the_plan_is_written_and_its_height_stands_beside_the_bound(run):
    assert run(PROBLEM) == (0, "3 buffers: height 12, bound 12 (ratio 1.0000), optimal\n", PLAN)
    summary = json.loads(run(PROBLEM, "--json")[1])
    assert summary == {"buffers": 3, "height": 12, "bound": 12, "proven": True}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PROBLEM.replace("\n", "\r\n"),
        PROBLEM.replace("\n", "\n\n,,,\n"),
        PROBLEM.replace(",", ";"),
        PROBLEM.replace(",", "\t"),
        "Buffers by id, size and step\n\n" + PROBLEM,
        "Size, Note ,UPPER,Id,Lower\n8,,2,a,0\n4,big,3,b,1\n8,,4,c,2",
        'id;lower;upper;size\n"a";0.0;2,00;8\nb;1;3;4.0E+00\nc;2;4;8\n',
        PLAN,
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_plan(run, text):
    assert run(text)[::2] == (0, PLAN)


def test_an_exponent_is_read_when_no_digit_is_lost(run):
    assert run(PROBLEM + "d,5,6,1.048576E+06")[2].endswith("d,5,6,1048576,0\n")


def test_an_id_stays_as_it_was_written(run):
    assert run(PROBLEM + '"é, ""x""",5,6,1')[2].endswith('"é, ""x""",5,6,1,0\n')


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("d,0,1", "size is missing"),
        ("d,0,1,-4", "0 or more"),
        ("d,3,3,4", "must be above"),
        ("d,0,1,4 KB", "whole number"),
        ("d,0,1,1.024", "whole number"),
        ("d,0,1,1.05E+06", "whole number"),
        ("d,0,1,1,024", "more cells"),
        ("b,0,1,4", "also on line 3"),
        ("Total,3,9,20", "looks like a total"),
    ],
)
def test_a_bad_row_is_named_by_its_line(run, row, cause):
    status, printed, plan = run(f"{PROBLEM}\n{row}\n")
    assert (status, plan) == (2, None)
    assert "line 6" in printed and cause in printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("id,lower,upper\n", "lacks size"),
        ("id,lower,upper,size,size\n", "two columns"),
        ("id,lower,upper,size,alignment\n", "round every size up"),
    ],
)
def test_a_bad_header_is_refused(run, text, cause):
    status, printed, plan = run(text)
    assert (status, plan) == (2, None) and cause in printed


def test_cannot_fit_and_not_found_in_time_are_told_apart(run):
    status, printed, plan = run(PROBLEM, "--capacity", "11")
    assert (status, plan) == (2, None) and "cannot fit" in printed and "12 bytes" in printed
    hard = table(cut_rectangle(Random(0), 200))
    status, printed, plan = run(hard, "--capacity", "1048576", "--seconds", "0")
    assert (status, plan) == (2, None) and "not found in time" in printed
    assert run(hard, "--capacity", "1048576")[0] == 0


def test_a_failure_leaves_an_earlier_plan(run):
    run(PROBLEM)
    assert run(PROBLEM, "--capacity", "11")[::2] == (2, PLAN)


def test_the_problem_is_never_overwritten(tmp_path, capsys):
    path = tmp_path / "problem.csv"
    assert main(["pack", str(path)]) == 2
    assert "cannot read" in capsys.readouterr().err
    path.write_text(PROBLEM)
    assert main(["pack", str(path), "--output", str(path)]) == 2
    assert path.read_text() == PROBLEM
