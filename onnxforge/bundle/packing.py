"""Makes the model that returns a nested value."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import onnx
from onnx import ModelProto, TensorProto, helper

from onnxforge import progress
from onnxforge.bundle import output_names, structure
from onnxforge.bundle.flatten import BundleOutput, flatten
from onnxforge.bundle.opset_choice import choose_versions, first_opset
from onnxforge.bundle.randomize import ATTRIBUTES, fit
from onnxforge.bundle.report import BundleReport
from onnxforge.bundle.sources import SOURCE_READERS, read_files
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, Written, write_model
from onnxforge.system.limits import MAX_PROTOBUF_BYTES
from onnxforge.tensors.dtypes import DType
from onnxforge.tensors.files import READERS
from onnxforge.tensors.seeded import DEFAULT_SEED, Distribution, bit_stream
from onnxforge.wording import describe_size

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
    separator: str = output_names.SEPARATOR,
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
    separator: str = output_names.SEPARATOR,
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
    separator: str = output_names.SEPARATOR,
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
        _check_path(path)
    elif external_data is not None:
        raise ForgeError("external_data needs a path to write the bundle to")
    builder = _BundleBuilder(value, separator)
    if randomize:
        builder.randomize(seed)
    if path is None:
        return builder.proto(opset, ir_version)
    written = builder.write(Path(path), opset, ir_version, external_data)
    for warning in written.warnings:
        warnings.warn(warning, stacklevel=2)
    return tuple(file.path for file in written.files)


def pack_files(
    files: Sequence[Path],
    path: Path,
    *,
    randomize: bool,
    seed: int,
    opset: int | None,
    ir_version: int | None,
    separator: str,
    external_data: ExternalData | None,
) -> BundleReport:
    """Write a bundle of one dict, which holds the tensors in all of `files`."""
    _check_path(path)
    data_file = external_data.name if external_data else None
    if Path(data_file or "").suffix.lower() in SOURCE_READERS:
        # Placed before the files, the flag takes the first one for its name, and would replace it.
        raise ForgeError(
            f"{data_file}: the data file cannot be named like an input; "
            "put --save-external-data after the files"
        )
    with read_files(files) as value:
        builder = _BundleBuilder(value, separator)
        if randomize:
            builder.randomize(seed)
        written = builder.write(path, opset, ir_version, external_data)
    paths = [file.path for file in written.files]
    tensors = {output.name: output.stored for output in builder.outputs}
    return BundleReport(paths, tensors, builder.generators, written.warnings)


def _check_path(path: str | os.PathLike[str]) -> None:
    """Refuse what is no path, or the name of a file of arrays, which may well be the input."""
    if not isinstance(path, str | os.PathLike):
        raise ForgeError(f"pack takes the value and then a path, not a {type(path).__name__}")
    if Path(path).suffix.lower() in READERS:
        raise ForgeError(f"{path}: a bundle is an ONNX model; give it a name that ends in .onnx")


class _BundleBuilder:
    """A value that has been taken apart, and the generators that stand in for its tensors."""

    def __init__(self, value: object, separator: str = output_names.SEPARATOR) -> None:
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

    def write(
        self,
        path: Path,
        opset: int | None,
        ir_version: int | None,
        external_data: ExternalData | None,
    ) -> Written:
        """Write the bundle, in the format of the path's suffix."""
        return write_model(self._model(opset, ir_version), path, external_data)

    def _model(self, opset: int | None, ir_version: int | None) -> Model:
        """Return the bundle, with its large tensors still where the caller has them."""
        model = Model(self._outline(opset, ir_version))
        for tensor, output in zip(model.proto.graph.initializer, self._kept(), strict=True):
            if output.stored.dtype.kind != "string":
                model.set_payload(tensor, output.stored.payload)
        return model

    def proto(self, opset: int | None, ir_version: int | None) -> ModelProto:
        """Return the bundle with all its values in it."""
        size = self._model(opset, ir_version).serialized().size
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

    def _kept(self) -> list[BundleOutput]:
        return [output for output in self.outputs if output.name not in self.generators]

    def _outline(self, opset: int | None, ir_version: int | None) -> ModelProto:
        """Return the model without the bytes of its tensors."""
        needs: dict[tuple[str, DType], str] = {}
        for output in self.outputs:
            operator = "Cast" if output.name in self.generators else "Identity"
            needs.setdefault((operator, output.stored.dtype), output.place)
        opset, ir_version = choose_versions(needs, opset, ir_version)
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
            direct = first_opset("Identity", stored.dtype) is None
            tensor.name = output.name if direct else output_names.initializer_name(output.name)
            if not direct:
                graph.node.add(op_type="Identity", input=[tensor.name], output=[output.name])
        return proto


def _generator_nodes(
    output: BundleOutput, distribution: Distribution, seed: int
) -> Sequence[onnx.NodeProto]:
    """Runtimes generate only float32 and float64, so any other type is cast from float32."""
    dtype = output.stored.dtype.number
    direct = dtype in _GENERATED_DIRECTLY
    drawn = output.name if direct else output_names.initializer_name(output.name)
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
