"""Pickles of the objects that users hold, other than models, which every later release must load.

    cd tests && python -m support.stored_objects model/objects2.tar.xz

A release that changes what one holds adds an archive. It never makes an earlier one again.
"""

import io
import os
import pickle
import sys
import tarfile
from unittest import mock

import numpy as np
from support.small_models import dense

import tenfuse


def scaled_sums(x, k):
    return np.cumsum(x * k, 1)


@tenfuse.jit
def decorated(x):
    return x + 1


def _pickles():
    tenfuse.replace_onnxruntime()
    import onnxruntime

    options = tenfuse.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("key", "value")
    options.add_free_dimension_override_by_name("k", 2)
    with mock.patch.dict(os.environ, TENFUSE_CPU="x86-64"):  # a session holds machine code
        session = tenfuse.InferenceSession(dense().SerializeToString(), options)
        pickled_session = pickle.dumps(session)
    model = tenfuse.compile(dense(), cpu="x86-64", threads=1)
    shapes = {"x": (tenfuse.Dim("rows", max=4), 3)}
    objects = {
        "dim": tenfuse.Dim("n", max=9, typical=4),
        "session_options": options,
        "run_options": onnxruntime.RunOptions(),
        "node_args": session.get_inputs(),
        "metadata": session.get_modelmeta(),
        "ports": model.inputs,
        "report": model.explain(),
        "jit": tenfuse.jit(scaled_sums, shapes=shapes, cpu="x86-64", fusion="none", threads=1),
        "jit_native": tenfuse.jit(scaled_sums),
        "jit_opencl": tenfuse.jit(scaled_sums, target="opencl"),
        "jit_by_name": decorated,
        "error": tenfuse.InputError("why"),
    }
    return {name: pickle.dumps(x) for name, x in objects.items()} | {"session": pickled_session}


def main(archive):
    from support.stored_objects import _pickles  # whose functions pickle under that name

    with tarfile.open(archive, "x:xz") as tar:
        for name, data in _pickles().items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main(sys.argv[1])
