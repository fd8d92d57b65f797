"""The pytest plugin: fixtures that give any recipe's model, and a runtime's score on a case.

Every pytest run loads this module, so it imports nothing heavy until a test asks for a model.
"""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from onnxforge.errors import ForgeError

if TYPE_CHECKING:
    from onnxforge.model.index import Expectation
    from onnxforge.pytest_plugin.keys import ModelRequest
    from onnxforge.pytest_plugin.scores import Scorer
    from onnxforge.pytest_plugin.store import Store
    from onnxforge.suite.results import CaseScore
    from onnxforge.targets import Target

__all__ = ["ForgeCase", "ForgeModel"]

_MARKER = "forge_models"
_SUITE_MARKER = "forge_suite"
_RUN_FOLDER = pytest.StashKey[Path]()
_STORE = pytest.StashKey["Store"]()
_SCORER = pytest.StashKey["Scorer"]()
_CACHE_HELP = "Keep the catalog's models in this folder, and reuse them while nothing has changed."


@dataclass(frozen=True)
class ForgeCase:
    """One model of a test that is marked `forge_models`."""

    name: str
    path: Path
    """The model; for a recipe that makes a folder, the folder."""
    expect: tuple[Expectation, ...]
    """Exactly the errors that the model has. Empty for a valid one."""
    parameters: Mapping[str, object]


class ForgeModel:
    """The type of the fixture `forge_model`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def __call__(
        self,
        target: Target,
        /,
        *,
        seed: int = 42,
        opset: int | None = None,
        ir_version: int | None = None,
        test_data: bool = False,
        parameters: Mapping[str, object] | None = None,
        **more_parameters: object,
    ) -> Path:
        """Build one recipe, unless this run already has, and return the path of its model."""
        __tracebackhide__ = True
        from onnxforge.recipes.jobs import Settings
        from onnxforge.targets import raise_failures

        store = _store(self._config)
        given = {**(parameters or {}), **more_parameters}
        try:
            settings = Settings(seed, opset, ir_version, test_data)
            result = store.get(store.one_request(target, given, settings))
            raise_failures([result])
        except ForgeError as error:
            # The message says it all, and pytest would print each of our frames before it.
            raise error.with_traceback(None) from None
        assert result.path is not None
        return result.path


@pytest.fixture(scope="session")
def forge_model(pytestconfig: pytest.Config) -> ForgeModel:
    """A function from a recipe and its parameters to the path of its model."""
    return ForgeModel(pytestconfig)


@pytest.fixture
def forge_case(request: pytest.FixtureRequest) -> ForgeCase:
    """In turn, each model that the test's `forge_models` mark selects."""
    if not hasattr(request, "param"):
        pytest.fail(f"forge_case needs the mark @pytest.mark.{_MARKER}(GLOB).", pytrace=False)
    result = _store(request.config).get(request.param)
    if result.status == "refused":
        pytest.skip(f"{result.name}: {result.messages[0]}")
    if result.path is None:
        pytest.fail(f"{result.name}: {result.messages[0]}", pytrace=False)
    return ForgeCase(result.name, result.path, result.expect, request.param.job.parameters)


@pytest.fixture
def forge_score(request: pytest.FixtureRequest) -> CaseScore:
    """In turn, how the runtime of the test's `forge_suite` mark does on each case."""
    if not hasattr(request, "param"):
        pytest.fail(f"forge_score needs the mark @pytest.mark.{_SUITE_MARKER}.", pytrace=False)
    try:
        score = _scorer(request.config).score(request.param)
    except ForgeError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    if score.status in ("skipped", "unsupported") and not score.failed:
        pytest.skip(f"{score.status}: {score.message}")
    if score.status != "pass" and not score.failed:
        pytest.xfail(f"{score.status}: {score.message}")
    return score


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the option and the setting for the cache across runs."""
    parser.getgroup("onnxforge").addoption("--forge-cache", metavar="DIR", help=_CACHE_HELP)
    parser.addini("forge_cache", _CACHE_HELP)


def pytest_configure(config: pytest.Config) -> None:
    """Register the marks, and choose the folder that all processes of this run share."""
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(*targets, matrix=None, **parameters): run the test once for each onnxforge "
        "recipe that the targets select, with the fixture forge_case.",
    )
    config.addinivalue_line(
        "markers",
        f"{_SUITE_MARKER}(*targets, runtime=None, baseline=None, ...): run the test once for each "
        "case of `onnxforge test`, with the fixture forge_score.",
    )
    shared = getattr(config, "workerinput", {}).get("onnxforge_folder")
    # Only a name so far: a run that builds nothing makes no folder.
    own = Path(tempfile.gettempdir(), f"onnxforge-pytest-{os.urandom(8).hex()}")
    config.stash[_RUN_FOLDER] = Path(shared) if shared else own


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Tell an xdist worker on this machine where the run's models are."""
    if node.gateway.spec.popen:
        node.workerinput["onnxforge_folder"] = str(node.config.stash[_RUN_FOLDER])


