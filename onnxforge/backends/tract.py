"""tract as a backend."""

import os
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from onnxforge.backends.bindings import NUMPY_NUMBERS, ModelInterface
from onnxforge.backends.protocol import LoadedModel

_NOISE = re.compile(r"Caused by:|^\s+\d+: ", re.MULTILINE)
# By design, it takes shapes, axes and scales only from constants.
_LACKS = re.compile(
    r"(?:be|as) (?:an? )?(?:const|known|determined)|Expect constant|is variable|is a const"
    r"|Neither sizes nor scales|can not be typed|are not const|unknown ONNX TensorProto.DataType"
)


class TractBackend:
    """It takes no options."""

    name = "tract"
    module: str | None = "tract"
    requirement: str | None = "tract"

    def version(self) -> str:
        """Import tract, and return its version."""
        os.environ["RUST_LIB_BACKTRACE"] = "0"  # With one, each refusal takes 80 ms.
        import tract  # noqa: F401

        return metadata.version("tract")

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Parse a model. It is compiled for each run, since tract wants the inputs' shapes."""
        import tract

        interface = ModelInterface(path, NUMPY_NUMBERS, _NOISE, _LACKS)
        with interface.failures():
            unused = [tract.onnx().load(path)]

        def run(inputs: Mapping[str, Any]) -> list[Any]:
            interface.check_carried()
            with interface.failures():
                model = unused.pop() if unused else tract.onnx().load(path)
                arrays = [inputs[model.input_name(i)] for i in range(model.input_count())]
                for position, array in enumerate(arrays):
                    model.set_input_fact(position, _fact(array))
                for position in range(model.output_count()):
                    model.set_output_fact(position, None)  # Its symbols would not match sizes.
                results = model.into_model().into_runnable().run(arrays)
                return [_to_array(result) for result in results]

        return run


def _fact(array: Any) -> str:
    """Return a shape and a dtype as tract writes them: "2,5,i64"."""
    dtype = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), dtype])


def _to_array(tensor: Any) -> Any:
    from tract import DatumType

    try:
        tensor.datum_type()
    except Exception:  # Sizes, as from Shape, have a type of their own that Python cannot get.
        tensor = tensor.convert_to(DatumType.I64)
    return tensor.to_numpy()
