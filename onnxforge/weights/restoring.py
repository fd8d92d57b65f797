"""Fills a stripped model with seeded values that let it run."""

from __future__ import annotations

import gc
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, ModelSource, load_model, markers
from onnxforge.model.tokens import MAX_KEPT_BYTES, SMALL_TENSOR_BYTES
from onnxforge.model.walk import MAIN
from onnxforge.system.atomic_files import check_room
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.system.limits import MAX_RANK, MAX_WRITTEN_BYTES
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.seeded import DEFAULT_SEED, BlockwiseUniform
from onnxforge.weights.analysis import Analysis, Weight, analyse
from onnxforge.weights.batches import BATCH_ELEMENTS
from onnxforge.weights.kernel import SparsityPattern
from onnxforge.weights.prune_axis import NotPrunableError, layout_for, summing_uses
from onnxforge.weights.pruning import prune
from onnxforge.weights.record import Record, unmark
from onnxforge.weights.results import StrPath, TensorReport, WeightsResult, describe, write_result
from onnxforge.weights.saturation import has_fixed_activation_scales
from onnxforge.weights.stored_values import StoredValues
from onnxforge.weights.synthesis import Ranges, comes_first, is_damped
from onnxforge.wording import describe_size

# A statically quantized model is run to check it, if it has at most this many bytes of weights.
_LARGEST_PROBED = 2**26
_DRAWS = 12
# Activations may be lost below one step, or beyond the last, so later draws vary the layers' gain.
_SCALE_GAINS = (1.0, 1.0, 2.0, 0.5)


@paused_gc()
def restore_weights(
    model: ModelSource,
    output: StrPath | None = None,
    *,
    seed: int = DEFAULT_SEED,
    max_size: int = MAX_WRITTEN_BYTES,
    external_data_dir: StrPath | None = None,
    external_data: ExternalData | None = None,
) -> WeightsResult:
    """Give each stripped weight seeded values, and remove the markers.

    The values follow the recorded statistics and sparsity, or else the weight's role. A model
    whose weights would take more than `max_size` bytes is refused.
    """
    loaded = load_model(model, external_data_dir=external_data_dir)
    analysis = analyse(loaded)
    stripped = [weight for weight in analysis.weights if weight.stored.is_stripped]
    _check_size(loaded, [weight.stored for weight in stripped], max_size, output)

    size = sum(weight.stored.size for weight in analysis.weights)
    if stripped and size <= _LARGEST_PROBED and has_fixed_activation_scales(analysis):
        filled = _fill_until_lively(loaded, seed)
    else:
        filled = _fill(loaded, analysis, seed, 0)
    return write_result(
        filled.model, output, external_data, lambda: filled.reports, filled.warnings
    )


class _Filled(NamedTuple):
    model: Model
    reports: list[TensorReport]
    warnings: list[str]


def _fill_until_lively(model: Model, seed: int) -> _Filled:
    """Draw again if the outputs are constant, as activations' scales were set for other weights."""
    from onnxforge.weights.probing import PROBES, distinct_outputs  # It loads the runtimes.

    def drawn(draw: int) -> tuple[_Filled, list[int]]:
        gc.collect()  # An earlier draw's copy is held by cycles, and the collector may be paused.
        copy = model.copy()
        return _fill(copy, analyse(copy), seed, draw), distinct_outputs(copy)

    best, counts = drawn(0)
    if 1 not in counts:
        return best
    for filled, new_counts in map(drawn, range(1, _DRAWS)):
        if sorted(new_counts) > sorted(counts):
            best, counts = filled, new_counts
        if min(counts) == PROBES:
            break
    if 1 in counts:
        best.warnings.append(
            f"{model.label}: its outputs were the same for different inputs, in each of {_DRAWS} "
            "draws of weights; its quantization may saturate, so try another --seed"
        )
    return best


def _fill(model: Model, analysis: Analysis, seed: int, draw: int) -> _Filled:
    stripped = [weight for weight in analysis.weights if weight.stored.is_stripped]
    restorer = _Restorer(analysis, seed, draw)
    reports = restorer.restore(stripped)
    for weight in analysis.weights:
        holder = weight.stored.holder
        if markers.has_marker(holder):
            unmark(holder)
            reports[weight] = describe(weight, "kept", "it had values, so only its marker went")
    markers.unmark_model(model.proto)

    warnings = restorer.warnings
    if stripped:
        model.forget_origin()
    else:
        warnings.append(f"{model.label}: nothing was restored: it has no stripped weight")
    return _Filled(model, [reports[w] for w in analysis.weights if w in reports], warnings)


