"""Make a GPU target ready for a test, or skip the test and say what is missing."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from support import mock_cuda


def installed(kind):
    """Enough to compile and explain."""
    package = {"cuda": "cuda.core", "opencl": "pyopencl"}[kind]
    if not (importlib.util.find_spec(package.split(".")[0]) and importlib.util.find_spec(package)):
        pytest.skip(f"needs the {kind} extra: pip install -e '.[{kind}]'")
    return kind


def ready(kind):
    """Enough to run. CUDA runs on the mock driver, unless TENFUSE_TEST_CARD is set."""
    from tenfuse.runtime.gpu.device import NoDevice, open_device

    if installed(kind) == "cuda":
        if not mock_cuda.use_card() and not (shutil.which("c++") and mock_cuda.headers()):
            pytest.skip("the mock CUDA driver needs a C++ compiler and nvidia-cuda-runtime")
        mock_cuda.install_unless_card()
    try:
        open_device(kind, 0)
    except NoDevice as error:
        pytest.skip(str(error))
    return kind


def python(*arguments, under=(), **environment):
    """What a new interpreter prints, on both streams. It must succeed."""
    done = subprocess.run(
        [*under, sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout


def under_oclgrind(*arguments, options=()):
    """Oclgrind prints what it finds, and leaves the exit status alone."""
    installed("opencl")
    if not shutil.which("oclgrind"):
        pytest.skip("needs Debian's oclgrind")
    checks = ("--data-races", "--uniform-writes", "--max-errors", "20")
    return python(*arguments, under=("oclgrind", *checks, *options), PYOPENCL_NO_CACHE="1")
