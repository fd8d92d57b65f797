"""The generator that draws from all operators."""

from onnxforge.errors import ForgeError
from onnxforge.fuzz import ops  # noqa: F401
from onnxforge.fuzz.draft import Draft
from onnxforge.fuzz.drawing import add_operator, operator_names
from onnxforge.fuzz.finishing import RandomCase, finish
from onnxforge.fuzz.settings import GeneratorSettings

__all__ = ["add_operator", "operator_names", "random_case"]

_DRAFTS = 40


def random_case(seed: int | str, settings: GeneratorSettings | None = None) -> RandomCase:
    """Return the model of a seed, with its inputs and expected outputs."""
    settings = settings or GeneratorSettings()
    # The opset of one draft may have none of the chosen operators.
    for number in range(_DRAFTS):
        draft = Draft(f"{seed} {number}", settings)
        while len(draft.steps) < settings.nodes and add_operator(draft):
            pass
        if draft.steps:
            return finish(draft)
    raise ForgeError("no model can be made of these operators, opsets and dtypes")
