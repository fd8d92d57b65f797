"""Tasks of one model file that reads an image, and the settings of its image processor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.images import SIDES, Features, sides
from onnxforge.architectures.blocks.layers import Block, conv, linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.graph import Value

TINY_IMAGE_SIZE = 32
_COLOURS = 3

# Takes the base model's module and the image.
ImageBody = Callable[[Net, Value], Features]


def image_input(net: Net) -> Value:
    """Add `pixel_values` with every axis open. Test data has the size in the settings."""
    axes = ("num_channels", *SIDES)
    net.job.axes.update(zip(axes, _image_shape(net.config), strict=True))
    return net.input("pixel_values", net.dtype, ["batch_size", *axes])


def fixed_image_input(net: Net) -> Value:
    """Add `pixel_values` of the size in the settings."""
    return net.input("pixel_values", net.dtype, ["batch_size", *_image_shape(net.config)])


@dataclass(frozen=True)
class ImageModel:
    """A base model of images.

    Attributes:
        base: The prefix of its weights.
        body: Gives its features.
        image: Adds its input.
    """

    base: str
    body: ImageBody
    image: Callable[[Net], Value] = image_input

    def features(self, net: Net) -> Features:
        """Add the image, and run the base model under the root module `net`."""
        return self.body(net.base(self.base), self.image(net))


def feature_extraction(model: ImageModel) -> Task:
    """`last_hidden_state`, as tokens or as a map."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        states, axes = model.features(net)
        net.output("last_hidden_state", states, ["batch_size", *axes])
        return {"model.onnx": net.g}

    return build


def image_classification(model: ImageModel, head: Block) -> Task:
    """`logits` of the labels, from a head that takes the root module and the features."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits = head(net, model.features(net).states)
        net.output("logits", logits, ["batch_size", job.config.labels])
        return {"model.onnx": net.g}

    return build


def classifier_tasks(model: ImageModel, head: Block) -> dict[str, Task]:
    """`image-classification` and `feature-extraction`."""
    return {
        "image-classification": image_classification(model, head),
        "feature-extraction": feature_extraction(model),
    }


def segmentation_tasks(segment: Callable[[Net], Features]) -> dict[str, Task]:
    """`logits` of each place's label. optimum exports the same model under two names."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits, axes = segment(net)
        net.output("logits", logits, ["batch_size", *axes])
        return {"model.onnx": net.g}

    return {"semantic-segmentation": build, "image-segmentation": build}


def masked_image_modeling(model: ImageModel, default_stride: int) -> Task:
    """`reconstruction`: a square of `encoder_stride` pixels for each place of the model's map."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        x, (_, *lengths) = model.features(net)
        stride = net.config.with_defaults(encoder_stride=default_stride).size("encoder_stride")
        colours = net.config.size("num_channels")
        squares = conv(net["decoder.0"], x, (width(x, 1), colours * stride**2), [1, 1])
        image = net.g.DepthToSpace(squares, blocksize=stride, mode="CRD")
        axes = [n * stride if isinstance(n, int) else f"( {n} ) * {stride}" for n in lengths]
        net.output("reconstruction", image, ["batch_size", colours, *axes])
        return {"model.onnx": net.g}

    return build


def perceptron(net: Net, x: Value, size: int) -> Value:
    """A head of detection: three linear maps with a ReLU between each two."""
    for index in range(2):
        x = net.g.Relu(linear(net["layers"][index], x, width(x)))
    return linear(net["layers"][2], x, size)


def box_head(net: Net, x: Value) -> Value:
    """The middle, the width and the height of a box, each as a share of the image."""
    return net.g.Sigmoid(perceptron(net, x, 4))


def is_class(config: Config, name: str) -> bool:
    """Whether the settings name this class of transformers, where a task has several."""
    classes = config.values.get("architectures")
    return isinstance(classes, list) and name in classes


# Gives the settings by which an image processor comes to a height and a width.
Fit = Callable[[int, int], dict[str, Any]]


def stretched(height: int, width: int) -> dict[str, Any]:
    """Resize each side."""
    return {"size": {"height": height, "width": width}}


def uncropped(height: int, width: int) -> dict[str, Any]:
    """`stretched`, for a class that would go on to crop."""
    return {**stretched(height, width), "do_center_crop": False}


def cropped(height: int, width: int) -> dict[str, Any]:
    """Resize in proportion, and cut out the middle."""
    return {
        "size": {"shortest_edge": max(height, width)},
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
    }


@dataclass(frozen=True)
class ImageProcessor:
    """The settings with which a class of transformers brings any picture to the model's size."""

    class_name: str
    fit: Fit = stretched

    def settings(self, config: Config) -> dict[str, Any]:
        """Those that differ from the defaults of the class."""
        colours, *size = _image_shape(config)
        settings = {"image_processor_type": self.class_name, **self.fit(*size)}
        if colours != _COLOURS:
            settings.update(image_mean=0.5, image_std=0.5, do_convert_rgb=False)
        return settings

    def __call__(self, config: Config) -> FolderFiles:
        """The file `preprocessor_config.json`."""
        return {"preprocessor_config.json": self.settings(config)}


def _image_shape(config: Config) -> tuple[int, int, int]:
    return config.size("num_channels"), *sides(config, "image_size")
