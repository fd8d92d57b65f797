"""Rules on whether onnxruntime loads and runs a model, which is apart from the spec's verdict."""

from onnxforge.validation.findings import Rule

RUNTIME_LOAD_FAILED = Rule(
    "runtime-load-failed",
    "error",
    "run",
    "onnxruntime refuses to load the model.",
    why="It has checks of its own, beyond the spec's. The message is onnxruntime's.",
    fix="Fix the static errors first, since they usually are the cause.",
)
RUNTIME_RUN_FAILED = Rule(
    "runtime-run-failed",
    "error",
    "run",
    "onnxruntime loads the model and fails to run it.",
    why="Some faults show only with data. The inputs are seeded and chosen to suit their use, "
    "and other sizes and values are tried before the model is blamed.",
    fix="Look at the node in the message. If the model needs certain sizes, give them with "
    "`--input-shapes`.",
)
RUNTIME_CRASHED = Rule(
    "runtime-crashed",
    "error",
    "run",
    "onnxruntime's process died on the model.",
    why="The model would take down any program that loads it. Here it ran in a child process.",
    fix="Fix any static errors. A crash on a valid model is worth reporting to onnxruntime.",
)
RUNTIME_TIMED_OUT = Rule(
    "runtime-timed-out",
    "error",
    "run",
    "onnxruntime did not finish within the time limit.",
    why="A Loop may never end, or the model may just be large.",
    fix="Check the conditions of its loops, or raise `--time-limit`.",
)
RUNTIME_TOO_NEW = Rule(
    "runtime-too-new",
    "error",
    "run",
    "The model's opset or IR version is newer than the installed onnxruntime.",
    why="onnx writes its newest versions by default, and runtimes follow some months later. "
    "Nothing need be wrong with the model.",
    fix="Upgrade onnxruntime, or build the model for an older opset and IR version.",
)
RUNTIME_UNSUPPORTED = Rule(
    "runtime-unsupported",
    "error",
    "run",
    "onnxruntime has no kernel for a node, or cannot take the type of an input.",
    why="Its processor build covers only part of the spec's operators and types, and no custom "
    "operators but its own. Nothing need be wrong with the model.",
    fix="Use another type or operator, or ignore the rule if the model is for another runtime.",
)
RUN_SKIPPED = Rule(
    "run-skipped",
    "warning",
    "run",
    "The model was not run, so there is no verdict on whether it runs.",
    why="Its weights are stripped, or no inputs could be made for it.",
    fix="Restore the weights, or give smaller sizes with `--input-shapes`.",
)
NON_FINITE_OUTPUT = Rule(
    "non-finite-output",
    "warning",
    "run",
    "The model runs, but an output holds NaN or an infinity.",
    why="The usual causes are an overflow in float16, a division by zero, and a root or logarithm "
    "of a negative number. Seeded inputs may also lie outside what the model is meant for.",
    fix="Look at the node in the finding, which is the first to give such a value. Give realistic "
    "values with `--inputs`.",
)
