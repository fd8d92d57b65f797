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
from onnxforge.wording import listed

_NOISE = re.compile(r"(?:Exception from|failed at) \S+:\d+:|FrontEnd API failed with \w+:")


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
        interface = ModelInterface(path, NUMPY_NUMBERS | {"string"}, _NOISE)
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
        feeds[position] = array.astype(str) if array.dtype == object else array
    return feeds
