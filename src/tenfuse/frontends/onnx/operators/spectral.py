"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.dtypes import DType
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import spectral
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.onnx.registry import Call, element_type, operator
from tenfuse.frontends.primitives import cast

_WINDOWS = {
    "HannWindow": (0.5, 0.5),
    "HammingWindow": (25 / 46, 21 / 46),
    "BlackmanWindow": (0.42, 0.5, 0.08),
}


@operator("DFT", since=17)
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    size = x.shape[views.axis_of(x, axis)]
    if length is not None:
        size = known.size(length, "the transform's length")
    elif inverse and onesided:
        size = 2 * (size - 1)
    return spectral.fourier(x, axis, size, inverse=bool(inverse), onesided=bool(onesided))


@operator("DFT", since=20)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    number = -2 if axis is None else known.integer(axis, "the axis")
    return dft_by_attribute(x, length, axis=number, inverse=inverse, onesided=onesided)


@operator("STFT", since=17)
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """torch's exporter leaves out the last axis of a real signal.

    The window applies in float64. Rounded to float32, a steady frame has frequencies that cancel
    to exactly 0, and vocoders divide one part by the other for the phase.
    """
    wide = along(cast(widen(signal), DType.FLOAT64), 0, 3)
    if wide.rank != 3 or (window is not None and window.rank != 1):
        raise signal.builder.error("needs a signal of rank 3 and a window of rank 1")
    length = wide.shape[1] if window is None else window.shape[0]
    if frame_length is not None:
        length = known.size(frame_length, "the frames' length")
    frames = views.window(wide, 1, length, known.integer(step, "the frames' step"))
    if window is not None:
        window = views.conform(widen(window), 0, length, "frames of {}, a window of {}")
        frames = frames * cast(window, frames.dtype)
    frames = views.transpose(frames, (0, 1, 3, 2))
    spectra = spectral.fourier(frames, 2, length, inverse=False, onesided=bool(onesided))
    return cast(spectra, signal.dtype)


@operator(*_WINDOWS, since=17)
def cosine_window(
    size: Tensor, *, call: Call, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    return _window(size, _WINDOWS[call.op_type], output_datatype, periodic)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _window(size, (alpha, beta), output_datatype, periodic)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    sizes = (views.natural(x.builder, known.size(x, "the filters' shape")) for x in (bands, length))
    filters = spectral.mel_filters(next(sizes), next(sizes), rate, low, high)
    return cast(filters, element_type(output_datatype))


def _window(size: Tensor, coefficients: Sequence[float], dtype: int, periodic: int) -> Tensor:
    length = views.natural(size.builder, known.size(size, "the window's size"))
    window = spectral.cosine_window(size.builder, length, coefficients, periodic=bool(periodic))
    return cast(window, element_type(dtype))
