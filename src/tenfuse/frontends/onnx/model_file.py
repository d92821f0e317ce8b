"""Opens an ONNX model, and reads each weight only when it is asked for.

Parsing a whole file would hold every weight three times: as bytes, in the message and as an
array. So the large initializers are cut out of the bytes first, and the largest become views of the
mapped file, even if they are not aligned. So do weights in external files.
"""

from __future__ import annotations

import math
import mmap
import os
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ModelError, UnsupportedError
from tenfuse.frontends.limits import MAX_RANK
from tenfuse.system.files import release_pages

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_LFS_POINTER = b"version https://git-lfs"
_LARGE = 1 << 12
_NEVER_COPIED = 1 << 16
_MAX_DENSE = 1 << 28
# The field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_WAY_TO_WEIGHTS = (7, 5, 9)
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
# NumPy stores a byte for each element of these, where ONNX packs this many bits.
_PACKED_BITS = {"int2": 2, "int4": 4, "float4": 4, "float6": 6}
_NARROW_INTEGERS = {
    number
    for name, number in onnx.TensorProto.DataType.items()
    if name.removeprefix("U") in ("INT2", "INT4", "INT8")
}


class _CutOff(Exception):
    pass


class ModelFile:
    """`proto` may lack the data of its initializers: `array` has it."""

    def __init__(self, source: Source) -> None:
        self._path: Path | None = None
        self._data = memoryview(b"")
        # Where the weights that were cut out lie, by the token left in their place.
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._token = os.urandom(16)
        self._mappings: dict[Path, mmap.mmap] = {}
        self._beside = cache(_beside)
        self.name = "the model"
        self.weights_files: set[Path] = set()
        if isinstance(source, onnx.ModelProto):
            self.proto = source
        elif isinstance(source, bytes | bytearray | memoryview):
            self._data = memoryview(source if isinstance(source, bytes) else bytes(source))
            self.proto = self._parse(self._data)
        elif isinstance(source, str | os.PathLike):
            self._path, self.name = Path(source), os.fspath(source)
            self._data = self._open(self._path)
            self.proto = self._parse(self._data)
            release_pages(self._data)
        else:
            kind = type(source).__name__
            raise InputError(
                f"a model is a path, bytes or an onnx.ModelProto, not {kind}. For a torch module,"
                " pass torch.export.export(module, inputs)"
            )
        if not self.proto.HasField("graph"):
            raise ModelError(f"{self.name} holds no ONNX graph. Fetch or export it again.")

    @property
    def has_byte_weights(self) -> bool:
        """Whether a matrix holds integers of 8 bits or fewer."""
        matrices = (x for x in self.proto.graph.initializer if len(x.dims) > 1)
        return any(x.data_type in _NARROW_INTEGERS for x in matrices)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        what = f"the tensor {tensor.name!r}"
        if len(tensor.dims) > MAX_RANK:
            raise UnsupportedError(f"{what} has more than {MAX_RANK} axes")
        try:
            if any(dim < 0 for dim in tensor.dims):
                raise ValueError("a size is negative")
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            bits = next((n for name, n in _PACKED_BITS.items() if name in dtype.name), None)
            length = -(-math.prod(tensor.dims) * (bits or dtype.itemsize * 8) // 8)
            if (stored := self._stored(tensor, length)) is None:
                return _normalized(onnx.numpy_helper.to_array(tensor))
            if bits:
                packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
                packed.raw_data = stored.tobytes()
                return onnx.numpy_helper.to_array(packed)
            array = stored.view(dtype).reshape(tuple(tensor.dims))
            return _normalized(
                array if array.flags.aligned or length > _NEVER_COPIED else array.copy()
            )
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"{what} is damaged ({error}). Export the model again.") from error

    def _open(self, path: Path) -> memoryview:
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if stat.S_ISREG(status.st_mode) and status.st_size:
                    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                # A pipe can be read only once, and a device may never end.
                return memoryview(file.read() if stat.S_ISFIFO(status.st_mode) else b"")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ModelError(f"cannot read {self.name}: {cause}. Check the path.") from error

    def _parse(self, data: memoryview) -> onnx.ModelProto:
        if not data:
            raise ModelError(f"{self.name} is empty. Fetch or export it again.")
        _refuse_pointer(self.name, data)
        try:
            return onnx.ModelProto.FromString(self._without_weights(data, 0, len(data), 0))
        except (_CutOff, DecodeError) as error:
            # Every writer starts with field 1, the version of the format.
            cut = isinstance(error, _CutOff) and data[0] == 1 << 3
            cause = "is cut off, as by a download that stopped" if cut else "is damaged or not ONNX"
            raise ModelError(f"{self.name} {cause}. Fetch or export it again.") from error

    def _without_weights(self, data: memoryview, start: int, end: int, depth: int) -> bytes:
        if depth == len(_WAY_TO_WEIGHTS):
            token = self._token + str(start).encode()
            self._spans[token] = start, end - start
            return token
        parts: list[bytes | memoryview] = []
        key = _WAY_TO_WEIGHTS[depth] << 3 | _SIZED
        for tag, head, body, stop in _fields(data, start, end):
            if tag == key and stop - body > _LARGE:
                inner = self._without_weights(data, body, stop, depth + 1)
                parts += [data[start:head], bytes([key]), _encode_varint(len(inner)), inner]
                start = stop
        return b"".join([*parts, data[start:end]])

    def _stored(self, tensor: onnx.TensorProto, length: int) -> Array | None:
        """The tensor's bytes, if the message does not hold them."""
        if tensor.data_location == tensor.EXTERNAL:
            return self._external(tensor, length)
        if not self._spans or (span := self._spans.get(tensor.raw_data)) is None:
            return None
        if span[1] != length:
            raise ValueError(f"it has {span[1]} bytes where its shape needs {length}")
        stored = np.frombuffer(self._data, np.uint8, length, span[0])
        return stored if length > _NEVER_COPIED else stored.copy()

    def _external(self, tensor: onnx.TensorProto, length: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if self._path is None:
            raise ModelError(
                f"the weights are in the external file {location!r}. Give the model as a path,"
                " so that the file can be found beside it."
            )
        path = self._beside(self._path, location)
        self.weights_files.add(path)
        if offset < 0 or int(entries.get("length", length)) != length:
            raise ValueError("its place in the weights file does not suit its shape")
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise ModelError(f"the weights file {path} is not a regular file")
            with open(path, "rb") as file:
                _refuse_pointer(f"the weights file {path}", memoryview(file.read(64)))
                if os.fstat(file.fileno()).st_size < offset + length:
                    raise ModelError(f"the weights file {path} is cut off. Fetch it again.")
                if length <= _LARGE:
                    file.seek(offset)
                    return np.frombuffer(file.read(length), np.uint8)
                return np.frombuffer(self._mapped(path, file.fileno()), np.uint8, length, offset)
        except FileNotFoundError as error:
            message = f"the weights file {path} is missing. Fetch it, and keep it beside the model."
            raise ModelError(message) from error
        except OSError as error:
            raise ModelError(f"cannot read the weights file {path}: {error.strerror}") from error

    def _mapped(self, path: Path, descriptor: int) -> mmap.mmap:
        """One mapping for each file, since a mapping holds a file descriptor."""
        if path not in self._mappings:
            self._mappings[path] = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        return self._mappings[path]

    def _dense(self, tensor: onnx.SparseTensorProto) -> Array:
        values, places = self.array(tensor.values), self.array(tensor.indices)
        if math.prod(tensor.dims) > _MAX_DENSE:
            raise UnsupportedError(f"a sparse tensor has more than {_MAX_DENSE} elements")
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if places.ndim == 2:
                places = np.ravel_multi_index(tuple(places.T), dense.shape)
            dense.reshape(-1)[places] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"a sparse tensor is damaged ({error})") from error
        return dense


