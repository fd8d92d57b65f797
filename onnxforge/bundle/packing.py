"""Makes the model that returns a nested value."""

import os
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, overload

import onnx
from onnx import ModelProto, TensorProto, helper

from onnxforge import progress
from onnxforge.bundle import names, structure
from onnxforge.bundle.flatten import Output, flatten
from onnxforge.bundle.randomize import ATTRIBUTES, Distribution, fit
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, write_model
from onnxforge.model.dtypes import DType, known_to_onnx
from onnxforge.model.limits import MAX_PROTOBUF_BYTES
from onnxforge.model.seeded import DEFAULT_SEED, bit_stream
from onnxforge.model.text import describe_size
from onnxforge.model.versions import lowest_ir_version

DEFAULT_OPSET = 18
DEFAULT_IR_VERSION = 10

# Before these, every initializer had to be an input, and Cast named its type with a string.
_OLDEST_IR_VERSION = 4
_OLDEST_OPSET = 7
# A seed is a float attribute, which holds whole numbers exactly up to here.
_SEED_COUNT = 2**24
_GENERATED_DIRECTLY = (TensorProto.FLOAT, TensorProto.DOUBLE)


@overload
def pack(
    value: object,
    path: None = None,
    *,
    randomize: bool = False,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    separator: str = names.SEPARATOR,
) -> ModelProto: ...


@overload
def pack(
    value: object,
    path: str | os.PathLike[str],
    *,
    randomize: bool = False,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    separator: str = names.SEPARATOR,
    external_data: ExternalData | None = None,
) -> tuple[Path, ...]: ...


def pack(
    value: object,
    path: str | os.PathLike[str] | None = None,
    *,
    randomize: bool = False,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    separator: str = names.SEPARATOR,
    external_data: ExternalData | None = None,
) -> ModelProto | tuple[Path, ...]:
    """Return a model with no inputs whose outputs are the leaves of `value`, or write it to `path`.

    `value` nests arrays, torch tensors, Python scalars and None in lists, tuples, dicts and
    registered containers. With `path` nothing is copied as a whole, a bundle past 2 GB gets a data
    file, and the result is the files that were written. `randomize` stores a generator in place of
    each large float tensor; their seeds follow from `seed`. `separator` joins the parts of the
    outputs' names.
    """
    if path is not None:
        check_path(Path(path))
    elif external_data is not None:
        raise ForgeError("external_data needs a path to write the bundle to")
    builder = BundleBuilder(value, separator)
    if randomize:
        builder.randomize(seed)
    if path is None:
        return builder.proto(opset, ir_version)
    written = write_model(builder.model(opset, ir_version), path, external_data)
    for warning in written.warnings:
        warnings.warn(warning, stacklevel=2)
    return tuple(file.path for file in written.files)


def check_path(path: Path) -> None:
    """Refuse to write a model under the name of a file of arrays, which may well be the input."""
    if path.suffix.lower() in (".npy", ".npz", ".safetensors"):
        raise ForgeError(f"{path}: a bundle is an ONNX model; give it a name that ends in .onnx")


class BundleBuilder:
    """A value that has been taken apart, and the generators that stand in for its tensors."""

    def __init__(self, value: object, separator: str = names.SEPARATOR) -> None:
        self._root, self.outputs = flatten(value, separator)
        self.generators: dict[str, tuple[Distribution, int]] = {}
        """By output: the distribution and the seed."""

    def randomize(self, seed: int) -> None:
        """Choose a generator, with a seed of its own, for each tensor that can have one."""
        taken = {0}
        total = sum(output.stored.size for output in self.outputs)
        with progress.task("Measuring tensors", total) as advance:
            for output in self.outputs:
                if (distribution := fit(output.stored)) is not None:
                    stream, own_seed = bit_stream(seed, output.name), 0
                    while own_seed in taken:
                        own_seed = int(stream.random_raw()) % _SEED_COUNT
                    taken.add(own_seed)
                    self.generators[output.name] = distribution, own_seed
                advance(output.stored.size)

    def model(self, opset: int | None = None, ir_version: int | None = None) -> Model:
        """Return the bundle, with its large tensors still where the caller has them."""
        model = Model(self._outline(opset, ir_version))
        for tensor, output in zip(model.proto.graph.initializer, self._kept(), strict=True):
            if output.stored.dtype.kind != "string":
                model.set_payload(tensor, output.stored.payload)
        return model

    def proto(self, opset: int | None = None, ir_version: int | None = None) -> ModelProto:
        """Return the bundle with all its values in it."""
        size = self.model(opset, ir_version).serialized().size
        if size > MAX_PROTOBUF_BYTES:
            raise ForgeError(
                f"a bundle of {describe_size(size)} is too large for a ModelProto, "
                "which ends at 2 GB; pass path= to write it with a data file"
            )
        # Filled in place, which takes fewer copies than parsing the model's bytes.
        proto = self._outline(opset, ir_version)
        for tensor, output in zip(proto.graph.initializer, self._kept(), strict=True):
            if output.stored.dtype.kind != "string":
                tensor.raw_data = b"".join(output.stored.payload.chunks())
        return proto

    def _kept(self) -> list[Output]:
        return [output for output in self.outputs if output.name not in self.generators]

    def _outline(self, opset: int | None, ir_version: int | None) -> ModelProto:
        """Return the model without the bytes of its tensors."""
        needs: dict[tuple[str, DType], str] = {}
        for output in self.outputs:
            operator = "Cast" if output.name in self.generators else "Identity"
            needs.setdefault((operator, output.stored.dtype), output.place)
        opset, ir_version = _versions(needs, opset, ir_version)
        proto = ModelProto(ir_version=ir_version, producer_name="onnxforge")
        proto.opset_import.add(domain="", version=opset)
        proto.metadata_props.add(key=structure.METADATA_KEY, value=structure.to_json(self._root))
        graph = proto.graph
        graph.name = "bundle"
        for output in self.outputs:
            stored = output.stored
            info = helper.make_tensor_value_info(output.name, stored.dtype.number, stored.shape)
            graph.output.append(info)
            if output.name in self.generators:
                graph.node.extend(_generator_nodes(output, *self.generators[output.name]))
                continue
            tensor = graph.initializer.add(dims=stored.shape, data_type=stored.dtype.number)
            tensor.string_data.extend(stored.strings)
            # Where Identity does not take a type, the initializer itself is the output.
            direct = _first_opset("Identity", stored.dtype) is None
            tensor.name = output.name if direct else names.initializer_name(output.name)
            if not direct:
                graph.node.add(op_type="Identity", input=[tensor.name], output=[output.name])
        return proto


