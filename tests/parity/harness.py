"""Build a folder, load its weights into transformers, and compare the two.

Every weight of transformers' model is first made lively, so one that our model leaves out shows
as a difference. transformers then saves that model, and a build from its checkpoint must give the
same bytes as the seeded one, so both sources of weights are held to the same comparison.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

import onnxforge
from onnxforge.architectures.registry import all_architectures
from onnxforge.model.walk import scopes
from tests.architectures.helpers import as_stored, open_session, recipe_name
from tests.architectures.values import steps_of, with_places

TOLERANCE = 1e-4
OTHER_SIZES = {"hidden_size": 48, "layers": 3, "heads": 6, "vocab_size": 131}
AXES = {"batch_size": 3, "text_batch_size": 2, "num_choices": 2, "sequence_length": 11}

REFERENCES = {
    "audio-classification": "AutoModelForAudioClassification",
    "audio-frame-classification": "AutoModelForAudioFrameClassification",
    "audio-xvector": "AutoModelForAudioXVector",
    "automatic-speech-recognition": "AutoModelForCTC",
    "depth-estimation": "AutoModelForDepthEstimation",
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "image-classification": "AutoModelForImageClassification",
    "image-segmentation": "AutoModelForSemanticSegmentation",
    "image-to-text": "AutoModelForVision2Seq",
    "masked-im": "AutoModelForMaskedImageModeling",
    "multiple-choice": "AutoModelForMultipleChoice",
    "object-detection": "AutoModelForObjectDetection",
    "question-answering": "AutoModelForQuestionAnswering",
    "semantic-segmentation": "AutoModelForSemanticSegmentation",
    "text-classification": "AutoModelForSequenceClassification",
    "text-generation": "AutoModelForCausalLM",
    "text2text-generation": "AutoModelForSeq2SeqLM",
    "token-classification": "AutoModelForTokenClassification",
    "zero-shot-image-classification": "AutoModelForZeroShotImageClassification",
}


@dataclass(frozen=True)
class Case:
    """One row of a parity table.

    `parameters` go to the recipe, over `OTHER_SIZES`. `settings` go into `config.json`, as those
    of a real checkpoint would. `axes` size the inputs, and `reference` names transformers' class
    where the task does not decide it. `attention` picks transformers' implementation of it.
    """

    key: str
    task: str | None = None
    parameters: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)
    reference: str | None = None
    attention: str | None = None

    @property
    def task_name(self):
        return self.task or next(iter(all_architectures()[self.key].tasks))

    def __str__(self):
        changes = [
            f"{name}={value}" for name, value in {**self.parameters, **self.settings}.items()
        ]
        return "-".join([self.key, self.task_name, *changes]).replace(" ", "")


@dataclass(frozen=True)
class Pair:
    """Our folder, and transformers' model with the same weights."""

    case: Case
    folder: Path
    reference: torch.nn.Module

    @property
    def config(self):
        return self.reference.config


def every_task(key, **fields):
    """A case for each task of a key."""
    return [Case(key, task, **fields) for task in all_architectures()[key].tasks]


def for_each(cases):
    """Run a test once for each of these cases."""
    return pytest.mark.parametrize("case", cases, ids=str)


def build(key, into, **parameters):
    """Build a key, and give its folder."""
    onnxforge.build([recipe_name(key)], into, parameters=parameters)
    return Path(into, recipe_name(key))


def load_reference(case, folder, **options):
    """transformers' model for a case, from the checkpoint in a folder."""
    return _reference_class(case).from_pretrained(folder, dtype=torch.float32, **options).eval()


def recipe_parameters(case):
    """The parameters that a case is built with."""
    without = all_architectures()[case.key].without
    sizes = {name: size for name, size in OTHER_SIZES.items() if name not in without}
    return {"task": case.task_name, **sizes, **case.parameters}


def prepare(case, scratch):
    """Build a case with seeded weights, and give transformers the same."""
    folder = build(case.key, scratch / "seeded", **recipe_parameters(case))
    if case.settings:
        document = {**json.loads((folder / "config.json").read_text()), **case.settings}
        (scratch / "settings").mkdir()
        (scratch / "settings" / "config.json").write_text(json.dumps(document))
        folder = _rebuild(case, scratch / "settings", scratch / "configured")
    config = transformers.AutoConfig.from_pretrained(folder, attn_implementation=case.attention)
    model_class = _reference_class(case)
    reference = getattr(model_class, "from_config", model_class)(config).float().eval()
    _load_weights(reference, folder)
    return Pair(case, folder, reference)


