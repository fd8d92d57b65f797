"""How an operator is written for the reference, and the table that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge.operators import OperatorTable
from onnxforge.operators.table import LATEST

Array: TypeAlias = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: The floats that operators compute with. The smaller ones are only stored and converted.
ARITHMETIC_FLOATS = frozenset(
    map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
)


class KernelNode:
    """What a kernel knows of its node. `node["axis"]` is an attribute, or the schema's default."""

    __slots__ = ("attributes", "dtypes", "op_type", "opset", "outputs")

    def __init__(
        self, op_type: str, opset: int, attributes: dict[str, Any], outputs: list[str]
    ) -> None:
        self.op_type = op_type
        self.opset = opset
        self.attributes = attributes
        """Numbers, text, arrays and lists of those. A graph is a `Subgraph`."""
        self.outputs = outputs
        self.dtypes: list[np.dtype[Any]] = []
        """The inputs' own dtypes, for a wide kernel; `object` where an input is not a tensor."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise ValueError(f"it has no attribute '{name}'")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute that may be absent."""
        return self.attributes.get(name, default)

    def wants(self, index: int) -> bool:
        """Tell whether the node names its output at `index`."""
        return index < len(self.outputs) and bool(self.outputs[index])


@dataclass(frozen=True)
class Kernel:
    """An operator's implementation.

    `compute` takes the `KernelNode` and the inputs, with None for an omitted one, and never writes
    to them. It returns one value or a tuple. Each result is then cast to the dtype that the schema
    gives it, if it gives one. It raises `NotImplementedError` where it cannot be right.
    """

    compute: Callable[..., Any]
    wide: bool = False
    """Float inputs arrive as float64, so that the result is rounded only once."""
    like_input: bool = False
    """For an operator without a schema: float results take the dtype of the first input."""


KERNELS: OperatorTable[Kernel] = OperatorTable()


def kernel(
    names: str,
    *,
    domain: str = "",
    since: int = 1,
    until: int = LATEST,
    wide: bool = False,
    like_input: bool = False,
) -> Callable[[_Function], _Function]:
    """File a function as the kernel of the named operators, for a range of opsets."""

    def file(compute: _Function) -> _Function:
        row = Kernel(compute, wide, like_input)
        KERNELS.add(names, row, domain=domain, since=since, until=until)
        return compute

    return file


def axis_in(rank: int, axis: Any) -> int:
    """Return an axis counted from the front, or refuse one that is out of range."""
    number = integer(axis)
    if not -rank <= number < rank:
        raise ValueError(f"axis {number} is out of range for rank {rank}")
    return number % rank


def integer(value: Any) -> int:
    """Return the one element of a tensor, whatever its rank."""
    return value if isinstance(value, int) else int(np.asarray(value).item())


def integers(values: Any) -> list[int]:
    """Return the elements of a tensor or a list; none for None."""
    return [] if values is None else [int(value) for value in np.ravel(values)]


def along(values: Array, axis: int, rank: int) -> Array:
    """Shape a vector to broadcast along one axis of a tensor."""
    return values.reshape([values.size if index == axis else 1 for index in range(rank)])


def refuse_nan(*values: Any) -> None:
    """Refuse NaN, for an operator that orders or rounds its values and says nothing of NaN."""
    if any(value is not None and np.any(value != value) for value in values):
        raise NotImplementedError("the spec does not say what it makes of NaN")


def is_float(array: Array) -> bool:
    """Tell whether an array holds floats that can be computed with."""
    return array.dtype in ARITHMETIC_FLOATS
