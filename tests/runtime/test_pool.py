import os
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.c_programs import platforms
from support.handwritten import SOURCE, executable, feeds

from tenfuse.runtime.pool import pool_sources
from tenfuse.system.target import default_threads


def workers():
    return [x for x in Path("/proc/self/task").iterdir() if (x / "comm").read_text() == "tenfuse\n"]


@pytest.mark.parametrize("threads", [1, 2, 5, 10, 90])
def test_every_tile_runs_once_on_a_thread_in_range(threads):
    model, _ = executable(threads)
    for n in [*range(13), 100, 4097]:
        outputs = model.run(feeds(n, steps=50))
        assert_array_equal(outputs["y"], np.arange(n) + 50)
        assert set(outputs["seats"]) <= set(range(threads))


def test_each_thread_starts_on_its_own_share():
    model, _ = executable(3)
    seats = (model.run(feeds(12, steps=2, nap=3000))["seats"] for _ in range(20))
    assert any(x[::4].tolist() == [0, 1, 2] for x in seats)


def test_a_launch_reaches_the_leaves_of_its_tree():
    model, _ = executable(90)
    seats = (model.run(feeds(90, steps=2, nap=100_000))["seats"] for _ in range(20))
    assert any(x.tolist() == list(range(90)) for x in seats)


def test_no_more_threads_work_than_there_are_cores():
    model, _ = executable(64, cores=3)
    assert set(model.run(feeds(64, nap=2000))["seats"]) <= {0, 1, 2}


def test_concurrent_callers_get_their_own_results():
    models = [executable(2)[0], executable(3)[0]]

    def call(n):
        return np.array_equal(models[n % 2].run(feeds(n, steps=n))["y"], np.arange(n) + n)

    with ThreadPoolExecutor(16) as callers:
        assert all(callers.map(call, list(range(20, 220)) * 5))


def test_calls_overlap_but_never_pass_the_limit_together():
    model, resources = executable(1, workspace_limit=100)
    held = set()
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(model.run, [feeds(10, nap=500)] * 24))
        assert resources.workspaces.held_bytes() == 80
        calls = [callers.submit(model.run, feeds(n, nap=500)) for n in [10, 10, 10, 25] * 6]
        while not all(call.done() for call in calls):
            held.add(resources.workspaces.held_bytes())
            time.sleep(0.001)
    assert max(held | {resources.workspaces.held_bytes()}) == 100
    assert all(call.result()["y"][0] == 1 for call in calls)


def test_idle_workers_sleep_and_models_share_them():
    executable(2)[0].run(feeds(64))
    time.sleep(0.05)
    count = len(workers())
    for _ in range(5):
        executable(2)[0].run(feeds(64))
    time.sleep(0.05)
    assert len(workers()) == count > 0
    assert {(x / "stat").read_text().split()[2] for x in workers()} == {"S"}


BOUND = """
import ctypes, os, sys
from pathlib import Path
from support.handwritten import executable, feeds

cores = os.sched_getaffinity(0)
model = executable(None)[0] if sys.argv[1] == "model first" else None
ctypes.CDLL("libgomp.so.1")
assert len(os.sched_getaffinity(0)) == 1
model = model or executable(None)[0]
assert len(set(model.run(feeds(64, nap=2000))["seats"])) > 1
workers = [x for x in Path("/proc/self/task").iterdir() if (x / "comm").read_text() == "tenfuse\\n"]
assert workers and all(os.sched_getaffinity(int(x.name)) == cores for x in workers)
"""


@pytest.mark.skipif(default_threads() < 2, reason="needs two cores")
@pytest.mark.parametrize("order", ["OpenMP first", "model first"])
def test_workers_keep_their_cores_when_openmp_binds_the_caller(order):
    path = os.pathsep.join(sys.path)
    environment = os.environ | {"OMP_PROC_BIND": "true", "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", BOUND, order], env=environment, check=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_call_runs_in_parallel_on_its_own_memory():
    model, resources = executable(2, workspace_limit=1 << 20)
    held = model.run(feeds(1 << 18))["y"]
    other = threading.Thread(target=model.run, args=[feeds(1 << 18, steps=1000)])
    other.start()
    while not resources.workspaces._busy and other.is_alive():
        time.sleep(0.001)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            held[:] = 0
            outputs = model.run(feeds(8, nap=20_000))
            os._exit(0 if set(outputs["seats"]) == {0, 1} and outputs["y"][7] == 8 else 1)
        finally:
            os._exit(2)
    other.join()
    assert os.waitpid(child, 0)[1] == 0
    assert held[0] == 1


def test_ctrl_c_ends_a_run_and_the_model_works_on():
    model, resources = executable(2, workspace_limit=16)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            model.run(feeds(4, steps=10_000, nap=1000))
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < 5
    assert not resources.workspaces._busy
    assert model.run(feeds(4))["y"].tolist() == [1, 2, 3, 4]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the mode through x86's constants")
def test_the_callers_rounding_mode_is_kept_and_has_no_effect():
    import ctypes

    libm, upward = ctypes.CDLL("libm.so.6"), 0x800
    model, _ = executable(2)
    given = feeds(64) | {"x": np.full(64, 1e-20, "f")}
    libm.fesetround(upward)
    try:
        y = model.run(given)["y"]
        own = given["x"] + 1
    finally:
        libm.fesetround(0)
    assert (y == 1).all()
    assert (own > 1).all()


def test_calls_leak_nothing():
    model, _ = executable(2)
    given = feeds(16)

    def grown(calls):
        for _ in range(calls):
            model.run(given)
        return sys.getallocatedblocks(), int(Path("/proc/self/statm").read_text().split()[1])

    # A leak shows each time, unlike pages that the system took away and gives back.
    pairs = ((grown(1000), grown(100_000)) for _ in range(3))
    assert any((np.subtract(after, before) < (100, 64)).all() for before, after in pairs)


@pytest.fixture
def stress(tmp_path):
    """The main file of a program whose other files are in `tmp_path`."""
    text = Path(__file__).with_name("stress.c").read_text()
    for name, source in (pool_sources() | {"model.c": SOURCE, "stress.c": text}).items():
        (tmp_path / name).write_text(source)
    return text


@pytest.mark.slow
@pytest.mark.parametrize("where", [x for x in platforms() if x.id.startswith("armv8-a")])
def test_the_pool_works_on_arm(where, stress, tmp_path):
    assert where.run(stress, tmp_path, flags=["pool.c", "model.c", "-pthread"]) == b""


def test_the_pool_has_no_data_race(stress, tmp_path):
    build = ["cc", "-O1", "-g", "-fsanitize=thread", "-w", "pool.c", "model.c", "stress.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    if "unexpected memory mapping" in done.stderr:
        pytest.skip("this ThreadSanitizer cannot run with the kernel's address randomization")
    assert (done.returncode, done.stderr) == (0, "")
