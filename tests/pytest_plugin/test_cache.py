"""The cache across runs never serves a stale model."""

import itertools
import sys
from pathlib import Path

import pytest

from onnxforge.pytest_plugin import cache
from onnxforge.pytest_plugin.store import Store
from onnxforge.recipes.jobs import Settings
from tests.recipes.helpers import write_recipes


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def was_built(tmp_path, monkeypatch):
    """Ask for a model as a new run would, and tell whether the cache had to build it."""
    runs = itertools.count()
    builds = []
    build = cache.build_one
    monkeypatch.setattr(cache, "build_one", lambda *args: builds.append(1) or build(*args))

    def ask(target, seed=42, **parameters):
        builds.clear()
        store = Store(tmp_path / f"run{next(runs)}", [], cache.Cache(tmp_path / "cache"))
        ask.result = store.get(store.one_request(target, parameters, Settings(seed)))
        assert ask.result.status == "built"
        return bool(builds)

    return ask


def test_a_users_recipe_is_built_in_each_run(was_built):
    write_recipes("@recipe\ndef copy(ctx): ctx.write('copy.txt', open('data.txt').read())")
    for text in ("a", "b"):
        Path("data.txt").write_text(text)
        assert was_built("models.py::copy")
        assert was_built.result.path.read_text() == text


def test_a_change_of_the_packages_is_a_miss(was_built, monkeypatch):
    assert was_built("weights/conv")
    monkeypatch.setattr(cache, "environment_digest", str)
    assert was_built("weights/conv")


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
