"""Give timm the weights of a folder that we built, and compare the two.

The published layouts are too large for CI. To compare those, each at two sizes, run

    python -m tests.parity.timm_reference [NAME...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from onnxforge.architectures.timm.default_timm_config import NET_NAMES, find_net
from tests.architectures.helpers import open_session
from tests.parity import harness
from tests.parity.timm_import import timm

# These take only sides that halve evenly, in timm too.
EVEN_SIDES_ONLY = ("dla102", "hrnet_w18", "tresnet_l")


def build_from(name, scratch, document):
    """The folder that a config.json gives with seeded weights."""
    (scratch / "settings").mkdir()
    (scratch / "settings/config.json").write_text(json.dumps({"architecture": name, **document}))
    return harness.build(f"timm/{name}", scratch / "configured", checkpoint=scratch / "settings")


def save_checkpoint(folder, into):
    """Save a folder's settings and weights as timm would."""
    into.mkdir()
    (into / "config.json").write_bytes((folder / "config.json").read_bytes())
    weights = {name: np.ascontiguousarray(x) for name, x in harness.stored_weights(folder).items()}
    save_file(weights, into / "model.safetensors")
    return into


def reference_of(folder, scratch):
    """timm's net for a folder, loaded from a checkpoint unless timm has no such widths."""
    checkpoint = save_checkpoint(folder, scratch / "checkpoint")
    document = json.loads((folder / "config.json").read_text())
    if "width_divisor" not in document.get("model_args", {}):
        return timm.create_model(f"local-dir:{checkpoint}", pretrained=True).eval()
    return _narrowed(document, harness.stored_weights(folder))


def _narrowed(document, weights):
    """timm's published net, with each tensor replaced by our narrower one."""
    arguments = {"num_classes": document["num_classes"], **document["model_args"]}
    divisor = arguments.pop("width_divisor")
    if document["architecture"] == "fbnetc_100":
        arguments.setdefault("bn_eps", 1e-3)  # what timm takes whenever it loads weights
    with torch.device("meta"):
        model = timm.create_model(document["architecture"], **arguments).eval()
    names = {name for name in model.state_dict() if not name.endswith("num_batches_tracked")}
    assert names == weights.keys()
    for name, array in weights.items():
        module, _, leaf = name.rpartition(".")
        tensor = torch.nn.Parameter(torch.tensor(array), requires_grad=False)
        setattr(model.get_submodule(module), leaf, tensor)
    for module in model.modules():
        _fit_counts(module, divisor)
    return model


def _fit_counts(module, divisor):
    """Bring the counts that a module keeps beside its tensors in line with those."""
    if isinstance(module, torch.nn.Conv2d):
        is_depthwise = module.groups == module.in_channels > 1
        module.out_channels = len(module.weight)
        module.groups = module.out_channels if is_depthwise else max(module.groups // divisor, 1)
    elif isinstance(module, torch.nn.GroupNorm):
        module.num_groups //= divisor
    elif isinstance(module, timm.layers.MixedConv2d):
        module.splits = [part.weight.shape[0 if part.groups > 1 else 1] for part in module.values()]
    elif hasattr(module, "expand_chs"):
        module.expand_chs = len(module.conv_exp.conv.weight)


def image_sizes(name, side):
    """A square, and an oblong whose sides are odd where the net allows that."""
    return [(side, side), (side + 32, side) if name in EVEN_SIDES_ONLY else (side + 11, side + 27)]


def assert_same_logits(folder, reference, sizes, tolerance=harness.TOLERANCE, colours=3):
    """Compare at each size, on images that give other logits. Gives the largest difference."""
    session, errors = open_session(folder / "model.onnx"), []
    for size in sizes:
        images = np.random.default_rng(0).standard_normal((2, colours, *size), np.float32)
        images[1] = 0.5 * images[1] + 0.5
        with torch.no_grad():
            expected = reference(torch.tensor(images)).numpy()
        assert np.abs(expected[0] - expected[1]).max() > 0.005, "the image has faded"
        actual = harness.run(session, {"pixel_values": images})["logits"]
        harness.assert_close(f"logits at {size}", actual, expected, tolerance)
        errors.append(np.abs(actual - expected).max())
    return max(errors)


def check_published_layout(name):
    """Compare the full-size net, with seeded weights."""
    with tempfile.TemporaryDirectory() as scratch:
        published = timm.get_pretrained_cfg(name).to_dict(remove_source=True)
        folder = build_from(name, Path(scratch), {"pretrained_cfg": published})
        reference = reference_of(folder, Path(scratch))
        return assert_same_logits(folder, reference, image_sizes(name, find_net(name).tiny_side))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or NET_NAMES:
        print(f"{name}: within {check_published_layout(name):.1e}", flush=True)
