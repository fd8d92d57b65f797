"""The peers build a tiny Llama from a local folder with our settings, optimum without validation.

`ONNXFORGE_OPTIMUM_PYTHON` and `ONNXFORGE_MOBIUS_PYTHON` name the Pythons that hold optimum and
mobius-onnx 0.1.0. The large model has the settings of Llama 3.2 1B with an untied head, so a matrix
of 500 MiB is transposed on the way.
"""

import json
import math
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnx

from benchmarks.harness import GIB, Figure, Usage, forge, measure

TITLE = "Architectures"

_SAVE_TINY_MODEL = """
import sys, transformers
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
transformers.AutoModelForCausalLM.from_config(config).save_pretrained(sys.argv[2])
"""
_EXPORT = """
import sys
from optimum.exporters.onnx import main_export
main_export(sys.argv[1], sys.argv[2], task="text-generation-with-past", do_validation=False)
"""
_LARGE = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
}
_MEMORY_MIB = 500
_RECENT = (
    *("deepseek_v3", "dinov2", "gemma2", "gemma3_text", "gpt_oss", "lfm2", "mamba", "mixtral"),
    *("modernbert", "phi3", "qwen3", "qwen3_moe", "siglip"),
)


def figures(scratch: Path) -> Iterator[Figure]:
    """Cold builds beside optimum and mobius-onnx, then the memory of a large build."""
    yield from _cold_builds(scratch)
    yield from _large_builds(scratch)


def _build(target: str, out: Path, *options: str, repeat: int = 3) -> Usage:
    command = forge("build", target, "-o", out, *options)
    clear = partial(shutil.rmtree, out, ignore_errors=True)
    # pip compiled optimum when it installed it. A checkout is compiled by its first run.
    return measure(command, repeat=repeat, before=clear, env={"PYTHONDONTWRITEBYTECODE": ""})


def _python_with(package: str, variable: str) -> str:
    if not os.environ.get(variable):
        raise RuntimeError(f"set {variable} to a Python that has {package}")
    return os.environ[variable]


def _cold_builds(scratch: Path) -> Iterator[Figure]:
    interpreter = _python_with("optimum-onnx", "ONNXFORGE_OPTIMUM_PYTHON")
    mobius = _python_with("mobius-onnx", "ONNXFORGE_MOBIUS_PYTHON")
    one = _build("arch/llama", scratch / "one")
    every = _build("arch/*", scratch / "every", *(f"--exclude=arch/{name}" for name in _RECENT))
    count = len(list((scratch / "every/arch").iterdir()))
    saved = scratch / "saved"
    subprocess.run(
        [interpreter, "-c", _SAVE_TINY_MODEL, scratch / "one/arch/llama", saved], check=True
    )
    export = measure(
        [interpreter, "-c", _EXPORT, saved, scratch / "exported"], env={"HF_HUB_OFFLINE": "1"}
    )
    yield Figure(
        "Build a tiny Llama",
        one,
        f"optimum's export: {export}",
        f"{export.cpu / one.cpu:.1f} times as fast",
        "at least 5 times as fast",
        export.cpu >= 5 * one.cpu,
    )
    peer = measure(
        [mobius, "-m", "mobius", "build", "--config", saved, scratch / "mobius"],
        before=partial(shutil.rmtree, scratch / "mobius", ignore_errors=True),
        env={"HF_HUB_OFFLINE": "1"},
    )
    yield Figure(
        "Build a tiny Llama",
        one,
        f"mobius-onnx's build: {peer}",
        f"{peer.cpu / one.cpu:.1f} times as fast",
        "at least 10 times as fast",
        peer.cpu >= 10 * one.cpu,
    )
    yield Figure(
        f"Build optimum's {count} architectures",
        every,
        f"optimum's export of one: {export}",
        f"as long as {every.cpu / export.cpu:.2f} exports",
        "at most 1.5 exports",
        every.cpu <= 1.5 * export.cpu,
    )


def _large_builds(scratch: Path) -> Iterator[Figure]:
    checkpoint, out = scratch / "large", scratch / "built"
    checkpoint.mkdir()
    (checkpoint / "config.json").write_text(json.dumps(_LARGE))
    seeded = _build("arch/llama", out, "--set", f"checkpoint={checkpoint}", repeat=1)
    shapes = _weight_shapes(out / "arch/llama/model.onnx")
    _write_bfloat16(checkpoint / "model.safetensors", shapes)
    stored = _build("arch/llama", out, "--set", f"checkpoint={checkpoint}", repeat=1)
    parameters = sum(map(math.prod, shapes.values()))
    written = sum(path.stat().st_size for path in (out / "arch/llama").iterdir())
    for source, usage in (("seeded", seeded), ("from bfloat16 safetensors", stored)):
        yield Figure(
            f"Build a Llama of {parameters / 1e9:.1f} billion parameters, {source}",
            usage,
            f"{written / GIB:.1f} GiB written",
            f"{usage.peak_mib:.0f} MiB",
            f"under {_MEMORY_MIB} MiB",
            usage.peak_mib < _MEMORY_MIB,
        )
    shutil.rmtree(out)
    shutil.rmtree(checkpoint)


def _weight_shapes(path: Path) -> dict[str, list[int]]:
    """The name and shape that each weight of a model has in a checkpoint."""
    shapes = {}
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        if tensor.name.endswith(".weight.T"):
            shapes[tensor.name.removesuffix(".T")] = list(reversed(tensor.dims))
        elif tensor.name.endswith(".weight"):
            shapes[tensor.name] = list(tensor.dims)
    return shapes


def _write_bfloat16(path: Path, shapes: dict[str, list[int]]) -> None:
    """Write a safetensors file a row at a time, which the library cannot do."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for shape in shapes.values():
            row = b"\x23\x3c" * shape[-1]  # about 0.01
            file.writelines(row for _ in range(math.prod(shape[:-1])))
