"""The cache across runs never serves a stale model."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from onnxforge.pytest_plugin import cache, tracing
from onnxforge.pytest_plugin.store import Store
from onnxforge.recipes.jobs import Settings
from tests.recipes.helpers import LINEAR, write_recipes

CURIOUS = """
import os
from pathlib import Path
import cache_neighbour
try:
    import cache_optional
except ImportError:
    pass

@recipe
def curious(ctx: Context):
    seen = [cache_neighbour.WORD, Path("data.txt").read_text(), os.environ.get("FLAVOUR")]
    seen += [os.path.lexists("link"), os.path.getsize("sized.txt")]
    ctx.write("seen.json", [*seen, os.listdir("folder"), os.path.exists("optional")])
"""

CHANGES = {
    "the recipe": lambda _: write_recipes(CURIOUS, "# edited"),
    "an import": lambda _: Path("cache_neighbour.py").write_text("WORD = 'other'"),
    "a file that an import reads": lambda _: Path("word.txt").write_text("b"),
    "a file": lambda _: Path("data.txt").write_text("b"),
    "a folder": lambda _: Path("folder/new").touch(),
    "a file that was absent": lambda _: Path("optional").touch(),
    "a link that was absent": lambda _: Path("link").symlink_to("nowhere"),
    "a module that was absent": lambda _: Path("cache_optional.py").touch(),
    "the size of a file": lambda _: Path("sized.txt").write_text("longer"),
    "a variable": lambda monkeypatch: monkeypatch.setenv("FLAVOUR", "secret"),
    "the packages": lambda monkeypatch: monkeypatch.setattr(cache, "environment_digest", str),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def was_built(tmp_path, monkeypatch):
    """Ask for a model as a new run would, and tell whether the cache had to build it."""
    runs = itertools.count()
    builds = []
    build = cache._build
    monkeypatch.setattr(cache, "_build", lambda *args: builds.append(1) or build(*args))

    def ask(target, seed=42, **parameters):
        builds.clear()
        store = Store(tmp_path / f"run{next(runs)}", [], cache.Cache(tmp_path / "cache"))
        ask.result = store.get(store.one_request(target, parameters, Settings(seed)))
        assert ask.result.status == "built"
        return bool(builds)

    return ask


def test_a_change_to_anything_that_a_recipe_looked_at_is_a_miss(was_built, monkeypatch):
    write_recipes(CURIOUS)
    Path("cache_neighbour.py").write_text(
        "import pathlib\nWORD = pathlib.Path('word.txt').read_text()"
    )
    Path("word.txt").write_text("a")
    Path("data.txt").write_text("a")
    Path("sized.txt").write_text("a")
    Path("folder").mkdir()
    assert was_built("models.py::curious")
    Path("unrelated.txt").touch()
    original = {path: path.read_bytes() for path in Path().glob("*.*")}

    class MissError(Exception):
        pass

    def miss(*_):
        raise MissError

    monkeypatch.setattr(tracing, "build_traced", miss)
    for what, change in CHANGES.items():
        assert not was_built("models.py::curious"), what
        with monkeypatch.context() as patch, pytest.raises(MissError):
            change(patch)
            was_built("models.py::curious")
        for path, content in original.items():
            path.write_bytes(content)
        for added in ("folder/new", "optional", "link", "cache_optional.py"):
            Path(added).unlink(missing_ok=True)


def test_a_recipe_that_starts_a_program_is_never_cached(was_built):
    write_recipes("import os\n@recipe\ndef shell(ctx): ctx.write('x', str(os.system('true')))")
    assert was_built("models.py::shell")
    assert was_built("models.py::shell")


def test_a_catalog_entry_is_keyed_by_its_settings_and_checked_against_damage(was_built):
    assert was_built("weights/conv")
    content = was_built.result.path.read_bytes()
    was_built.result.path.write_bytes(b"a test may scribble on its copy")
    assert not was_built("weights/conv")
    assert was_built.result.path.read_bytes() == content

    (stored,) = Path("cache").rglob("conv.onnx")
    stored.write_bytes(content[::-1])
    assert was_built("weights/conv")
    assert was_built.result.path.read_bytes() == content
    assert was_built("weights/conv", seed=1)


def test_the_contents_of_a_checkpoint_folder_count(was_built, forge):
    forge("build", "arch/bert", "-o", ".", "--set", "layers=1")
    config = Path("checkpoint/config.json")
    config.parent.mkdir()
    config.symlink_to(Path("arch/bert/config.json").absolute())
    assert was_built("arch/bert", checkpoint="checkpoint")
    assert not was_built("arch/bert", checkpoint=Path("checkpoint"))

    layers = '"num_hidden_layers": '
    config.write_text(config.read_text().replace(f"{layers}1", f"{layers}2"))
    assert was_built("arch/bert", checkpoint="checkpoint")


@pytest.mark.parametrize(
    ("module", "reading"),
    [
        ("safetensors.numpy", "safetensors.numpy.load_file('w.safetensors')['b'].tobytes()"),
        ("onnx", "onnx.load('linear.onnx').graph.initializer[0].raw_data"),
    ],
)
def test_a_file_that_compiled_code_opens_is_never_served_stale(was_built, forge, module, reading):
    def store_weights(seed):
        forge("build", "source.py", "-o", ".", "--seed", seed, "--external-data-size-threshold", 1)
        weights = Path("linear.onnx.data").read_bytes()
        save_file({"b": np.frombuffer(weights, np.float32)}, "w.safetensors")
        return weights

    write_recipes(LINEAR, name="source.py")
    write_recipes(f"import {module}\n@recipe\ndef copy(ctx): ctx.write('b.bin', {reading})")
    for seed in (1, 2):
        weights = store_weights(seed)
        was_built("models.py::copy")
        assert was_built.result.path.read_bytes() == weights
