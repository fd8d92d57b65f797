"""Checks that a catalog model gives the same outputs at every opset that it builds at."""

from onnxforge import build, catalog
from onnxforge.backends.reference import Evaluator
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.model.opsets import opsets
from onnxforge.operators.schemas import NEWEST_OPSETS
from onnxforge.testdata.comparison import compare_outputs
from onnxforge.testdata.inputs import input_sets
from tests.reference.sweep.run import FIRST_OPSET

ALL_OPSETS = range(FIRST_OPSET, NEWEST_OPSETS[""] + 1)
LEFT_OUT = {"basic/empty", "basic/lora_adapter", "basic/toy_subgraph"}


def differences(runner, name, tried=ALL_OPSETS):
    """Compare each opset with the default, and the default and the lowest with onnxruntime."""
    defaults = {file: Model(proto) for file, proto in build(name).models.items()}
    feeds = {file: input_sets(model)[0].values for file, model in defaults.items()}
    expected = {file: Evaluator(model).run(feeds[file]) for file, model in defaults.items()}
    found = []

    def check(file, model, who, outputs):
        if not (comparison := compare_outputs(expected[file], outputs)):
            opset = opsets(model.proto).get("")
            found.append(f"{name} {file} at opset {opset}, {who}: {comparison.message}")

    def witness(models):
        for file, model in models.items():
            with runner.loaded(model) as loading:
                result = runner.run(feeds[file]) if loading.ok else loading
            if result.ok:
                check(file, model, "onnxruntime", list(result.outputs))
            elif result.status not in ("unsupported", "too-new"):
                found.append(f"{name} {file}: onnxruntime fails: {result.cause}")

    witness(defaults)
    built = 0
    for opset in tried:
        try:
            models = {file: Model(proto) for file, proto in build(name, opset=opset).models.items()}
        except ForgeError:
            continue
        if not built:
            witness(models)
        built += 1
        for file, model in models.items():
            check(file, model, "the reference", Evaluator(model).run(feeds[file]))
    return found if built else [f"{name} builds at none of the opsets"]


def runnable(*patterns):
    """The recipes that match, but for those that are not meant to run."""
    names = (recipe.name for pattern in patterns for recipe in catalog.find(pattern))
    return [name for name in names if name not in LEFT_OUT and "weightless" not in name]
