import pytest
from support.toy_stages import spelled, toy, toy_check

from tenfuse.fusion.measure import measure

# Two like layers that may not share a kernel. A narrow middle makes each split a close call.
PROGRAM = toy("A:0 B:A C:B D:C", {"A": 10, "C": 10})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Device:
    """Its time depends only on the number of kernels."""

    def __init__(self, seconds):
        self.seconds, self.trials = seconds, []

    def __call__(self, first, second):
        self.trials.append(spelled(PROGRAM, second))
        return self.seconds(len(second)) / self.seconds(len(first))


def measured(timer, program=PROGRAM, **arguments):
    check = toy_check(program, lambda names: names in ("AB", "CD"))
    return spelled(program, measure(check, timer, **arguments).ordered())


def test_the_device_overrules_the_model_in_all_like_layers_at_once():
    device = Device(lambda kernels: 1 / kernels)
    assert measured(device) == ["A", "B", "C", "D"]
    assert device.trials == [["A", "B", "C", "D"]]


@pytest.mark.parametrize("seconds", [lambda kernels: kernels, lambda kernels: 1000 - kernels])
def test_a_loss_or_a_gain_within_the_noise_changes_nothing(seconds):
    device = Device(seconds)
    assert measured(device) == ["AB", "CD"]
    assert device.trials


def test_a_clear_call_is_not_timed():
    device = Device(lambda kernels: 1 / kernels)
    assert measured(device, toy("A:0 B:A C:B D:C", {"A": 900, "C": 900})) == ["AB", "CD"]
    assert not device.trials


def test_nothing_is_timed_after_the_budget():
    device = Device(lambda kernels: 1 / kernels)
    assert measured(device, budget=0) == ["AB", "CD"]
    assert not device.trials


def test_the_choice_is_cached_for_that_program_alone():
    measured(Device(lambda kernels: 1 / kernels))
    device = Device(lambda kernels: kernels)
    assert measured(device) == ["A", "B", "C", "D"]
    assert not device.trials
    assert measured(device, toy("A:0 B:A C:B D:C", {"A": 11, "C": 11})) == ["AB", "CD"]


@pytest.mark.parametrize(
    "text", ["", "7", "[[0, 1], [2, 9]]", "[[2, 3], [0, 1]]", "[[0, 1, 2, 3]]"]
)
def test_a_damaged_entry_is_measured_again(cache, text):
    measured(Device(lambda kernels: kernels))
    [entry] = cache.glob("fusions/*")
    entry.write_text(text)
    assert measured(Device(lambda kernels: 1 / kernels)) == ["A", "B", "C", "D"]


def test_a_program_that_cannot_run_keeps_the_searched_plan_and_caches_nothing(cache):
    assert measured(lambda first, second: None) == ["AB", "CD"]
    assert not list(cache.glob("fusions/*"))
