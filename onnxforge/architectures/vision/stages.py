"""What the models share whose map shrinks and widens from one stage to the next."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from onnxforge.architectures.architecture import TinySizes
from onnxforge.architectures.blocks.images import Window, channels
from onnxforge.architectures.blocks.layers import conv
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import TINY_IMAGE_SIZE
from onnxforge.graph import Value

# These models take an image of any size. `image_size` is that of test data and of the processor.
IMAGE = {"num_channels": 3, "image_size": 224}
TINY_STAGES = 2
POINT = Window(kernel=1, stride=1)


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """Two stages of `layers` layers. The second is `hidden_size` wide, and the first half that."""
    return {
        "hidden_sizes": [(sizes.hidden_size + 1) // 2, sizes.hidden_size],
        "depths": [sizes.layers] * TINY_STAGES,
        "image_size": TINY_IMAGE_SIZE,
    }


def stage_configs(config: Config, count: int, *lists: str) -> list[Config]:
    """`per_stage`, for a model whose stages have `hidden_sizes` and `depths` too."""
    named = config.aliased(hidden_size="hidden_sizes", num_hidden_layers="depths")
    return per_stage(named, count, ("hidden_sizes", "depths", *lists))


def per_stage(config: Config, count: int, lists: Iterable[str]) -> list[Config]:
    """The settings of each stage, in which each of `lists` has one value."""
    columns = {}
    for name in lists:
        values = config.schema.defaults[name] if config.get(name) is None else config.get(name)
        if not isinstance(values, list) or len(values) < count:
            config.refuse(name, f"it must be a list with a value for each of {count} stages")
        columns[name] = values
    rows = ({name: values[index] for name, values in columns.items()} for index in range(count))
    return [replace(config, values={**config.values, **row}) for row in rows]


def slide(net: Net, x: Value, size: int, window: Window, bias: bool = True) -> Value:
    """A square convolution to `size` channels."""
    kernel, stride, padding = window
    widths = (channels(net, x), size)
    return conv(net, x, widths, [kernel, kernel], stride=stride, padding=padding, bias=bias)


def depthwise(net: Net, x: Value, kernel: int) -> Value:
    """A square convolution of each channel alone, which keeps the size of the map."""
    size = channels(net, x)
    return conv(net, x, (size, size), [kernel, kernel], padding=kernel // 2, groups=size)


def widened(config: Config, ratio: str) -> int:
    """The width inside a stage's feed-forward, which is that of the stage times a setting."""
    inner = int(config.size("hidden_size") * config.number(ratio))
    if inner < 1:
        config.refuse(ratio, "it leaves a feed-forward no channel")
    return inner
