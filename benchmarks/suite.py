"""Scores onnxruntime on a built folder of all of `ops/`, with one worker.

The bare loop loads and runs each case with the same session settings, and calls `assert_allclose`.
It would not survive a crash, and gives up on sequences and optionals.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, forge, measure, python

TITLE = "Testing a runtime"

BARE_LOOP = """
import sys
from contextlib import suppress
from pathlib import Path
import numpy, onnx, onnxruntime

def read(folder, side):
    files = sorted(folder.glob(f"{side}_*.pb"), key=lambda file: (len(file.name), file.name))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

onnxruntime.set_default_logger_severity(4)
for model in Path(sys.argv[1]).glob("ops/*/model.onnx"):
    with suppress(Exception):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        for data in model.parent.glob("test_data_set_*"):
            outputs = session.run(None, dict(zip(names, read(data, "input"))))
            for actual, expected in zip(outputs, read(data, "output")):
                numpy.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """Time the command beside the loop."""
    folder = scratch / "suite"
    measure(forge("build", "ops/*", "-o", folder, "--test-data"), repeat=1)
    floor = measure(python(BARE_LOOP, folder), repeat=2)
    ours = measure(forge("test", folder), repeat=2, status=1)
    yield Figure(
        f"Test {len(list(folder.rglob('*.onnx'))):,} cases",
        ours,
        f"A bare loop: {floor}",
        f"{ours.cpu / floor.cpu:.2f} times as long",
        "at most 1.5 times",
        ours.cpu <= 1.5 * floor.cpu,
    )
