"""OpenVINO as a backend, computing in float32."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from onnxforge.backends.bindings import NUMPY_NUMBERS, ModelInterface
from onnxforge.backends.protocol import LoadedModel
from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.comparison import compare_outputs, default_tolerance
from onnxforge.testdata.runtime_values import DataSet
from onnxforge.wording import listed

_NOISE = re.compile(r"(?:Exception from|failed at) \S+:\d+:|FrontEnd API failed with \w+:")
_LACKS = re.compile(r"No conversion rule")
_COMPUTED_AS = {"float64": "float32", "int64": "int32", "uint64": "int32", "uint32": "int32"}


class OpenVinoBackend:
    """`device` is one of OpenVINO's, by default CPU."""

    name = "openvino"
    module: str | None = "openvino"
    requirement: str | None = "openvino"

    def __init__(self) -> None:
        self.options: Mapping[str, Sequence[str]] = {"device": ()}

    def version(self) -> str:
        """Import OpenVINO, without its telemetry, and return its version."""
        # Its import would pull in the model converter, which reports its use.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        return str(openvino.__version__).partition("-")[0]

    def check_options(self, options: Mapping[str, str]) -> None:
        """Refuse a device that this machine lacks."""
        if "device" in options and options["device"] not in (found := _core().available_devices):
            raise ForgeError(f"OpenVINO has no device '{options['device']}', only {listed(found)}")

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Compile a model."""
        interface = ModelInterface(path, NUMPY_NUMBERS | {"string"}, _NOISE, _LACKS)
        # Left to itself, it computes in bfloat16 or float16 where the processor can.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        with interface.failures():
            compiled = _core().compile_model(path, options.get("device", "CPU"), settings)

        def run(inputs: Mapping[str, Any]) -> list[Any]:
            interface.check_carried()
            with interface.failures():
                request = compiled.create_infer_request()
                results = request.infer(_feeds(compiled.inputs, inputs), share_inputs=False)
                return [np.array(results[i]) for i in range(len(compiled.outputs))]

        return run

    def lacks_precision(self, data_set: DataSet, outputs: Sequence[Any]) -> str | None:
        """It takes 64-bit tensors and uint32, but computes in float32 and int32."""
        for value in (*data_set.inputs.values(), *data_set.outputs.values()):
            if not isinstance(value, np.ndarray) or value.dtype.name not in _COMPUTED_AS:
                continue
            narrow = _COMPUTED_AS[value.dtype.name]
            limits = np.finfo(narrow) if narrow == "float32" else np.iinfo(narrow)
            is_lost = (np.abs(value.astype(float)) > float(limits.max)).any()
            if narrow == "float32" and not is_lost:
                rtol, atol = default_tolerance(dtype_of(narrow))
                is_lost = compare_outputs(data_set.outputs, outputs, rtol=rtol, atol=atol).matches
            if is_lost:
                return f"it computes {value.dtype.name} as {narrow}"
        return None


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def _feeds(ports: Sequence[Any], inputs: Mapping[str, Any]) -> dict[int, Any]:
    """It drops an input that nothing reads, and may rename one that is passed straight on."""
    feeds = {}
    for position, port in enumerate(ports):
        names = [name for name in inputs if name in port.get_names()]
        array = inputs[names[0]] if names else list(inputs.values())[position]
        feeds[position] = np.array(array, str if array.dtype == object else None, order="C")
    return feeds
