"""Where a model's weights come from: the seed, or a checkpoint under any of their names."""

import re
from collections.abc import Collection, Iterator, Sequence

from onnxforge.architectures.checkpoint import Checkpoint, CheckpointWeight
from onnxforge.errors import UnsupportedError

# What older checkpoints call the last parts of a name.
_FORMER_ENDINGS = {
    "LayerNorm.weight": "LayerNorm.gamma",
    "LayerNorm.bias": "LayerNorm.beta",
    "backbone.embeddings.weight": "backbone.embedding.weight",
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
    **{
        f"attentions.0.{name}.{part}": f"attentions.0.{former}.{part}"
        for name, former in (
            ("to_q", "query"),
            ("to_k", "key"),
            ("to_v", "value"),
            ("to_out.0", "proj_attn"),
        )
        for part in ("weight", "bias")
    },
}
# What fp8 and mxfp4 checkpoints add to the name of a weight, for its scales.
_QUANTIZED_ENDINGS = ("_scale_inv", "_scale", "_scales")
# What models work out for themselves, though checkpoints hold it beside the weights.
_BUFFERS = re.compile(
    r"(^|\.)(position_ids|token_type_ids|num_batches_tracked|relative_position_index|inv_freq"
    r"|attn\.bias|attention\.bias|masked_bias|causal_mask|_float_tensor)$"
)


class MissingWeightError(UnsupportedError):
    """The checkpoint has no tensor for a weight of the model."""


class Weights:
    """Resolves the full name of a weight to the tensor that a checkpoint holds for it."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self._checkpoint = checkpoint
        self._tied: dict[str, Sequence[str]] = {}
        self._optional_prefixes: dict[str, str] = {}
        self._used: set[str] = set()

    @property
    def is_stored(self) -> bool:
        """Whether the weights are a checkpoint's, and not seeded."""
        return self._checkpoint is not None and self._checkpoint.tensors is not None

    def tie(self, names: Sequence[str]) -> None:
        """Make these names one weight, which goes by the first."""
        self._tied.update(dict.fromkeys(names, names))

    def allow_without(self, prefix: str, shortened: str) -> None:
        """Look for the names under `prefix` under `shortened` too."""
        self._optional_prefixes[prefix] = shortened

    def names(self, name: str) -> Sequence[str]:
        """The names that are tied to this one, itself included."""
        return self._tied.get(name, (name,))

    @property
    def seeded(self) -> bool:
        """Whether there are no stored tensors, so that every weight comes from the seed."""
        return self._checkpoint is None or self._checkpoint.tensors is None

    def stores(self, name: str) -> bool:
        """Whether the checkpoint has a tensor for this name. Some weights are optional."""
        tensors = self._checkpoint.tensors if self._checkpoint else None
        return tensors is not None and any(spelt in tensors for spelt in self._spellings(name))

    def find(self, name: str, shape: tuple[int, ...]) -> CheckpointWeight | None:
        """The stored tensor, or None when the weights are seeded."""
        if self._checkpoint is None or self._checkpoint.tensors is None:
            return None
        for spelling in self._spellings(name):
            for ending in _QUANTIZED_ENDINGS:
                if spelling + ending in self._checkpoint.tensors:
                    raise UnsupportedError(
                        f"{self._checkpoint.folder}: the weight '{spelling}' is quantized, as "
                        f"'{spelling}{ending}' shows, which is not supported; save it in floats"
                    )
            tensor = self._checkpoint.tensors.get(spelling)
            if tensor is not None:
                tensor.check(shape)
                self._used.update(self._spellings(name))
                return tensor
        raise MissingWeightError(
            f"{self._checkpoint.folder}: the weight '{name}' {list(shape)} is missing from the "
            f"safetensors files; {self._advice(name, self._checkpoint.tensors)}"
        )

    def unused(self) -> list[str]:
        """The checkpoint's weights that `find` has not been asked for, under any of their names."""
        tensors = self._checkpoint.tensors if self._checkpoint else None
        return sorted(
            name for name in (tensors or {}) if name not in self._used and not _BUFFERS.search(name)
        )

    def _advice(self, name: str, stored_names: Collection[str]) -> str:
        """Point to a name under another prefix, where the checkpoint has one."""
        endings = tuple(f".{spelling}" for spelling in self._spellings(name))
        for stored in sorted(stored_names):
            if stored.endswith(endings):
                return f"they have '{stored}', whose prefix is not that of this model and task"
        return "check that config.json describes them, and that they have the head of this task"

    def _spellings(self, name: str) -> Iterator[str]:
        for tied in self.names(name):
            for spelling in (tied, *self._shortened(tied)):
                yield spelling
                for ending, former in _FORMER_ENDINGS.items():
                    if spelling.endswith(ending):
                        yield spelling.removesuffix(ending) + former

    def _shortened(self, name: str) -> Iterator[str]:
        for prefix, shortened in self._optional_prefixes.items():
            if name.startswith(prefix):
                yield shortened + name.removeprefix(prefix)
