"""Make ONNX models to test with.

This module is the whole public API. Names load on first use, so that importing onnxforge costs
nothing until numpy and onnx are needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from onnxforge.bundle import pack as pack
    from onnxforge.bundle import register_container as register_container
    from onnxforge.bundle import unpack as unpack
    from onnxforge.errors import ForgeError as ForgeError
    from onnxforge.errors import UnsupportedError as UnsupportedError
    from onnxforge.faults import Fault as Fault
    from onnxforge.faults import NotApplicableError as NotApplicableError
    from onnxforge.faults import Twin as Twin
    from onnxforge.faults import inject_fault as inject_fault
    from onnxforge.faults import list_faults as list_faults
    from onnxforge.fuzz.fuzzing import fuzz_models as fuzz_models
    from onnxforge.fuzz.results import FuzzFinding as FuzzFinding
    from onnxforge.fuzz.results import FuzzResult as FuzzResult
    from onnxforge.graph import Graph as Graph
    from onnxforge.graph import Value as Value
    from onnxforge.graph import register_ops as register_ops
    from onnxforge.model import ExternalData as ExternalData
    from onnxforge.model.index import Expectation as Expectation
    from onnxforge.recipes import BuildError as BuildError
    from onnxforge.recipes import BuildResult as BuildResult
    from onnxforge.recipes import Built as Built
    from onnxforge.recipes import Context as Context
    from onnxforge.recipes import Family as Family
    from onnxforge.recipes import Recipe as Recipe
    from onnxforge.recipes import RecipeResult as RecipeResult
    from onnxforge.recipes import family as family
    from onnxforge.recipes import recipe as recipe
    from onnxforge.reduce import Extraction as Extraction
    from onnxforge.reduce import Reduction as Reduction
    from onnxforge.reduce import extract as extract
    from onnxforge.reduce import reduce_model as reduce_model
    from onnxforge.show import DiffResult as DiffResult
    from onnxforge.show import diff_models as diff_models
    from onnxforge.show import show_model as show_model
    from onnxforge.suite.results import CaseScore as CaseScore
    from onnxforge.suite.results import RuntimeScore as RuntimeScore
    from onnxforge.suite.results import SuiteResult as SuiteResult
    from onnxforge.suite.running import test as test
    from onnxforge.targets import ListedRecipe as ListedRecipe
    from onnxforge.targets import build as build
    from onnxforge.targets import list_recipes as list_recipes
    from onnxforge.testdata.comparison import Comparison as Comparison
    from onnxforge.testdata.comparison import compare_outputs as compare_outputs
    from onnxforge.validation import Finding as Finding
    from onnxforge.validation import Report as Report
    from onnxforge.validation import Rule as Rule
    from onnxforge.validation import explain as explain
    from onnxforge.validation import validate as validate
    from onnxforge.validation.fixing import AppliedRepair as AppliedRepair
    from onnxforge.validation.fixing import FixResult as FixResult
    from onnxforge.validation.fixing import fix as fix
    from onnxforge.weights import TensorReport as TensorReport
    from onnxforge.weights import WeightsResult as WeightsResult
    from onnxforge.weights import restore_weights as restore_weights
    from onnxforge.weights import sparsify as sparsify
    from onnxforge.weights import strip_weights as strip_weights
else:  # Type checkers must not see __getattr__, or they would take any misspelt name.
    _PUBLIC_NAMES = {
        "bundle": ("pack", "register_container", "unpack"),
        "errors": ("ForgeError",),
        "faults": ("Fault", "NotApplicableError", "Twin", "inject_fault", "list_faults"),
        "fuzz.fuzzing": ("fuzz_models",),
        "fuzz.results": ("FuzzFinding", "FuzzResult"),
        "graph": ("Graph", "Value", "register_ops"),
        "model": ("ExternalData",),
        "model.index": ("Expectation",),
        "recipes": (
            *("BuildError", "BuildResult", "Built", "Context", "Family", "Recipe"),
            *("RecipeResult", "UnsupportedError", "family", "recipe"),
        ),
        "suite.results": ("CaseScore", "RuntimeScore", "SuiteResult"),
        "suite.running": ("test",),
        "reduce": ("Extraction", "Reduction", "extract", "reduce_model"),
        "show": ("DiffResult", "diff_models", "show_model"),
        "targets": ("ListedRecipe", "build", "list_recipes"),
        "testdata.comparison": ("Comparison", "compare_outputs"),
        "validation": ("Finding", "Report", "Rule", "explain", "validate"),
        "validation.fixing": ("AppliedRepair", "FixResult", "fix"),
        "weights": (
            "TensorReport",
            "WeightsResult",
            "restore_weights",
            "sparsify",
            "strip_weights",
        ),
    }
    _LAYER_OF = {name: layer for layer, names in _PUBLIC_NAMES.items() for name in names}
    __all__ = sorted(_LAYER_OF)

    def __getattr__(name):
        if name not in _LAYER_OF:
            raise AttributeError(f"module 'onnxforge' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"onnxforge.{_LAYER_OF[name]}"), name)
        return value

    def __dir__():
        return __all__
