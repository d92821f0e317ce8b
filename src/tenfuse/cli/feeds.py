"""The inputs of `run` and `bench`: the user's files or, with none, seeded values."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from tenfuse.cli.arrays import read_arrays, split_source
from tenfuse.cli.compiling import compile_model
from tenfuse.dtypes import Array, DType
from tenfuse.errors import InputError

if TYPE_CHECKING:
    from tenfuse.model import Model


def add_input_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE.npz|NAME=FILE.npy",
        help="input arrays; may be repeated (default: seeded values)",
    )


def files_read(arguments: argparse.Namespace) -> list[str]:
    return [arguments.model, *(split_source(source)[1] for source in arguments.input)]


def model_and_feeds(arguments: argparse.Namespace) -> tuple[Model, dict[str, Array]]:
    # The files come first, so that a mistyped path is reported before a long compile.
    feeds = read_arrays(arguments.input)
    model = compile_model(arguments)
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


def seeded_array(random: np.random.Generator, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Normal floats. Other types get 0 and 1, which are valid as an index and as a mask."""
    try:
        if DType.of(dtype).is_float:
            values: Array = random.standard_normal(shape, dtype=np.float32)
        else:
            values = random.integers(0, 2, shape, dtype=np.uint8)
    except ValueError as error:
        raise InputError(
            f"cannot make an input of shape {tuple(shape)} ({error}). Give a smaller --shape."
        ) from error
    return values.astype(dtype, copy=False)
