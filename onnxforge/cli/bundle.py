"""The pack and unpack commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.wording import count_of, describe_size, first_few, listed

if TYPE_CHECKING:
    from onnxforge.bundle.report import BundleReport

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
    from onnxforge.bundle.packing import pack_files

    options.refuse_json_after_model(output, as_json)
    report = pack_files(
        files,
        output,
        randomize=randomize,
        seed=seed,
        opset=opset,
        ir_version=ir_version,
        separator=separator,
        external_data=options.external_data(save_external_data, size_threshold),
    )
    for warning in report.warnings:
        console.warn(warning)
    if output not in options.STANDARD_OUTPUT:
        _print_report("Packed", report, as_json)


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
    max_size: options.MaxSize = None,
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
    from onnxforge.bundle.exports import unpack_to_file

    report = unpack_to_file(model, output, separator, external_data_dir, options.max_size(max_size))
    if places := [console.printable(place) for place in report.left_out]:
        console.warn(f"None and empty containers are left out: {first_few(places)}")
    _print_report("Unpacked", report, as_json)


def _print_report(verb: str, report: "BundleReport", as_json: bool) -> None:
    from onnxforge.tensors.type_text import format_shape

    if as_json:
        console.print_json(report.to_json())
        return
    rows = [
        (
            name,
            tensor.dtype.name + format_shape(tensor.shape),
            describe_size(tensor.size),
            "random" if name in report.random else "stored",
        )
        for name, tensor in report.tensors.items()
    ]
    if rows:
        console.table(("Tensor", "Type", "Size", "Values"), rows)
    console.info(f"{verb} {count_of(len(rows), 'tensor')} into {listed(map(str, report.files))}")
