"""Pruning to 2:4 with `--calibrate`, beside pruning by magnitude, on inputs that neither has seen.

MiniLM is calibrated on 128 windows of 64 tokens from the licences in /usr/share/common-licenses.
The score is the mean cosine between its mean-pooled embeddings and the dense model's, on 200
sentences from Python's `pydoc_data.topics`. ResNet-18 (timm's a1_in1k) is calibrated on 128 crops
of half of the photographs that come with scikit-image, and scored on 100 crops of the other half,
by the cosine of its centred logits and by how often its top class is the dense model's. These are
not ImageNet's pictures, so that is agreement and not accuracy.

The damping and the penalties were chosen on neither of these, but on the first layers of
SmolLM2-135M-Instruct, with this manual and scikit-learn's descriptions of data sets as the text.
The candidates came from an earlier trial on MiniLM, and the other constants were not tuned.
"""

import re
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.harness import Figure, Usage, forge, measure
from benchmarks.published import PUBLISHED, published_file, published_model
from onnxforge import sparsify

TITLE = "Calibrated pruning"

_COSINE = 0.87
_SECONDS = 45
_RESNET = "timm/resnet18.a1_in1k"
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "camera.png",
    "ihc.png",
    "retina.jpg",
    "brick.png",
    "gravel.png",
    "grass.png",
    "coins.png",
    "hubble_deep_field.jpg",
    "clock_motion.png",
)


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the quality, the time and the memory of calibration."""
    yield from minilm(scratch)
    yield from resnet(scratch)


def minilm(scratch: Path) -> Iterator[Figure]:
    """Yield the figures of a text encoder."""
    model = published_model("minilm")
    encode = _word_pieces(published_file(PUBLISHED["minilm"][0], "vocab.txt"))
    files = sorted(Path("/usr/share/common-licenses").iterdir())
    tokens = encode(" ".join(file.read_text() for file in files if not file.is_symlink()))
    prose = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][A-Za-z ,]{40,200}\.", prose)))
    sentences = sentences[:: len(sentences) // 200][:200]

    def feeds(rows: list[list[int]]) -> dict[str, np.ndarray]:
        ids = np.array([[101, *row, 102] for row in rows])  # Between [CLS] and [SEP].
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    def embeddings(path: Path) -> np.ndarray:
        run = _session(path).run
        return np.array([run(None, feeds([encode(text)]))[0][0].mean(0) for text in sentences])

    def windows(count: int) -> dict[str, np.ndarray]:
        starts = np.linspace(0, len(tokens) - 62, count).astype(int)
        return feeds([tokens[start : start + 62] for start in starts])

    usage, magnitude, calibrated = _prune(model, windows(128), scratch)
    dense = embeddings(model)
    ours, plain = _cosine(dense, embeddings(calibrated)), _cosine(dense, embeddings(magnitude))
    yield Figure(
        "MiniLM, cosine",
        f"{ours:.3f}",
        f"magnitude: {plain:.3f}",
        "",
        str(_COSINE),
        ours >= _COSINE,
    )
    yield Figure("MiniLM, 128 samples", usage, "", "", f"{_SECONDS} s", usage.cpu <= _SECONDS)
    one_layer = ("--include", sparsify(model, check=True).tensors[0].name)
    few, many = (_prune(model, windows(count), scratch, *one_layer)[0] for count in (64, 512))
    growth = many.peak_mib / few.peak_mib
    yield Figure(
        "One layer of MiniLM, 512 samples",
        many,
        f"64 samples: {few}",
        f"{growth:.2f} times the memory",
        "under 1.1 times",
        growth < 1.1,
    )


def resnet(scratch: Path) -> Iterator[Figure]:
    """Yield the figures of a convolutional net."""
    checkpoint = published_file(_RESNET, "model.safetensors").parent
    published_file(_RESNET, "config.json")
    build = ("build", "arch/default-timm-config", "--set", f"checkpoint={checkpoint}")
    measure(forge(*build, "-o", scratch / "resnet"), repeat=1)
    model = next((scratch / "resnet").rglob("*.onnx"))
    name = _session(model).get_inputs()[0].name
    usage, magnitude, calibrated = _prune(model, {name: _crops(_PHOTOGRAPHS[::2], 128)}, scratch)
    unseen = _crops(_PHOTOGRAPHS[1::2], 100)

    def logits(path: Path) -> np.ndarray:
        run = _session(path).run
        scores = np.concatenate([run(None, {name: crop[None]})[0] for crop in unseen])
        return scores - scores.mean(1, keepdims=True)

    dense = logits(model)

    def score(path: Path) -> str:
        pruned = logits(path)
        agreement = (pruned.argmax(1) == dense.argmax(1)).mean()
        return f"{_cosine(dense, pruned):.3f}, same class {agreement:.0%}"

    yield Figure("ResNet-18, cosine", score(calibrated), f"magnitude: {score(magnitude)}")
    yield Figure("ResNet-18, 128 samples", usage)


def _prune(model: Path, samples: dict, scratch: Path, *flags: str) -> tuple[Usage, Path, Path]:
    magnitude, calibrated = scratch / "magnitude.onnx", scratch / "calibrated.onnx"
    np.savez(scratch / "samples.npz", **samples)
    measure(forge("sparsify", model, "-o", magnitude, *flags), repeat=1)
    command = forge("sparsify", model, "-o", calibrated, "--calibrate", scratch / "samples.npz")
    usage = measure([*command, *flags], repeat=1)
    measure(forge("sparsify", calibrated, "--check", *flags), repeat=1)
    return usage, magnitude, calibrated


def _session(path: Path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(1) / norms).mean())


def _word_pieces(vocabulary: Path) -> Callable[[str], list[int]]:
    """Return BERT's uncased tokenizer, as far as ASCII text needs it."""
    ids = {piece: index for index, piece in enumerate(vocabulary.read_text("utf-8").split("\n"))}

    def pieces(word: str, prefix: str = "") -> list[int]:
        for end in range(len(word), 0, -1):
            if prefix + word[:end] in ids:
                return [ids[prefix + word[:end]], *pieces(word[end:], "##")]
        return []

    return lambda text: [i for w in re.findall(r"[a-z0-9]+|\S", text.lower()) for i in pieces(w)]


def _crops(names: tuple[str, ...], count: int) -> np.ndarray:
    import cv2

    folder = Path(find_spec("skimage").origin).parent / "data"
    pictures = [cv2.imread(str(folder / name))[..., ::-1] for name in names]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        picture = pictures[index % len(pictures)]
        side = int(min(picture.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(length - side + 1) for length in picture.shape[:2])
        square = picture[top : top + side, left : left + side]
        crops.append(cv2.resize(square, (224, 224), interpolation=cv2.INTER_AREA))
    normalised = (np.array(crops) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return normalised.transpose(0, 3, 1, 2).astype(np.float32)