def pytest_unconfigure(config: pytest.Config) -> None:
    """Stop the worker, and remove the run's models in the process that chose their folder."""
    if _SCORER in config.stash:
        config.stash[_SCORER].close()
    folder = config.stash.get(_RUN_FOLDER, None)
    is_borrowed = "onnxforge_folder" in getattr(config, "workerinput", {})
    if folder is not None and not is_borrowed and folder.exists():
        shutil.rmtree(folder)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make one test for each recipe or case that a mark selects."""
    for marker, fixture, parameters_of in (
        (_MARKER, "forge_case", _model_parameters),
        (_SUITE_MARKER, "forge_score", _score_parameters),
    ):
        if not (marks := list(metafunc.definition.iter_markers(marker))):
            continue
        try:
            if fixture not in metafunc.fixturenames:
                raise ForgeError(f"the mark {marker} needs the test to take {fixture}.")
            parameters = parameters_of(metafunc.config, marks)
        except ForgeError as error:
            message = f"{metafunc.definition.name}: {error}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        metafunc.parametrize(fixture, parameters, indirect=True)


def _model_parameters(config: pytest.Config, marks: Sequence[pytest.Mark]) -> list[object]:
    cases = {
        request.key(contents=False): pytest.param(request, id=name)
        for mark in marks
        for name, request in _cases(_store(config), *mark.args, **mark.kwargs)
    }
    return list(cases.values())


def _score_parameters(config: pytest.Config, marks: Sequence[pytest.Mark]) -> list[object]:
    return [
        pytest.param(request, id=name)
        for mark in marks
        for name, request in _scorer(config).requests(*mark.args, **mark.kwargs)
    ]


def _cases(
    store: Store,
    /,
    *targets: Target,
    matrix: Mapping[str, Sequence[object]] | None = None,
    seed: int = 42,
    opset: int | None = None,
    ir_version: int | None = None,
    test_data: bool = False,
    parameters: Mapping[str, object] | None = None,
    **more_parameters: object,
) -> Iterator[tuple[str, ModelRequest]]:
    """Each request of one mark, with its test id."""
    from onnxforge.recipes.jobs import Settings
    from onnxforge.recipes.parameters import as_text

    settings = Settings(seed, opset, ir_version, test_data)
    versions = {"seed": seed, "opset": opset, "ir_version": ir_version}
    options = {key: value for key, value in versions.items() if value != getattr(Settings, key)}
    matrix = matrix or {}
    for key, values in matrix.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ForgeError(f"matrix takes a list of values for {key!r}, not {values!r}.")
    if not targets:
        raise ForgeError(f"the mark {_MARKER} needs a target, such as 'weights/*'.")
    for values in itertools.product(*matrix.values()):
        given = {**(parameters or {}), **more_parameters, **dict(zip(matrix, values, strict=True))}
        for request in store.requests(targets, given, settings):
            shown = {**request.job.parameters, **options}
            parts = (f"{key}={as_text(value)}" for key, value in shown.items())
            yield "-".join([request.job.recipe.name, *parts]), request


def _scorer(config: pytest.Config) -> Scorer:
    from onnxforge.pytest_plugin.scores import Scorer

    if _SCORER not in config.stash:
        config.stash[_SCORER] = Scorer(_store(config), _roots(config))
    return config.stash[_SCORER]


def _roots(config: pytest.Config) -> tuple[Path, ...]:
    return config.rootpath, config.invocation_params.dir


def _store(config: pytest.Config) -> Store:
    from onnxforge.pytest_plugin.cache import Cache
    from onnxforge.pytest_plugin.store import Store

    if _STORE not in config.stash:
        cache = None
        if option := config.getoption("forge_cache"):
            cache = Cache(config.invocation_params.dir / Path(option).expanduser())
        elif setting := config.getini("forge_cache"):
            cache = Cache(config.rootpath / Path(setting).expanduser())
        config.stash[_STORE] = Store(config.stash[_RUN_FOLDER], _roots(config), cache)
    return config.stash[_STORE]