def check(case, scratch):
    """The whole comparison for a folder with one `model.onnx`."""
    pair = prepare(case, scratch)
    assert_same_outputs(pair)
    assert_checkpoint_gives_same_model(pair, scratch)


def assert_same_outputs(pair, tolerance=TOLERANCE):
    """Compare on a padded batch and, if the model has a cache, on further steps."""
    session = open_session(pair.folder / "model.onnx")
    axes = input_axes(pair)
    if any(value.name.startswith("past_key_values") for value in session.get_inputs()):
        _compare_cached_steps(pair, session, axes, tolerance)
        return
    left = pair.case.task_name.startswith("text-generation")
    inputs = make_inputs(session, pair.config, axes, pad_left=left)
    expected = run_reference(pair.reference, inputs)
    for name, actual in run(session, inputs).items():
        # What a causal model gives for padding on the left is undefined.
        real = inputs["attention_mask"] == 1 if left else ...
        assert_close(name, actual[real], expected[name].numpy()[real], tolerance)


def assert_checkpoint_gives_same_model(pair, scratch):
    """What transformers saves, in shards, builds to the bytes of the seeded model."""
    pair.reference.save_pretrained(scratch / "checkpoint", max_shard_size="100KB")
    rebuilt = _rebuild(pair.case, scratch / "checkpoint", scratch / "rebuilt")
    for path in pair.folder.glob("*.onnx"):
        same = (rebuilt / path.name).read_bytes() == path.read_bytes()
        assert same, f"{path.name} differs when it is built from the saved checkpoint"


def assert_same_scores(ours, theirs):
    """Two pipelines give the same answers, with nearly the same scores."""
    assert theirs
    assert ours == [{**item, "score": pytest.approx(item["score"], abs=1e-4)} for item in theirs]


def assert_close(name, actual, expected, tolerance=TOLERANCE):
    """The two agree, and would not have done so by being near zero or all alike."""
    assert actual.shape == expected.shape, name
    assert np.abs(expected).max() > 0.05, f"{name} is too near zero to show a mistake"
    assert expected.std() > 0.005, f"{name} is too uniform to show a mistake"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


def run(session, inputs, **axes):
    """The outputs by name. Each must have the shape that its declared axes work out to."""
    inputs = {value.name: inputs[value.name] for value in session.get_inputs()}
    sizes = {
        axis: size
        for value in session.get_inputs()
        for axis, size in zip(value.shape, inputs[value.name].shape, strict=True)
        if isinstance(axis, str)
    } | axes
    outputs = {}
    for value, result in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        declared = tuple(_evaluate(axis, sizes) for axis in value.shape)
        assert declared == result.shape, f"{value.name} is declared as {value.shape}"
        outputs[value.name] = result
    return outputs


def run_reference(model, inputs, **options):
    """What a model of transformers gives for arrays. Floats take the model's own dtype."""

    def tensor(array):
        value = torch.from_numpy(array)
        return value.to(model.dtype) if value.is_floating_point() else value

    with torch.no_grad():
        return model(**{name: tensor(array) for name, array in inputs.items()}, **options)


def input_axes(pair):
    """The size of each symbolic axis of the inputs."""
    return {**AXES, **_image_axes(pair.config), **pair.case.axes}


def make_inputs(session, config, axes, pad_left=False):
    """Seeded inputs. Each sequence of tokens has two more of padding than the one before."""
    random = np.random.default_rng(0)
    config = getattr(config, "text_config", config)
    declared = {value.name: value for value in session.get_inputs()}
    inputs = {}
    for name, value in declared.items():
        shape = tuple(_evaluate(axis, axes) for axis in value.shape)
        if "float" in value.type:
            dtype = np.float16 if "float16" in value.type else np.float32
            inputs[name] = random.standard_normal(shape).astype(dtype)
        elif name.endswith("attention_mask"):
            inputs[name] = _padded_mask(shape, pad_left)
        elif name == "bbox":
            inputs[name] = np.sort(random.integers(0, 60, shape), axis=-1)
        elif name == "token_type_ids":
            inputs[name] = random.integers(0, getattr(config, "type_vocab_size", 2) or 1, shape)
        elif name == "input_ids":
            inputs[name] = random.integers(5, config.vocab_size, shape)
    if "flattened_patches" in inputs:
        inputs["flattened_patches"] = with_places(inputs["flattened_patches"])
    mask = inputs.get("attention_mask")
    if "position_ids" in declared:
        inputs["position_ids"] = np.maximum(mask.cumsum(-1) - 1, 0)
    if mask is not None and "input_ids" in inputs and config.pad_token_id is not None:
        inputs["input_ids"][mask == 0] = config.pad_token_id
    return inputs


