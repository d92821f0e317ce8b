"""onnxruntime's `OrtValue` and `IOBinding`, over NumPy arrays that share the caller's memory."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenfuse.api.session.exceptions import refusal
from tenfuse.base.dtypes import Array, DType

# ONNX's element types by number. But for these three, NumPy has the same names.
_ELEMENTS = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64"
_NUMBERED = dict(enumerate(_ELEMENTS.split(), 1)) | {16: "bfloat16"}
_IN_NUMPY = {"float": "float32", "double": "float64", "string": "object"}
_IN_ONNX = {own: name for name, own in _IN_NUMPY.items()}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_IN_ONNX.get(dtype.name, dtype.name)})"


def element_of(spelled: str) -> np.dtype[Any] | None:
    """Of a type such as `seq(tensor(float))`."""
    name = spelled.rpartition("(")[2].rstrip(")")
    if name == "bfloat16":  # whose package is imported only if it is needed
        return DType.BFLOAT16.numpy
    return np.dtype(_IN_NUMPY.get(name, name)) if name in _NUMBERED.values() else None


class OrtValue:
    """It holds what `run` takes or gives: mostly an array, and None for no value."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise refusal("the OrtValue holds no tensor", "Fail", "RuntimeError")
        return self._value

    def update_inplace(self, data: Any) -> None:
        own, new = self.numpy(), np.asarray(data)
        if (own.size, own.dtype) != (new.size, new.dtype):
            theirs, ours = (f"{x.dtype}{list(x.shape)}" for x in (new, own))
            raise refusal(f"{theirs} does not fit an OrtValue of {ours}", "RuntimeError")
        np.copyto(own, new.reshape(own.shape))

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({type_name(self._value[0].dtype) if self._value else 'tensor(float)'})"
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        return next(n for n, name in _NUMBERED.items() if f"tensor({name})" in self.data_type())

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        items = self._value
        return isinstance(items, list) and all(isinstance(x, np.ndarray) for x in items)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    """What an OrtValue holds, be it onnxruntime's own. Anything else stays as it is."""
    if isinstance(value, OrtValue):
        return value._value
    return value.numpy() if type(value).__name__ == "OrtValue" else value


class IOBinding:
    """Inputs are read when the session runs, and outputs with memory of their own are filled."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # In the order of binding. One without a destination gets fresh memory in each run.
        self._outputs: dict[str, OrtValue] = {}
        self._destinations: dict[str, Array] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._input_names:
            raise refusal(f"the model has no input {name!r}", "RuntimeError")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, unwrapped(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _at_address(buffer_ptr, _dtype(element_type), shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = OrtValue(None)
            self._destinations.pop(name, None)
        elif element_type is None or shape is None:
            raise refusal("a buffer_ptr needs an element_type and a shape", "ValueError")
        else:
            self.bind_ortvalue_output(name, _at_address(buffer_ptr, _dtype(element_type), shape))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._outputs[name] = OrtValue(unwrapped(ortvalue))
        self._destinations[name] = self._outputs[name].numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [x.numpy().copy() if x.is_tensor() else x._value for x in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._destinations.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is never behind."""

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""


class TypeHelper:
    """Of `onnxruntime.transformers.io_binding_helper`, for where onnxruntime is not installed."""

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return str({port.name: port.type for port in ort_session.get_inputs()}[name])

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return str({port.name: port.type for port in ort_session.get_outputs()}[name])

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        if (dtype := element_of(ort_type)) is None:
            raise refusal(f"{ort_type} has no NumPy type", "ValueError")
        return dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return np.dtype(str(torch_type).removeprefix("torch.")).type


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type or ONNX's number."""
    try:
        is_number = isinstance(element_type, int)
        return np.dtype(element_of(_NUMBERED[element_type]) if is_number else element_type)
    except (KeyError, TypeError) as error:
        raise refusal(f"{element_type!r} is no element type", "RuntimeError") from error


def _at_address(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """The caller keeps that memory alive, as onnxruntime asks too."""
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or dtype.hasobject or (size and not address):
        raise refusal(f"cannot bind {dtype}{list(shape)} at the address {address}", "RuntimeError")
    if not size:
        return np.empty(shape, dtype)
    layout = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype).reshape(shape)


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise refusal(
            f"a session works on the CPU's memory, not on {device_type!r}", "RuntimeError"
        )
