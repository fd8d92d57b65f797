"""What describes one of timm's nets, and how it reads the `model_args` of a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.config import Config, Schema

# Every net takes these. The top level of `config.json` gives the defaults of the first two.
_COMMON_ARGUMENTS: Mapping[str, Any] = {"in_chans": 3, "num_classes": 1000, "global_pool": "avg"}
# What the shared layers read, for a net that has no argument for it.
_COMMON_FIXED: Mapping[str, Any] = {
    "act_layer": "relu",
    "norm_eps": 1e-5,
    "output_stride": 32,
    "pad_type": "",
    "width_divisor": 1,
}
_LARGEST_SCALE = 10_000
_TRAINING_ONLY = frozenset(
    {
        "bn_momentum",
        "drop_block_rate",
        "drop_path_rate",
        "drop_rate",
        "memory_efficient",
        "proj_drop_rate",
        "zero_init_last",
    }
)


@dataclass(frozen=True)
class TimmNet:
    """One net.

    Attributes:
        name: timm's name for it.
        summary: What sets it apart, in one line.
        body: Gives the last map, from the root module and the image.
        head: Gives the logits, from the root module and that map.
        tiny: The `model_args` of the tiny model.
        arguments: The `model_args` that are implemented, with their values in the published net.
            `width_divisor` is ours, for widths that no argument of timm's reaches.
        fixed: Settings that the layers read and that `model_args` may not change.
        side: The side of the images that the published net was trained on.
        tiny_side: The side of the tiny model's test images. Its last map is then 2 by 2.
    """

    name: str
    summary: str
    body: Block
    head: Block
    tiny: Mapping[str, Any]
    arguments: Mapping[str, Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    side: int = 224
    tiny_side: int = 64

    def settings(
        self, model_args: Mapping[str, Any], source: str, image_size: Sequence[int] = ()
    ) -> Config:
        """The settings that the layers read, with these arguments over the published ones."""
        given = {name: value for name, value in model_args.items() if name not in _TRAINING_ONLY}
        return read_arguments(
            given,
            {**_COMMON_ARGUMENTS, **self.arguments},
            source,
            "model_args.",
            fixed={**_COMMON_FIXED, **self.fixed, "image_size": list(image_size)},
        ).aliased(num_channels="in_chans")


def read_arguments(
    given: Mapping[str, Any],
    arguments: Mapping[str, Any],
    source: str,
    prefix: str,
    fixed: Mapping[str, Any] | None = None,
) -> Config:
    """Read keyword arguments over their defaults, and refuse any that is not implemented."""
    fixed = fixed or {}
    config = Config(Schema("timm", {**fixed, **arguments}), given, source, prefix)
    for name, value in given.items():
        if name not in arguments and (name not in fixed or value != fixed[name]):
            implemented = ", ".join(sorted(arguments)) or "none"
            config.refuse(name, f"the arguments that are implemented here are: {implemented}")
    return config


def nested_arguments(
    config: Config, name: str, arguments: Mapping[str, Any], index: int | None = None
) -> Config:
    """`read_arguments` for the object that one argument holds, or holds at `index` of a list."""
    given = config.get(name) if index is None else config.get(name)[index]
    if not isinstance(given, dict):
        config.refuse(name, "it must be an object" if index is None else "it must hold objects")
    place = name if index is None else f"{name}[{index}]"
    return read_arguments(given, arguments, config.source, f"{config.prefix}{place}.")


def sizes_of(config: Config, name: str, count: int) -> tuple[int, ...]:
    """A list of exactly `count` positive whole numbers."""
    sizes = config.sizes(name)
    if len(sizes) != count:
        config.refuse(name, f"it must have {count} numbers")
    return sizes


def width_scale(config: Config, name: str) -> float:
    """A number from which widths are worked out, small enough for those to be sizes."""
    if config.number(name) > _LARGEST_SCALE:
        config.refuse(name, f"it must be at most {_LARGEST_SCALE:,}")
    return config.number(name)
