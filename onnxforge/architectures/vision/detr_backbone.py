"""The ResNet under DETR, which is timm's or that of transformers, each with its own names."""

from typing import NamedTuple

from onnxforge.architectures.blocks.images import Features, Window, map_features
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import image_input
from onnxforge.architectures.timm import resnet as timm_resnet
from onnxforge.architectures.vision import resnet

RESNET_SCHEMA = resnet.RESNET.schema.derive("resnet", out_features=None, out_indices=None)
# The section in which transformers 5 describes a net of timm.
_TIMM_SCHEMA = Schema(
    "timm_backbone",
    defaults={"backbone": None, "num_channels": 3, "out_indices": None, "output_stride": None},
    only={"features_only": (True,)},
)
_TIMM_STAGES = 4
_FULL_STRIDE, _DILATED_STRIDE = 32, 16


class _TimmBackbone(NamedTuple):
    """A net of timm, its further arguments, and which maps it gives. The stem's is 0."""

    name: str
    arguments: dict[str, object]
    channels: int
    stride: int
    indices: list[int]


def input_channels(config: Config) -> int:
    """The channels of the image, which the backbone's settings decide."""
    backbone = _described(config)
    return backbone.size("num_channels") if isinstance(backbone, Config) else backbone.channels


def backbone_maps(net: Net) -> list[Features]:
    """Add the image, and give the maps that the settings pick, the finest first."""
    config, backbone = net.config, _described(net.config)
    image = image_input(net.with_config(config.with_values(num_channels=input_channels(config))))
    if isinstance(backbone, Config):
        indices = _resnet_indices(backbone)
        maps = resnet.maps(net.with_config(backbone), image, stage_count=indices[-1])
        return [maps[index] for index in indices]
    name, arguments, channels, stride, indices = backbone
    states = timm_resnet.backbone(
        net, image, name, **arguments, in_chans=channels, output_stride=stride
    )
    return [map_features(states[i], [Window(1, min(2 << i, stride))]) for i in indices]


def _described(config: Config) -> Config | _TimmBackbone:
    """The settings of transformers' ResNet, or those of timm's."""
    if config.get("backbone_config") is not None:
        kinds = {schema.model_type: schema for schema in (RESNET_SCHEMA, _TIMM_SCHEMA)}
        kind = config.section("backbone_config", Schema("backbone", {"model_type": None}))
        section = config.section("backbone_config", kind.choice("model_type", kinds))
        return section if section.schema is RESNET_SCHEMA else _timm_of_section(section)
    if config.flag("use_timm_backbone"):
        return _timm_of_arguments(config)
    if config.get("backbone") not in (None, "resnet50"):
        config.refuse("backbone", "without use_timm_backbone, state the net in backbone_config")
    return config.section("backbone_config", RESNET_SCHEMA)


def _timm_name(config: Config) -> str:
    """A tag after the name picks pretrained weights, which the checkpoint replaces."""
    name = config.get("backbone")
    bare = config.with_values(backbone=name.partition(".")[0]) if isinstance(name, str) else config
    return bare.choice("backbone", {known: known for known in timm_resnet.BACKBONES})


def _timm_of_section(section: Config) -> _TimmBackbone:
    stride = section.size("output_stride", if_null=_FULL_STRIDE)
    channels = section.size("num_channels")
    return _TimmBackbone(_timm_name(section), {}, channels, stride, _timm_indices(section))


def _timm_of_arguments(config: Config) -> _TimmBackbone:
    defaults = {
        "in_chans": config.size("num_channels"),
        "out_indices": list(range(1, _TIMM_STAGES + 1)),
        "output_stride": _DILATED_STRIDE if config.flag("dilation") else _FULL_STRIDE,
    }
    given = config.section("backbone_kwargs", Schema("backbone_kwargs", defaults))
    others = {name: value for name, value in given.values.items() if name not in defaults}
    sizes = given.size("in_chans"), given.size("output_stride")
    return _TimmBackbone(_timm_name(config), others, *sizes, _timm_indices(given))


def _timm_indices(config: Config) -> list[int]:
    indices = _indices(config, _TIMM_STAGES)
    if indices[-1] != _TIMM_STAGES:
        config.refuse("out_indices", "it must end with the last stage")
    return indices


def _resnet_indices(config: Config) -> list[int]:
    count, names = len(config.sizes("depths")), config.get("out_features")
    if names is None:
        return _indices(config, count)
    known = ["stem", *(f"stage{number}" for number in range(1, count + 1))]
    if not isinstance(names, list) or not names or names != [n for n in known if n in names]:
        config.refuse("out_features", f"it must list some of {', '.join(known)}, in that order")
    return [known.index(name) for name in names]


def _indices(config: Config, last: int) -> list[int]:
    """The setting `out_indices`, counted from the stem. By default it is the last stage."""
    listed = config.get("out_indices")
    if listed is None:
        return [last]
    indices: list[int] = []
    if isinstance(listed, list) and all(type(i) is int and -last - 1 <= i <= last for i in listed):
        indices = [index % (last + 1) for index in listed]
    if not indices or indices != sorted(set(indices)):
        config.refuse("out_indices", f"it must list stages from 0 to {last}, in order")
    return indices
