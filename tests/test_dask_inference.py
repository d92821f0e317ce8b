import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_array_equal
from support.small_models import dense, weights

import tenfuse
from examples import dask_inference

pytestmark = pytest.mark.slow


def batch(number):
    x = weights(1 + number % 9, 8) + number
    return {"x": x, "bias": x[:, :1], "pick": np.arange(len(x))}


def test_a_killed_worker_loses_no_result_and_each_loads_the_model_once():
    def held_model(dask_worker):
        model = dask_worker.plugins["tenfuse-model"].model
        return os.getpid(), vars(model).setdefault("mark", os.urandom(8))

    model, results = tenfuse.compile(dense(), threads=1), {}
    with dask_inference.local_cluster(2) as cluster, Client(cluster) as client:
        for position, outputs in dask_inference.infer(client, model, map(batch, range(200))):
            assert position not in results
            results[position] = outputs["picked"]
            if len(results) == 10:
                victim, survivor = client.run(held_model).values()
                os.kill(victim[0], signal.SIGKILL)
        client.wait_for_workers(2, timeout=60)
        models = list(client.run(held_model).values())
    assert survivor in models
    assert victim not in models
    for number in range(200):
        assert_array_equal(results[number], batch(number)["x"] @ weights())


def test_the_example_runs_as_a_program(tmp_path):
    tenfuse.compile(dense()).save(tmp_path / "model")
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", **batch(number))
    script = Path(dask_inference.__file__)
    command = [sys.executable, script, "model", "0.npz", "1.npz", "2.npz", "--output", "results"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    for number in range(3):
        picked = np.load(tmp_path / "results" / f"{number}.npz")["picked"]
        assert_array_equal(picked, batch(number)["x"] @ weights())
