import pickle

import numpy as np
import pytest

from benchmarks.engines import Engine
from benchmarks.race import Entry, Race, relative_error, speedup
from benchmarks.scaling import Figures, Scaling, scaling_table
from benchmarks.tables import (
    Progress,
    compile_table,
    geometric_means,
    lead,
    markdown,
    speed_tables,
    torch_table,
)
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import WORKLOADS

ENGINES = [Engine.parse(label) for label in ("tenfuse", "onnxruntime", "openvino")]


def finished(workload, *times):
    entries = [Entry(seconds=[time]) if time else Entry(failure="wrong") for time in times]
    return Race(workload, {e.label: entry for e, entry in zip(ENGINES, entries, strict=True)})


def test_ratios_are_paired_by_round():
    # The ratio of the medians would be 1.
    assert speedup([1, 2, 10], [2, 20, 1]) == 2


def test_the_ratio_is_against_the_fastest_peer():
    assert lead(finished("adam", 2, 8, 3), ENGINES) == 1.5


def test_a_failure_is_shown_and_never_improves_a_mean():
    races = [finished("adam", 1, 2, 9), finished("psum", 1, 9, 8), finished("vit", 2, 1, 1)]
    assert geometric_means(races, ENGINES) == pytest.approx({"chains": 4, "models": 0.5})
    races += [finished("swiglu", None, 1, 1), finished("resnet50", 1, None, 9)]
    assert geometric_means(races, ENGINES) == {"chains": None, "models": None}
    assert "tenfuse failed on swiglu: wrong" in speed_tables(races, ENGINES, cold=True)


@pytest.mark.parametrize(
    ("second", "error"),
    [([1.0, -4.0], 0), ([2.0, -4.0], 0.25), ([np.nan, -4], np.inf), ([1.0], np.inf)],
)
def test_every_output_is_checked(second, error):
    expected = [np.ones(2), np.array([1.0, -4.0])]
    assert relative_error([np.ones(2), np.array(second)], expected) == error


def test_a_worker_keeps_its_object_between_calls_and_reports_its_failure():
    with Worker(list, [1]) as worker:
        worker.call("append", 2)
        assert worker.call("copy") == [1, 2]
        with pytest.raises(WorkerError, match="ValueError"):
            worker.call("index", 3)


def test_every_workload_can_be_sent_to_an_engine_in_another_process():
    for name, workload in WORKLOADS.items():
        assert pickle.loads(pickle.dumps(workload)).name == name


def cells(table):
    return [cell.strip() for cell in table.splitlines()[-1].strip("|").split("|")]


def test_a_compile_that_gave_wrong_outputs_has_no_share():
    entries = Entry(compile_seconds=2), Entry(compile_seconds=8), Entry("wrong", compile_seconds=1)
    race = Race("vit", dict(zip((engine.label for engine in ENGINES), entries, strict=True)))
    table = compile_table([race], ENGINES, cold=True)
    assert cells(table) == ["vit", "2.00", "8.00", "-", "0.25", "-"]


def test_the_default_checks_are_set_against_frozen_weights_and_those_against_the_peers():
    assert Engine.parse("tenfuse-torch:freeze=True").options == {"freeze": True}
    assert cells(torch_table([finished("vit", 4, 5, 12)], ENGINES))[-2:] == ["3.00", "0.80"]


def test_scaling_gives_the_larger_batch_over_the_smaller():
    sizes = [Figures(2**20, 2**19, [0.001]), Figures(2**23, 2**20, [0.009])]
    figures = cells(scaling_table([Scaling("minilm:1x16", "tenfuse", sizes)]))[2:]
    assert figures == ["1.00 to 9.00", "9.0", "0.50 to 1.00", "2.0", "1.00 to 8.00", "8.0"]


def test_progress_shows_each_row_once_though_the_columns_widen(capsys):
    progress, rows = Progress(), [["a", "1"], ["a longer name", "2"]]
    for count in (1, 2):
        progress.show(markdown(["Name", "ms"], rows[:count]))
    assert capsys.readouterr().err == "| Name | ms |\n| a | 1 |\n| a longer name | 2 |\n"