def _normalized(array: Array) -> Array:
    """Generated code takes a bool to be 0 or 1, whatever byte the file has."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == np.bool_ else array


def _refuse_pointer(name: str, data: memoryview) -> None:
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise ModelError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def _beside(model: Path, location: str) -> Path:
    """The file that `location` names, which must lie in the model's folder.

    In a Hugging Face cache the model and its weights are links into one folder of blobs, so the
    folder that the model really lies in counts too.
    """
    written = PurePosixPath(location.replace("\\", "/"))
    path = model.parent / written
    if location and "\0" not in location and not PureWindowsPath(location).anchor:
        real = Path(os.path.realpath(path))
        folders = os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))
        if ".." not in written.parts and any(map(real.is_relative_to, folders)):
            return path
    raise ModelError(
        f"the weights file {location!r} lies outside the model's folder, so it is not read."
        " Save the model again with its weights beside it."
    )


def _fields(data: memoryview, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field of a message: its tag, and where the field and its value start and end."""
    while position < end:
        head = position
        tag, body = _decode_varint(data, position, end)
        if tag & 7 in (_VARINT, _SIZED):
            number, position = _decode_varint(data, body, end)
            if tag & 7 == _SIZED:
                body, position = position, position + number
        elif tag & 7 in (_FIXED32, _FIXED64):
            position = body + (4 if tag & 7 == _FIXED32 else 8)
        else:
            raise DecodeError
        if position > end or tag < 8:
            raise _CutOff if position > len(data) else DecodeError
        yield tag, head, body, position


def _decode_varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[position : min(position + 10, end)]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise _CutOff if position + 10 > len(data) else DecodeError


def _encode_varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _encode_varint(rest) if rest else bytes([number])
