"""Proposers for Fourier transforms and their windows."""

from typing import Any

import numpy as np

from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.tensors.dtypes import dtype_of


@proposes("DFT")
def _dft(p: Proposal) -> list[Any]:
    shape = [*p.several(p.between(2, 3), 2, 6), p.between(1, 2)]
    x = p.first(3, 4, fits=lambda value: value.shape[-1] <= 2, shape=shape)
    if not p.vary("inverse", 0, 1) and x.shape[-1] == 1:
        p.vary("onesided", 0, 1, 1)
    axis = p.maybe(p.pick(p.between(1, x.rank - 2), -2))
    length = p.integers(p.between(2, 8), 1) if p.chance(0.4) else None
    return [x, length, *p.listed("axis", axis)]


@proposes("STFT")
def _stft(p: Proposal) -> list[Any]:
    shape = [p.between(1, 2), p.between(4, 12), p.between(1, 2)]
    x = p.first(3, 3, fits=lambda value: value.shape[2] <= 2 < value.shape[1], shape=shape)
    p.set("onesided", 0 if x.shape[2] == 2 else p.between(0, 1))
    length = p.between(2, min(x.shape[1], 6))
    window, stated = p.tensor(2, [length], (0, 1)), p.integers(length, 3)
    frame = p.pick((window, None), (None, stated), (window, stated))
    return [x, p.integers(p.between(1, 3), 1), *frame]


@proposes("BlackmanWindow HammingWindow HannWindow")
def _window(p: Proposal) -> list[Any]:
    p.vary("periodic", 0, 0, 1)
    p.vary("output_datatype", dtype_of(p.pick("float32", "float64")).number)
    return [p.integers(p.between(3, 9), 0)]


@proposes("MelWeightMatrix")
def _mel(p: Proposal) -> list[Any]:
    counts = p.between(2, 6), p.pick(16, 31, 64), 8192
    edges = p.pick(0, 90), p.pick(3000, 3900)
    return [
        *(p.integers(count, 0) for count in counts),
        *(np.array(hz, np.float32) for hz in edges),
    ]
