"""Each library, unchanged, gives on tenfuse what it gives on ONNX Runtime."""

import pytest

from benchmarks.callers import CALLERS, ENGINES, Caller, exported
from benchmarks.libraries import agree
from benchmarks.worker import Worker

_TOKENS = 6


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


# onnx-asr runs the files that optimum has for Whisper, and finds them in the same process.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=pytest.mark.xdist_group(x.replace("onnx-asr", "whisper")))
        for x in CALLERS
    ],
)
def test_the_answers_are_the_same(name, exports, monkeypatch):
    monkeypatch.delenv("TENFUSE_VERIFY")  # It would double the time of these large compiles.
    folder, answers = exported(name, exports), []
    for engine in ENGINES:
        with Worker(Caller, engine, name, folder, _TOKENS) as worker:
            assert worker.call("engine") == engine
            answers.append({use: worker.call("answer", use) for use in worker.call("uses")})
    ours, theirs = answers
    assert all(answer.size for answer in theirs.values())
    assert [use for use in theirs if not agree(ours[use], theirs[use])] == []
