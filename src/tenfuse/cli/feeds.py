"""The inputs of a command that runs a model: the user's files or, with none, seeded values."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.cli.arrays import read_arrays
from tenfuse.cli.compiling import compile_model
from tenfuse.runtime.arguments import seeded_array

if TYPE_CHECKING:
    from tenfuse.api.model import Model


def add_input_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE.npz|NAME=FILE.npy",
        help="input arrays; may be repeated (default: seeded values)",
    )


def model_and_feeds(arguments: argparse.Namespace, **more: Any) -> tuple[Model, dict[str, Array]]:
    # The files come first, so that a mistyped path is reported before a long compile.
    feeds = read_arrays("--input", arguments.input)
    model = compile_model(arguments, **more)
    dtypes = {item.name: np.dtype(item.dtype) for item in model.inputs}
    if not arguments.input:
        random = np.random.default_rng(0)
        shapes = model._resolve_shapes(dict(arguments.shape))
        return model, {name: seeded_array(random, shapes[name], dtypes[name]) for name in dtypes}
    for name, array in feeds.items():
        # The .npy format has no name for bfloat16, and stores it as raw bytes.
        if array.dtype == np.dtype("V2") and dtypes.get(name) == DType.BFLOAT16.numpy:
            feeds[name] = array.view(dtypes[name])
    return model, feeds
