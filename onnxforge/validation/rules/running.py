"""Rules on whether onnxruntime loads and runs a model, which is apart from the spec's verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onnxforge.model import Model
from onnxforge.model.external import is_external
from onnxforge.model.outline import Node, Outline
from onnxforge.model.walk import tensors
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.validation.rules import storage

if TYPE_CHECKING:
    from onnxforge.backends.runner import Runner
    from onnxforge.backends.smoke_run import Trial

RUNTIME_LOAD_FAILED = Rule(
    "runtime-load-failed",
    "error",
    "run",
    "onnxruntime refuses to load the model.",
    why="It has checks of its own, beyond the spec's. The message is onnxruntime's.",
    fix="Mend the static errors first, since they usually are the cause.",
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
    fix="Mend any static errors. A crash on a valid model is worth reporting to onnxruntime.",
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

_RULE_OF_STATUS = {
    "load-failed": RUNTIME_LOAD_FAILED,
    "run-failed": RUNTIME_RUN_FAILED,
    "crash": RUNTIME_CRASHED,
    "timeout": RUNTIME_TIMED_OUT,
    "too-new": RUNTIME_TOO_NEW,
    "unsupported": RUNTIME_UNSUPPORTED,
    "no-inputs": RUN_SKIPPED,
}
_NAMES_A_NODE = (RUNTIME_LOAD_FAILED, RUNTIME_RUN_FAILED, RUNTIME_UNSUPPORTED)
_MAX_COPIED_BYTES = 2**28


def check_run(
    model: Model,
    static: Sequence[Finding],
    runtime: Runner,
    *,
    seed: int,
    shapes: Mapping[str, Sequence[int]],
    sizes: Mapping[str, int],
) -> tuple[bool | None, list[Finding]]:
    """Return whether the model runs, or None if it could not be tried, and the findings on that."""
    from onnxforge.backends.smoke_run import try_model
    from onnxforge.testdata.inputs import InputSpec

    rules = {finding.rule for finding in static}
    if storage.stripped_weights.name in rules:
        return None, [make_finding(RUN_SKIPPED, "it was not run, because its weights are stripped")]
    if storage.EXTERNAL_DATA_OUTSIDE_FOLDER.name in rules:
        message = "it was not given to onnxruntime, because its data lies outside its folder"
        return False, [make_finding(RUNTIME_LOAD_FAILED, message)]
    spec = InputSpec(seed=seed, shapes=shapes, sizes=sizes)
    trial = try_model(model, runtime, spec)
    if trial.status == "ok":
        return True, []
    rule = _RULE_OF_STATUS[trial.status]
    if trial.node is None and rule in _NAMES_A_NODE and (named := _with_node_names(model)):
        again = try_model(named, runtime, spec, from_file=False)
        if again.status == trial.status and again.node is not None:
            model, trial = named, again
    return None if rule is RUN_SKIPPED else False, [
        make_finding(rule, trial.message, _node(model, trial))
    ]


def _with_node_names(model: Model) -> Model | None:
    """Return a copy whose unnamed nodes bear their labels, so that onnxruntime can blame one."""
    if any(is_external(site.tensor) for site in tensors(model.proto)):
        return None
    named = model.copy()
    unnamed = [node for node in Outline.of(named.proto).nodes() if not node.proto.name]
    if not unnamed or model.serialized().size > _MAX_COPIED_BYTES:
        return None
    for node in unnamed:
        node.proto.name = node.label
    return named


def _node(model: Model, trial: Trial) -> Node | None:
    """Return the node that onnxruntime blames, unless nodes of several graphs have its name."""
    nodes = Outline.of(model.proto).nodes()
    namesakes = [node for node in nodes if trial.node and node.proto.name == trial.node]
    return namesakes[0] if len(namesakes) == 1 else None