class _SmallWeights:
    """New values that go into the proto, drawn many at a time, up to a bound on memory."""

    def __init__(self) -> None:
        self._alike: dict[tuple[int, int], list[tuple[StoredValues, BlockwiseUniform]]] = {}
        self._room = MAX_KEPT_BYTES

    def has_room_for(self, stored: StoredValues) -> bool:
        is_small = 0 < stored.size < min(SMALL_TENSOR_BYTES, self._room)
        return is_small and isinstance(stored.holder, TensorProto)

    def add(self, stored: StoredValues, values: BlockwiseUniform) -> None:
        stored.promise(values)
        self._alike.setdefault((stored.data_type, stored.count), []).append((stored, values))
        self._room -= stored.size

    def store(self) -> None:
        for (_, count), alike in self._alike.items():
            step = -(-BATCH_ELEMENTS // count)
            for start in range(0, len(alike), step):
                weights, values = zip(*alike[start : start + step], strict=True)
                for stored, data in zip(weights, BlockwiseUniform.read_alike(values), strict=True):
                    stored.replace_inline(data)


class _Restorer:
    """Restores one weight at a time, and collects what the user should know."""

    def __init__(self, analysis: Analysis, seed: int, draw: int) -> None:
        self._analysis = analysis
        self._ranges = Ranges(analysis, _SCALE_GAINS[draw % len(_SCALE_GAINS)])
        self._seed, self._draw = seed, draw
        self._small = _SmallWeights()
        self.warnings: list[str] = []

    def restore(self, weights: list[Weight]) -> dict[Weight, TensorReport]:
        reports = {w: self._restore(w) for w in sorted(weights, key=comes_first, reverse=True)}
        self._small.store()
        return reports

    def _restore(self, weight: Weight) -> TensorReport:
        stored = weight.stored
        sparsity = markers.recorded_sparsity(stored.holder)
        record = unmark(stored.holder)
        if record is None:
            self._warn(stored, "has statistics that cannot be read, so it follows its role")
            record = Record()
        if isinstance(stored.holder, TensorProto) and stored.data_type == TensorProto.STRING:
            # Polygraphy marks the strings that a plugin reads, and leaves them where they are.
            stored.holder.ClearField("raw_data")
            return describe(weight, "kept", "text, so only its marker went")

        name = stored.name if stored.graph == MAIN else f"{stored.graph}/{stored.name}"
        bounds = self._ranges.of(weight, record.statistics)
        if self._draw:
            name += f"/draw {self._draw}"
        values = BlockwiseUniform(
            self._seed, name, dtype_of(stored.data_type), stored.count, bounds
        )
        if sparsity is None and self._small.has_room_for(stored):
            self._small.add(stored, values)
        else:
            stored.replace(values, keep_field=False)
        reason = "from its statistics" if record.statistics else "from its role"
        if is_damped(weight):
            reason += ", kept small before Exp"
        if (
            sparsity is not None
            and stored.count
            and self._prune(weight, SparsityPattern(*sparsity))
        ):
            reason += f", {SparsityPattern(*sparsity)} sparse"
        return describe(weight, "restored", reason)

    def _prune(self, weight: Weight, pattern: SparsityPattern) -> bool:
        try:
            uses = summing_uses(weight)
            if not uses:
                raise NotPrunableError("no operator sums over it")
            plan = partial(layout_for, uses[-1], weight, self._analysis, pattern)
            plan()  # Any objection must come now, and not while the model is being written.
            prune(weight.stored, plan)
        except NotPrunableError as error:
            self._warn(weight.stored, f"is marked {pattern} sparse, but stays dense: {error}")
            return False
        return True

    def _warn(self, stored: StoredValues, problem: str) -> None:
        self.warnings.append(f"{stored.model.label}: tensor '{stored.name}' {problem}")


def _check_size(
    model: Model, stripped: list[StoredValues], max_size: int, output: StrPath | None
) -> None:
    for stored in stripped:
        if stored.dtype is None or len(stored.dims) > MAX_RANK or min(stored.dims, default=0) < 0:
            raise ForgeError(
                f"{model.label}: tensor '{stored.name}' cannot be restored: "
                f"its {'dtype' if stored.dtype is None else 'shape'} is not valid"
            )
    size = sum(stored.size for stored in stripped)
    if size > max_size:
        largest = max(stripped, key=lambda stored: stored.size)
        raise ForgeError(
            f"{model.label}: its weights would take {describe_size(size)}, and the limit is "
            f"{describe_size(max_size)}; the largest is '{largest.name}'. "
            "--max-size raises the limit"
        )
    if output is not None:
        check_room(Path(output), size)
