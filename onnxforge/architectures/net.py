"""`Net`, which every block takes: a graph, the settings, and a place among the weights."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnxforge.architectures.config import Config
from onnxforge.architectures.forms.form import Form
from onnxforge.architectures.weight_names import Weights
from onnxforge.errors import UnsupportedError
from onnxforge.graph import Graph, Value
from onnxforge.system.limits import MAX_TABLE_ROWS, BuildLimits
from onnxforge.wording import describe_size

_Made = TypeVar("_Made")
Axes = Sequence[int | str]
# Gives the test data of one input, from its shape.
Example = Callable[[tuple[int, ...]], NDArray[Any]]

# Biases of zero and scales of one would hide a runtime's mistakes with them.
BIAS_RANGE = (-0.25, 0.25)
SCALE_RANGE = (0.75, 1.25)

_EXAMPLE_AXES = {
    "batch_size": 2,
    "text_batch_size": 3,
    "num_choices": 3,
    "sequence_length": 5,
    "past_sequence_length": 3,
    "past_sequence_length + sequence_length": 8,
    "encoder_sequence_length": 7,
    "decoder_sequence_length": 4,
    "past_decoder_sequence_length": 3,
}


@dataclass(frozen=True)
class ModelBuild:
    """One build of one folder.

    Attributes:
        config: The model's settings.
        dtype: The type of its weights and activations.
        weights: Where the weights come from.
        new_graph: Makes an empty graph with the build's seed and opset.
        form: How the graphs are written.
        limits: How large the model may be.
        axes: The size of each symbolic axis in test data. A task adds those that it introduces.
        examples: The test data of each input, by name, for which seeded noise will not do.
    """

    config: Config
    dtype: np.dtype[Any]
    weights: Weights
    new_graph: Callable[[], Graph]
    form: Form = field(default_factory=Form)
    limits: BuildLimits = field(default_factory=BuildLimits)
    axes: dict[str, int] = field(default_factory=_EXAMPLE_AXES.copy)
    examples: dict[str, Example] = field(default_factory=dict)

    def net(self) -> "Net":
        """The root of a new model file."""
        return Net(self, self.new_graph(), self.config)


@dataclass(frozen=True)
class Net:
    """A module of the model: `net["encoder.layer"][0]` holds the weights under that name.

    An initializer is a checkpoint's tensor under its checkpoint name. Only a matrix that MatMul
    needs the other way round is changed: it is stored transposed, and its name ends in `.T`.
    """

    job: ModelBuild
    g: Graph
    config: Config
    prefix: str = ""
    _made: dict[str, Value] = field(default_factory=dict)
    notes: dict[object, Any] = field(default_factory=dict)
    """What the blocks of one model file remember between layers."""

    def __getitem__(self, name: str | int) -> "Net":
        if isinstance(name, int):
            check_layers(name + 1, self.job.limits)
        prefix = self.prefix if name == "" else f"{self.prefix}{name}."
        return Net(self.job, self.g, self.config, prefix, self._made, self.notes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights and activations."""
        return self.job.dtype

    @property
    def style(self) -> str:
        """Which operators to write. Only the blocks ask, never an architecture."""
        return self.job.form.style

    def use_style(self) -> None:
        """Note that the style has made a difference. One that makes none is refused."""
        self.job.form.applied.add("style")

    def once(self, key: object, make: Callable[[], _Made]) -> _Made:
        """What `make` gives, which is called only the first time that this graph sees `key`."""
        place = (id(self.g), key)
        if place not in self.notes:
            self.notes[place] = make()
        made: _Made = self.notes[place]
        return made

    def base(self, name: str) -> "Net":
        """The base model, whose prefix a checkpoint that was saved without a head lacks."""
        module = self[name]
        self.job.weights.allow_without(module.prefix, self.prefix)
        return module

    def layers(self) -> list["Net"]:
        """The module of each of the `num_hidden_layers` layers that are numbered under this one."""
        return [self[index] for index in range(self.config.size("num_hidden_layers"))]

    def with_config(self, config: Config) -> "Net":
        """This module, reading other settings."""
        return replace(self, config=config)

    def on(self, branch: Graph) -> "Net":
        """This module, adding its nodes to a subgraph. The weights stay shared."""
        return replace(self, g=branch)

    def scope(self) -> AbstractContextManager[object]:
        """Name the nodes that are added meanwhile after this module. Fetch weights before it."""
        return self.g.scope(self.prefix[:-1]) if self.prefix else nullcontext()

    def input(
        self, name: str, dtype: DTypeLike, axes: Axes, example: Example | None = None
    ) -> Value:
        """Add a graph input."""
        if example is not None:
            self.job.examples[name] = example
        return self.g.input(name, dtype, list(axes))

    def output(self, name: str, value: Value, axes: Axes) -> None:
        """Add a graph output of the model's dtype."""
        self.g.output(name, value, self.dtype, list(axes))

    def tie(self, *names: str) -> None:
        """Make these weights one, before any of them is used. A checkpoint needs only one."""
        self.job.weights.tie([self.prefix + name for name in names])

    def stores(self, name: str) -> bool:
        """Whether a checkpoint has this weight. With seeded weights, it has none."""
        return self.job.weights.stores(self.prefix + name)

    def weight(self, name: str, shape: Sequence[int], fan_in: int | None = None) -> Value:
        """A weight in torch's layout, where each output sums over all axes but the first."""
        return self.parameter(name, shape, fan_in_range(fan_in or math.prod(shape[1:])))

    def bias(self, name: str, shape: Sequence[int]) -> Value:
        """A weight that is added, seeded around zero."""
        return self.parameter(name, shape, BIAS_RANGE)

    def scale(self, name: str, shape: Sequence[int]) -> Value:
        """A weight that multiplies, seeded around one."""
        return self.parameter(name, shape, SCALE_RANGE)

    def parameter(self, name: str, shape: Sequence[int], between: tuple[float, float]) -> Value:
        """The checkpoint's tensor of this name and shape, or values seeded in a range."""
        name = self.job.weights.names(self.prefix + name)[0]
        stored = self.job.weights.find(name, tuple(shape))
        data = None if stored is None else partial(stored.blocks, self.dtype)
        return self._initializer(name, shape, between, data)

    def transposed(self, name: str, rows: int, columns: int) -> Value:
        """The transpose of the checkpoint's matrix of `rows` by `columns`."""
        full_name = self.prefix + name
        if len(self.job.weights.names(full_name)) > 1:
            return self.g.Transpose(self.weight(name, [rows, columns]), perm=[1, 0])
        stored = self.job.weights.find(full_name, (rows, columns))
        data = None if stored is None else partial(stored.transposed_blocks, self.dtype)
        return self._initializer(f"{full_name}.T", [columns, rows], fan_in_range(columns), data)

    def slab(
        self, name: str, shape: Sequence[int], index: int, between: tuple[float, float]
    ) -> Value:
        """One entry along the first axis of the checkpoint's tensor, named `name[index]`."""
        stored = self.job.weights.find(self.prefix + name, tuple(shape))
        data = None if stored is None else partial(stored.slab(index).blocks, self.dtype)
        return self._initializer(f"{self.prefix}{name}[{index}]", shape[1:], between, data)

    def _initializer(
        self,
        name: str,
        shape: Sequence[int],
        between: tuple[float, float],
        data: Callable[[], Any] | None,
    ) -> Value:
        if name not in self._made:
            if data is None:
                self._count_seeded(name, math.prod(shape) * self.dtype.itemsize)
            self._made[name] = (
                self.g.weight(name, self.dtype, list(shape), between=between)
                if data is None
                else self.g.weight(name, self.dtype, list(shape), data=data)
            )
        return self._made[name]

    def _count_seeded(self, name: str, size: int) -> None:
        total = self.notes["seeded bytes"] = self.notes.get("seeded bytes", 0) + size
        if total > self.job.limits.seeded_bytes:
            raise UnsupportedError(
                f"with {name}, of {describe_size(size)}, its seeded weights pass the limit of "
                f"{describe_size(self.job.limits.seeded_bytes)}. --max-size raises the limit"
            )


def check_layers(count: int, limits: BuildLimits, what: str = "layers") -> None:
    """Refuse a list of more modules than the build allows."""
    if count > limits.layers:
        raise UnsupportedError(
            f"it has more than {limits.layers:,} {what}. --max-layers raises the limit"
        )


def check_tokens(count: int, limits: BuildLimits) -> None:
    """Refuse a tokenizer with more tokens than the build allows."""
    if count > limits.tokens:
        raise UnsupportedError(
            f"vocab_size is {count:,}, and the limit is {limits.tokens:,}. "
            "--max-size raises the limit in proportion"
        )


def check_table(count: int, what: str, limit: int = MAX_TABLE_ROWS) -> None:
    """Refuse to compute a table so long that a setting must be mistyped."""
    if count > limit:
        raise UnsupportedError(f"its settings give {count:,} {what}, and the limit is {limit:,}")


def fan_in_range(fan_in: int) -> tuple[float, float]:
    """The range in which uniform weights keep the variance of their input."""
    bound = math.sqrt(3 / fan_in)
    return -bound, bound
