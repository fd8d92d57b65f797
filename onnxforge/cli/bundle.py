"""The pack and unpack commands."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.errors import ForgeError

if TYPE_CHECKING:
    from onnxforge.bundle.stored import Stored

_MAX_LISTED = 3

Separator = Annotated[
    str,
    typer.Option("--separator", metavar="TEXT", help="What joins the parts of an output's name."),
]


def pack(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="Files of tensors: .npz, .npy, .safetensors, .pb."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", parser=options.output_file, help="The bundle to write."
        ),
    ],
    randomize: Annotated[
        bool,
        typer.Option("--randomize", help="Store a random generator for each large float tensor."),
    ] = False,
    seed: options.Seed = 42,
    opset: Annotated[
        int | None,
        typer.Option("--opset", metavar="N", help="Default: 18, or what a dtype needs."),
    ] = None,
    ir_version: Annotated[
        int | None,
        typer.Option("--ir-version", metavar="N", help="Default: 10, or what a dtype needs."),
    ] = None,
    separator: Separator = "___",
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Put tensors into a bundle: an ONNX model with no inputs that returns them.

    The bundle holds one dict of the tensors in all the files. A .npy file, or a .pb file whose
    tensor has no name, gives its own name as the key.

    Example: onnxforge pack inputs.npz -o inputs.onnx

    Example: onnxforge pack ids.npy cache.safetensors --randomize -o inputs.onnx
    """
    from onnxforge.bundle.packing import BundleBuilder, check_path
    from onnxforge.bundle.sources import READERS, read_files

    check_path(output)
    if Path(save_external_data or "").suffix.lower() in READERS:
        # Placed before the files, the flag takes the first one for its name, and would replace it.
        raise ForgeError(
            f"{save_external_data}: the data file cannot be named like an input; "
            f"put {options.SAVE_EXTERNAL_DATA} after the files"
        )
    options.refuse_json_after_model(output, as_json)
    external_data = options.external_data(save_external_data, size_threshold)
    with read_files(files) as tensors:
        builder = BundleBuilder(tensors, separator)
        if randomize:
            builder.randomize(seed)
        written = builder.write(output, opset, ir_version, external_data)
    for warning in written.warnings:
        console.warn(warning)
    rows = [(out.name, out.stored, out.name in builder.generators) for out in builder.outputs]
    if output not in options.STANDARD_OUTPUT:
        _report("Packed", rows, [file.path for file in written.files], as_json)


def unpack(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The bundle to read.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            parser=options.output_file,
            help="The .npz or .safetensors to write.",
        ),
    ],
    separator: Separator = "___",
    external_data_dir: options.ExternalDataDir = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Take the tensors out of a bundle, without running it.

    A nested value is flattened: each tensor is named by its keys and indices, joined by dots, as
    in past.0.key. Random tensors are drawn from their seeds.

    Example: onnxforge unpack inputs.onnx -o inputs.npz

    Example: onnxforge unpack inputs.onnx -o inputs.safetensors
    """
    from onnxforge.bundle.exports import export
    from onnxforge.bundle.reader import open_bundle

    exported = export(open_bundle(model, separator, external_data_dir), output)
    if places := exported.left_out:
        more = f" and {len(places) - _MAX_LISTED:,} more" if len(places) > _MAX_LISTED else ""
        listed = ", ".join(map(console.printable, places[:_MAX_LISTED]))
        console.warn(f"None and empty containers are left out: {listed}{more}")
    rows = [(entry.name, entry.stored, entry.random) for entry in exported.entries]
    _report("Unpacked", rows, [output], as_json)


def _report(
    verb: str, rows: Sequence[tuple[str, "Stored", bool]], files: Iterable[Path], as_json: bool
) -> None:
    """Print each tensor, given as its name, its values and whether they are random."""
    from onnxforge.inference.facts import format_shape
    from onnxforge.wording import count_of, describe_size

    if as_json:
        tensors = [
            {
                "name": name,
                "dtype": t.dtype.name,
                "shape": t.shape,
                "bytes": t.size,
                "random": random,
            }
            for name, t, random in rows
        ]
        console.print_json({"files": [str(file) for file in files], "tensors": tensors})
        return
    if rows:
        console.table(
            ("Tensor", "Type", "Size", "Values"),
            (
                (
                    name,
                    tensor.dtype.name + format_shape(tensor.shape),
                    describe_size(tensor.size),
                    "random" if random else "stored",
                )
                for name, tensor, random in rows
            ),
        )
    console.info(f"{verb} {count_of(len(rows), 'tensor')} into {' and '.join(map(str, files))}")
