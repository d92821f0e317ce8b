"""A stand-in for NVIDIA's driver library, under the real bindings, cuda-core and NVRTC.

It checks calls and the order of streams as a driver would. It cannot run what NVRTC built, so it
runs the same CUDA source built by the C++ compiler, with each thread as a coroutine. That shows the
logic of kernels and launches. It shows nothing of a card's speed, rounding or memory model.
"""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

_HERE = Path(__file__).parent
# A card faults on an access that is not aligned, which this processor would let pass.
_STRICT = "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"
_loading = threading.Lock()


def use_card():
    return bool(os.environ.get("TENFUSE_TEST_CARD"))


def install_unless_card():
    return None if use_card() else install()


def headers():
    """The folder of NVIDIA's cuda.h, or None."""
    from cuda.pathfinder import find_nvidia_header_directory

    return find_nvidia_header_directory("cudart")


@functools.cache
def install():
    """The driver, whose `mock_*` variables a test may read and set. It stays for the process."""
    from cuda.bindings.driver import CUDA_VERSION

    flags = f"-I{_HERE}", f"-I{headers()}", f"-DMOCK_VERSION={CUDA_VERSION}"
    path = _build((_HERE / "driver.cpp").read_text(), *flags, "-Wl,-soname,libcuda.so.1")
    driver = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    from tenfuse.runtime.gpu.cuda import CudaDevice

    load = CudaDevice.load

    def load_with_twin(device, code, library):
        bounds = re.findall(r"__launch_bounds__\((\d+)\) (\w+)", code.source)
        entries = "".join(f"MOCK_ENTRY({name}, {threads})\n" for threads, name in bounds)
        twin = _build(f"{(_HERE / 'kernels.h').read_text()}\n{code.source}\n{entries}", *_STRICT)
        with _loading:
            driver.mock_offer_kernels(twin.encode())
            return load(device, code, library)

    CudaDevice.load = load_with_twin
    return driver


def variable(name):
    return ctypes.c_int64.in_dll(install(), f"mock_{name}")


def changes(action, *names):
    """By how much the action changes each of these variables."""
    before = [variable(name).value for name in names]
    action()
    return [variable(name).value - old for name, old in zip(names, before, strict=True)]


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="mock-cuda-")


def _build(source, *flags):
    handle, path = tempfile.mkstemp(".so", dir=_folder().name)
    os.close(handle)
    command = ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-w"]
    command += ["-U_FORTIFY_SOURCE", *flags, "-o", path, "-x", "c++", "-", "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return path
