"""Fourier transforms and windows."""

from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, axis_in, integer, kernel
from onnxforge.tensors.dtypes import dtype_of


def _complex(x: Array) -> Any:
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def _pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


@kernel("DFT", wide=True)
def _dft(node: KernelNode, x: Array, length: Any = None, given: Any = None) -> Array:
    axis = axis_in(x.ndim, node.get("axis", -2 if given is None else given))
    size, signal = None if length is None else integer(length), _complex(x)
    if not node["onesided"]:
        return _pairs((np.fft.ifft if node["inverse"] else np.fft.fft)(signal, size, axis))
    if node["inverse"]:
        if size is not None and x.shape[axis] > size // 2 + 1:
            raise NotImplementedError(
                "the spec does not say which frequencies a short length drops"
            )
        return np.fft.irfft(signal, size, axis)[..., None]
    if x.shape[-1] == 2:
        raise ValueError("a one-sided transform takes a real signal")
    return _pairs(np.fft.rfft(signal, size, axis))


@kernel("STFT", wide=True)
def _stft(node: KernelNode, x: Array, step: Array, window: Any = None, length: Any = None) -> Array:
    if length is None and window is None:
        raise NotImplementedError("nothing gives the length of a frame")
    size = len(window) if length is None else integer(length)
    signal = _complex(x) if x.ndim == 3 else x
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)[:, :: integer(step)]
    spectrum = np.fft.fft(frames if window is None else frames * window)
    return _pairs(spectrum[..., : size // 2 + 1] if node["onesided"] else spectrum)


@kernel("HannWindow HammingWindow BlackmanWindow")
def _window(node: KernelNode, size: Array) -> Any:
    count = integer(size)
    angle = 2 * np.pi * np.arange(count) / (count if node["periodic"] else count - 1)
    constant, first, second = {
        "HannWindow": (0.5, 0.5, 0),
        "HammingWindow": (node.get("alpha", 25 / 46), node.get("beta", 21 / 46), 0),
        "BlackmanWindow": (0.42, 0.5, 0.08),
    }[node.op_type]
    window = constant - first * np.cos(angle) + second * np.cos(2 * angle)
    return window.astype(dtype_of(node["output_datatype"]).numpy)
