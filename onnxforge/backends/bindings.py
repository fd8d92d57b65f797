"""What the backends of runtimes share whose Python bindings carry only some kinds of value."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from onnx import GraphProto

from onnxforge.backends.protocol import BackendError, says_unsupported
from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.tensors.dtypes import describe_dtype
from onnxforge.tensors.type_text import describe_type
from onnxforge.wording import quoted

NUMPY_NUMBERS = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


class ModelInterface:
    """A model's inputs and outputs. They are read on demand, so the runtime sees the file first."""

    def __init__(
        self,
        path: str,
        dtypes: Collection[str],
        noise: re.Pattern[str],
        lacks: re.Pattern[str] | None = None,
    ) -> None:
        """`dtypes` are those that the binding carries.

        `noise` is cut from its messages, and `lacks` finds its own ways of saying "unsupported".
        """
        self._lacks = lacks
        self._path = path
        self._dtypes = dtypes
        self._noise = noise

    @cached_property
    def graph(self) -> GraphProto:
        """The main graph, without its weights."""
        return load_model(self._path).proto.graph

    def check_carried(self) -> None:
        """Say "unsupported" if the binding cannot take an input or give an output."""
        stored = {tensor.name for tensor in self.graph.initializer}
        for info in (*self.graph.input, *self.graph.output):
            dtype = describe_dtype(info.type.tensor_type.elem_type)
            if info.name in stored or not info.type.WhichOneof("value") or dtype in self._dtypes:
                continue
            what = dtype if info.type.HasField("tensor_type") else describe_type(info.type)
            raise BackendError(
                f"its Python interface cannot carry {what}, the type of {quoted(info.name)}",
                "unsupported",
            )

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turn what the runtime raises into a `BackendError`, with the right status."""
        try:
            yield
        except BackendError:
            raise
        except Exception as error:
            with suppress(ForgeError):  # We cannot read the model either.
                self.check_carried()
            text = self._noise.sub(" ", str(error).replace(self._path, Path(self._path).name))
            words = " ".join(text.split()) or type(error).__name__
            lacks = isinstance(error, NotImplementedError) or says_unsupported(words)
            lacks = lacks or bool(self._lacks and self._lacks.search(words))
            raise BackendError(words, "unsupported" if lacks else "error") from error
