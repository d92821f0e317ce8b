"""Batch inference on a dask.distributed cluster. Needs `pip install "dask[distributed]"`.

python examples/dask_inference.py model.tenfuse batches/*.npz --output results
python examples/dask_inference.py model.tenfuse batches/*.npz --output results --scheduler ADDRESS

Each .npz file holds one batch of inputs by name, and gets a file of the same name in the output
folder. Workers need tenfuse, but no C compiler and no shared disk.
"""

import argparse
import sys
from itertools import islice
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, as_completed, get_worker

import tenfuse

BATCHES_IN_FLIGHT_PER_THREAD = 2


class HoldModel(WorkerPlugin):
    """Dask unpickles a plugin once in each worker, also in one that joins or restarts later."""

    name = "tenfuse-model"

    def __init__(self, model):
        self.model = model


def run_batch(feeds):
    return get_worker().plugins[HoldModel.name].model.run(feeds)


def infer(client, model, batches):
    """Yield (position, outputs) for each batch, as they finish.

    The inputs travel inside their tasks, so the scheduler can run a lost worker's tasks again.
    """
    client.register_plugin(HoldModel(model))
    client.wait_for_workers(1)
    waiting, positions, running = enumerate(batches), {}, as_completed()

    def submit(count):
        for position, feeds in islice(waiting, count):
            future = client.submit(run_batch, feeds, pure=False)
            positions[future.key] = position
            running.add(future)

    submit(BATCHES_IN_FLIGHT_PER_THREAD * sum(client.nthreads().values()))
    for future in running:
        outputs = future.result()
        submit(1)
        yield positions.pop(future.key), outputs


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def read_batch(path):
    with np.load(path) as arrays:
        return dict(arrays)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a file made by `tenfuse compile`")
    parser.add_argument("batches", nargs="+", type=Path, help=".npz files of inputs")
    parser.add_argument("--output", required=True, type=Path, help="a folder for the results")
    parser.add_argument("--scheduler", help="a cluster's address (default: two local workers)")
    arguments = parser.parse_args()
    results = [arguments.output / path.name for path in arguments.batches]
    if len(set(results)) < len(results) or any(path.exists() for path in results):
        parser.error("a result would overwrite a file: use an empty folder and distinct names")
    arguments.output.mkdir(parents=True, exist_ok=True)
    # Dask runs one batch on each of its threads, so a call needs no more.
    model = tenfuse.load(arguments.model, threads=1)
    with Client(arguments.scheduler or local_cluster(2)) as client:
        for position, outputs in infer(client, model, map(read_batch, arguments.batches)):
            np.savez(results[position], **outputs)
            print(results[position])


if __name__ == "__main__":
    try:
        main()
    except (tenfuse.Error, OSError) as error:
        sys.exit(str(error))
