"""Arrays and streams on a CUDA device, as other libraries have them. They work on a card too."""

import ctypes
from functools import cache

import numpy as np
from support.onnx_text import floats, parse

import tenfuse
from tenfuse.runtime.gpu.device import open_device

W, X = floats(64), floats(5, 64)
Y = -(X * W)
_TEXT = "(float[n, 64] x) => (float[] y) { a = Mul(x, w) y = Neg(a) }"


def compiled(target="cuda"):
    """It has a weight, a workspace and two launches."""
    return tenfuse.compile(parse(_TEXT, w=W), target=target, fusion="none")


shared = cache(compiled)


def to_device(array, number=0, kind="cuda"):
    device = open_device(kind, number)
    there = device.ARRAY.empty(device.queue, array.shape, array.dtype)
    there.write(array)
    return there


def call(name, *arguments):
    """A function of the driver, in the first device's context."""
    from cuda.bindings import driver

    with open_device("cuda", 0).queue as queue:
        return queue.checked(getattr(driver, name)(*arguments))


def new_stream():
    """It does not wait for the default one."""
    return int(call("cuStreamCreate", 1))


def write_later(address, values, stream):
    """The mock copies only once something waits for the stream."""
    call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, stream)


def read_on(stream, address, like):
    """After the stream's work, and no other's."""
    values = np.empty_like(like)
    call("cuMemcpyDtoHAsync", values.ctypes.data, address, values.nbytes, stream)
    call("cuStreamSynchronize", stream)
    return values


class Ordering:
    """Like an array of CuPy: it orders its stream before the one that `__dlpack__` is given."""

    def __init__(self, values, stream):
        self.array, self.values, self.stream = to_device(0 * values), values, stream
        write_later(self.array.ptr, values, stream)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, **options):
        if stream != -1:
            event = call("cuEventCreate", 2)
            call("cuEventRecord", event, self.stream)
            call("cuStreamWaitEvent", stream, event, 0)
        return self.array.__dlpack__(**options)


_WorkStream = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)
)
_NAME = b"dlpack_exchange_api"
current_stream = ctypes.c_void_p()


@_WorkStream
def _current_work_stream(kind, number, stream):
    stream[0] = current_stream.value
    return 0


# Version 1.3, no earlier table, four functions that nobody needs, and that one.
_TABLE = (ctypes.c_void_p * 7)(
    1 | 3 << 32, *[0] * 5, ctypes.cast(_current_work_stream, ctypes.c_void_p)
)
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
EXCHANGE_TABLE = _capsule(("PyCapsule_New", ctypes.pythonapi))(_TABLE, _NAME, None)


class Naming(Ordering):
    """Like a tensor of PyTorch: its library names its current stream, which this one's becomes."""

    __dlpack_c_exchange_api__ = EXCHANGE_TABLE

    def __init__(self, values, stream):
        super().__init__(values, stream)
        current_stream.value = stream