def _generator_nodes(
    output: Output, distribution: Distribution, seed: int
) -> Sequence[onnx.NodeProto]:
    """Runtimes generate only float32 and float64, so any other type is cast from float32."""
    dtype = output.stored.dtype.number
    direct = dtype in _GENERATED_DIRECTLY
    drawn = output.name if direct else names.initializer_name(output.name)
    first, second = ATTRIBUTES[distribution.operator]
    attributes: dict[str, Any] = {
        first: distribution.first,
        second: distribution.second,
        "dtype": dtype if direct else TensorProto.FLOAT,
        "seed": float(seed),
        "shape": output.stored.shape,
    }
    generator = helper.make_node(distribution.operator, [], [drawn], **attributes)
    if direct:
        return [generator]
    return [generator, helper.make_node("Cast", [drawn], [output.name], to=dtype)]


def _versions(
    needs: dict[tuple[str, DType], str], opset: int | None, ir_version: int | None
) -> tuple[int, int]:
    """Return the opset and the IR version, given a place where each operator meets each dtype."""
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not _OLDEST_OPSET <= opset <= newest:
        raise ForgeError(f"the opset must be from {_OLDEST_OPSET} to {newest}, not {opset}")
    if ir_version is not None and not _OLDEST_IR_VERSION <= ir_version <= onnx.IR_VERSION:
        raise ForgeError(
            f"the IR version must be from {_OLDEST_IR_VERSION} to {onnx.IR_VERSION}, "
            f"not {ir_version}"
        )
    usual = range(_OLDEST_OPSET, DEFAULT_OPSET + 1)
    chosen = opset or max(n for n in usual if ir_version is None or _ir_of(n) <= ir_version)
    least_ir = _OLDEST_IR_VERSION
    for (operator, dtype), place in needs.items():
        if not known_to_onnx(dtype):
            raise ForgeError(f"{place}: onnx {onnx.__version__} has no {dtype.name}; upgrade onnx")
        first = _first_opset(operator, dtype) or _OLDEST_OPSET
        if opset is not None and first > opset:
            raise ForgeError(f"{place}: {dtype.name} needs opset {first}, not {opset}")
        needed_ir = max(dtype.ir_version, _ir_of(first))
        if ir_version is not None and needed_ir > ir_version:
            raise ForgeError(
                f"{place}: {dtype.name} needs IR version {needed_ir}, not {ir_version}"
            )
        chosen, least_ir = max(chosen, first), max(least_ir, needed_ir)
    if ir_version is not None and _ir_of(chosen) > ir_version:
        raise ForgeError(f"opset {chosen} needs IR version {_ir_of(chosen)}, not {ir_version}")
    return chosen, ir_version or max(DEFAULT_IR_VERSION, least_ir, _ir_of(chosen))


@cache
def _ir_of(opset: int) -> int:
    return lowest_ir_version(ModelProto(opset_import=[helper.make_opsetid("", opset)]))


@cache
def _first_opset(operator: str, dtype: DType) -> int | None:
    """Return the first opset in which the operator gives this type, if there is one."""
    for opset in range(_OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if f"tensor({dtype.onnx_name})" in onnx.defs.get_schema(operator, opset).outputs[0].types:
            return opset
    return None