def stored_weights(folder):
    """Each initializer of a folder, in the layout and under the name of a checkpoint."""
    weights = {}
    for path in sorted(folder.glob("*.onnx")):
        for scope in scopes(onnx.load(path)):
            weights |= as_stored(getattr(scope.body, "initializer", ()))
    return weights


def _reference_class(case):
    task = case.task_name.removesuffix("-with-past")
    return getattr(transformers, case.reference or REFERENCES[task])


def _rebuild(case, checkpoint, into):
    dtype = case.parameters.get("dtype", "float32")
    return build(case.key, into, task=case.task_name, dtype=dtype, checkpoint=checkpoint)


def _load_weights(reference, folder):
    generator = torch.Generator().manual_seed(0)
    state = reference.state_dict()
    # SEW-D states its prefix with a hyphen, which the names of its weights do not have.
    prefix = reference.base_model_prefix.replace("-", "_")
    # Gemma 3 states none for its model of text.
    prefix = prefix or "model"
    with torch.no_grad():
        for parameter in reference.parameters():
            # Those that take no gradient are fixed tables, such as sinusoids.
            if parameter.requires_grad:
                parameter.uniform_(-1, 1, generator=generator)
        for name, array in stored_weights(folder).items():
            own = name if name in state else name.removeprefix(f"{prefix}.")
            assert own in state, f"transformers has no weight {name}"
            assert tuple(state[own].shape) == array.shape, name
            state[own].copy_(torch.from_numpy(array.astype(np.float32)))


def _compare_cached_steps(pair, session, axes, tolerance):
    """Feed a left-padded text in three steps, each with the cache that the one before left."""
    whole = make_inputs(session, pair.config, {**axes, "past_sequence_length": 0}, pad_left=True)
    past = {name: whole.pop(name) for name in list(whole) if name.startswith("past_key_values")}
    length, reference_cache = axes["sequence_length"], None
    for start, end in steps_of(length):
        step = {name: value[:, start:end] for name, value in whole.items()}
        step["attention_mask"] = whole["attention_mask"][:, :end]
        actual = run(session, {**step, **past})
        expected = run_reference(
            pair.reference, step, past_key_values=reference_cache, use_cache=True
        )
        name, real = next(iter(actual)), step["attention_mask"][:, start:] == 1
        assert_close(name, actual[name][real], expected[name].numpy()[real], tolerance)
        past = {name: actual[name.replace("past_key_values", "present")] for name in past}
        reference_cache = expected.past_key_values
    for name, ours in past.items():
        _, layer, part = name.split(".")
        theirs = reference_cache[int(layer)][("key", "value").index(part)].numpy()
        # transformers may keep only a window of tokens, and may repeat shared heads.
        repeated = np.repeat(ours, theirs.shape[1] // ours.shape[1], axis=1)
        assert_close(name, repeated[:, :, -3:], theirs[:, :, -3:], tolerance)


def _padded_mask(shape, pad_left):
    rows = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    mask = np.broadcast_to(np.arange(shape[-1]) < shape[-1] - 2 * rows, shape)
    return np.ascontiguousarray(mask[..., ::-1] if pad_left else mask, dtype=np.int64)


def _image_axes(config):
    config = getattr(config, "vision_config", config)
    size = getattr(config, "image_size", 32)
    height, width = (size, size) if isinstance(size, int) else size
    return {"num_channels": getattr(config, "num_channels", 3), "height": height, "width": width}


def _evaluate(axis, sizes):
    """An axis as optimum reads it: a size, a name, or arithmetic on names between spaces."""
    if isinstance(axis, int):
        return axis
    if axis in sizes:
        return sizes[axis]
    return eval(" ".join(str(sizes.get(token, token)) for token in axis.split(" ")), {})
