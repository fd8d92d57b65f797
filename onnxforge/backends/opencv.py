"""OpenCV's dnn module as a backend."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxforge.backends.bindings import NUMPY_NUMBERS, ModelInterface
from onnxforge.backends.protocol import LoadedModel

_NOISE = re.compile(
    r"OpenCV\(\S+\) \S+:\d+: error:|\(-2:Unspecified error\)|^>|in function 'virtual .*'$",
    re.MULTILINE,
)
_LACKS = re.compile(r"cannot be loaded by the DNN engine|Can't create layer")


class OpenCvBackend:
    """It takes no options."""

    name = "opencv"
    module: str | None = "cv2"
    requirement: str | None = "opencv-python-headless"

    def version(self) -> str:
        """Import OpenCV, and return its version."""
        import cv2

        return str(cv2.__version__)

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Read a model. OpenCV finds some operators missing only when it is given inputs."""
        import cv2

        interface = ModelInterface(path, NUMPY_NUMBERS, _NOISE, _LACKS)
        with interface.failures():
            unused = [cv2.dnn.readNetFromONNX(path)]

        def run(inputs: Mapping[str, Any]) -> list[Any]:
            interface.check_carried()
            with interface.failures():
                net = unused.pop() if unused else cv2.dnn.readNetFromONNX(path)
                for name, array in inputs.items():
                    net.setInput(np.array(array, order="C"), name)
                return list(net.forward([info.name for info in interface.graph.output]))

        return run
