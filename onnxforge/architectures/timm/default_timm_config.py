"""Find timm's nets by name, and make an architecture of each from timm's `config.json`."""

import importlib
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild
from onnxforge.architectures.tasks.image import image_input
from onnxforge.architectures.timm.definition import TimmNet, sizes_of

# Listed here, so that looking up one net imports only its family.
_FAMILIES: Mapping[str, tuple[str, ...]] = {
    "bit": ("resnetv2_50x1_bit",),
    "cspnet": ("cspdarknet53", "cspresnet50", "cspresnext50"),
    "densenet": ("densenet121", "dpn107"),
    "dla": ("dla102",),
    "efficientnet": (
        "efficientnet_b1_pruned",
        "fbnetc_100",
        "mixnet_s",
        "mnasnet_100",
        "mobilenetv2_100",
        "mobilenetv3_small_050",
        "spnasnet_100",
        "tf_efficientnet_b0",
    ),
    "hrnet": ("hrnet_w18",),
    "inception": ("inception_resnet_v2", "inception_v3", "inception_v4"),
    "nasnet": ("nasnetalarge", "pnasnet5large"),
    "regnet": ("regnetx_002", "regnety_002"),
    "resnet": (
        "ecaresnet101d",
        "res2net101_26w_4s",
        "res2next50",
        "resnest101e",
        "resnet18",
        "senet154",
        "seresnext26d_32x4d",
        "wide_resnet101_2",
    ),
    "tresnet": ("tresnet_l",),
    "xception": ("xception41",),
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names}
NET_NAMES = tuple(sorted(_FAMILY_OF))

_DEFAULT_NET = "resnet18"
_TINY_CLASSES = 10
# timm writes no model type. This is the one under which transformers loads timm's nets.
_SCHEMA = Schema("timm_wrapper", defaults={})
_AVERAGES = ("avg", "fast")


def find_net(name: str) -> TimmNet:
    """The net of one of `NET_NAMES`."""
    nets: list[TimmNet] = importlib.import_module(f"{__package__}.{_FAMILY_OF[name]}").NETS
    return next(net for net in nets if net.name == name)


def net_architecture(name: str) -> Architecture:
    """The architecture that builds one net, and refuses the checkpoint of any other."""
    return _architecture(name, find_net(name).summary, only=name)


def _architecture(name: str, summary: str, only: str | None) -> Architecture:
    return Architecture(
        name=name,
        summary=summary,
        schema=_SCHEMA,
        tiny=lambda sizes: _tiny(find_net(only or _DEFAULT_NET)),
        tasks={"image-classification": partial(_classify, only)},
        preprocessors=[],
        without=tuple(size.name for size in fields(TinySizes)),
    )


def _tiny(net: TimmNet) -> dict[str, Any]:
    return {
        "architecture": net.name,
        "model_args": dict(net.tiny),
        "num_classes": _TINY_CLASSES,
        "pretrained_cfg": {"input_size": [3, net.tiny_side, net.tiny_side]},
    }


def _named_net(config: Config, only: str | None) -> TimmNet:
    stated = config.stated("architecture")
    if stated is None and only is not None:
        return find_net(only)
    # The tag of the weights may follow the name, as in resnet18.a1_in1k.
    name = stated.partition(".")[0] if isinstance(stated, str) else None
    if name not in NET_NAMES:
        config.refuse("architecture", "it must be a net that `onnxforge list 'timm/*'` shows")
    if only not in (None, name):
        config.refuse("architecture", f"this is timm/{only}; build it as timm/{name}")
    return find_net(name)


def _settings(config: Config, net: TimmNet) -> Config:
    """What timm passes to the net when it loads this file, and the size of its images."""
    # Older files, and optimum's, have the content of pretrained_cfg at their top level.
    defaults = {"input_size": [3, net.side, net.side], "num_classes": 1000}
    schema = Schema(net.name, defaults, only={"label_offset": (None, 0)})
    if "pretrained_cfg" in config.values:
        pretrained = config.section("pretrained_cfg", schema)
    else:
        pretrained = schema.read(config.values, config.source)
    colours, *sides = sizes_of(pretrained, "input_size", 3)
    classes = config if "num_classes" in config.values else pretrained
    if type(classes.stated("num_classes")) is not int or classes.stated("num_classes") < 0:
        classes.refuse("num_classes", "it must be a whole number, and not negative")
    model_args = {
        "in_chans": colours,
        "num_classes": classes.stated("num_classes"),
        **config.section("model_args", Schema(net.name, {})).values,
    }
    # timm saves the pooling outside model_args too, but does not read it back from there.
    built = model_args.get("global_pool", "avg")
    for place in (config, pretrained):
        saved = place.stated("global_pool")
        if saved not in (None, built) and not (saved in _AVERAGES and built in _AVERAGES):
            place.refuse("global_pool", "it takes effect only in model_args, so put it there too")
    return net.settings(model_args, config.source, sides)


def _classify(only: str | None, job: ModelBuild) -> FolderFiles:
    chosen = _named_net(job.config, only)
    net = job.net().with_config(_settings(job.config, chosen))
    logits = chosen.head(net, chosen.body(net, image_input(net)))
    net.output("logits", logits, ["batch_size", width(logits)])
    return {"model.onnx": net.g}


ARCHITECTURES = [
    _architecture(
        "default-timm-config",
        "The timm net that a checkpoint names, and without one timm/resnet18.",
        only=None,
    )
]
