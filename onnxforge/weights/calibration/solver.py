"""Finds the N:M sparse matrix whose outputs are nearest to given ones.

This is least squares under a pattern, solved by ADMM with a rising penalty. Each input is first
scaled to unit energy, so that a weight's magnitude says how much it adds to the output.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from onnxforge.weights.kernel import SparsityPattern, survivors

Matrix = NDArray[np.float32]

# docs/benchmarks.md says on what these were chosen.
# The pull towards the dense weights: a fixed part, and one that grows as rows get scarce.
_DAMPING = 0.1
_DAMPING_PER_INPUT_PER_ROW = 0.3
# An input counts as having at least this share of the mean energy, however quiet the samples are.
_ENERGY_FLOOR = 0.01
_PENALTIES = (0.1, 0.17, 0.3, 0.5, 0.9, 2.0)
_STEPS_PER_PENALTY = 6
_REFINING_STEPS = 10
_SMALLEST_SPLIT = 128


class LeastSquares:
    """The sums that one layer's fit needs. Their size does not depend on the number of rows."""

    def __init__(self, dense: Matrix) -> None:
        """`dense` has a row for each input, and a column for each output."""
        self.dense = dense
        self.rows = 0
        self._hessian = np.zeros((len(dense), len(dense)), np.float32)
        self._pull = np.zeros_like(dense)

    def add(self, inputs: Matrix, shortfall: Matrix) -> None:
        """Count rows of inputs, with what the dense weights' outputs for them lack."""
        self.rows += len(inputs)
        self._hessian += inputs.T @ inputs
        self._pull += inputs.T @ shortfall

    @property
    def is_finite(self) -> bool:
        """Whether the rows and their squares were finite."""
        return bool(np.isfinite(self._hessian.trace()) and np.isfinite(self._pull).all())

    def solve(self, pattern: SparsityPattern) -> Matrix:
        """Return the sparse weights. This uses the sums up."""
        hessian, diagonal = self._hessian, np.diag_indices(len(self.dense))
        energy = hessian[diagonal]
        norms = np.sqrt(energy + (_ENERGY_FLOOR * energy.mean() or 1))[:, None]
        hessian /= norms
        hessian /= norms.T
        scarcity = len(self.dense) / max(self.rows, 1)
        hessian[diagonal] = 1 + _DAMPING + _DAMPING_PER_INPUT_PER_ROW * scarcity
        start = self.dense * norms
        target = hessian @ start + self._pull / norms
        sparse, keep = _choose_pattern(hessian, target, start, pattern)
        fitted = _refine(hessian, target, sparse, keep)
        fitted /= norms
        return fitted


def _choose_pattern(
    hessian: Matrix, target: Matrix, start: Matrix, pattern: SparsityPattern
) -> tuple[Matrix, NDArray[np.bool_]]:
    sparse, dual, previous = start, np.zeros_like(start), _PENALTIES[0]
    for penalty in _PENALTIES:
        shifted = hessian.copy()
        shifted[np.diag_indices(len(shifted))] += penalty
        inverse = _invert(shifted)
        free = inverse @ target
        inverse *= penalty
        dual *= previous / penalty
        previous = penalty
        for _ in range(_STEPS_PER_PENALTY):
            dual += inverse @ (sparse - dual)
            dual += free
            keep = survivors(np.abs(dual).reshape(-1), pattern, dual.shape[1]).reshape(dual.shape)
            sparse = dual * keep
            dual -= sparse
    return sparse, keep


def _refine(hessian: Matrix, target: Matrix, sparse: Matrix, keep: NDArray[np.bool_]) -> Matrix:
    """Fit the values that stay by conjugate gradients, each column by itself."""
    tiny = np.finfo(np.float32).tiny
    residual = (target - hessian @ sparse) * keep
    direction, size = residual.copy(), np.einsum("ij,ij->j", residual, residual)
    for _ in range(_REFINING_STEPS):
        image = (hessian @ direction) * keep
        step = size / np.maximum(np.einsum("ij,ij->j", direction, image), tiny)
        sparse += step * direction
        residual -= step * image
        last, size = size, np.einsum("ij,ij->j", residual, residual)
        direction = residual + size / np.maximum(last, tiny) * direction
    return sparse


def _invert(matrix: Matrix) -> Matrix:
    """Invert a positive definite matrix, which is used up.

    numpy's own inverse works in float64 and ignores the symmetry, so it is much slower.
    """
    factor = _inverse_cholesky_factor(matrix)
    return factor.T @ factor


def _inverse_cholesky_factor(matrix: Matrix) -> Matrix:
    """In place, by halves. Inverting the halves themselves would lose all digits of float32."""
    if len(matrix) <= _SMALLEST_SPLIT:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return matrix
    half = len(matrix) // 2
    first, below, second = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    lower = below @ _inverse_cholesky_factor(first).T
    second -= lower @ lower.T
    below[:] = -(_inverse_cholesky_factor(second) @ lower @ first)
    matrix[:half, half:] = 0
    return matrix
