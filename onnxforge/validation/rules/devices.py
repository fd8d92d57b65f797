"""The rule on annotations that spread a model over several devices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnx import NodeDeviceConfigurationProto

from onnxforge.inference.propagate import ModelFacts
from onnxforge.model.outline import Body, Node
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.rules.names import repeated
from onnxforge.wording import count_of, quoted

_FIRST_IR_WITH_DEVICES = 11


@rule(
    "bad-device-configuration",
    "warning",
    "structure",
    "A multi-device annotation names something that the model lacks, or contradicts itself.",
    why="A runtime that shards the model cannot follow it. Others ignore the annotations.",
    fix="Correct the annotation. An edit that renames a value must rename it there too.",
    phase=Phase.INFERENCE,
    once=True,
)
def bad_device_configuration(main: Body, context: CheckContext) -> Iterator[Issue]:
    proto = context.outline.proto
    if proto.ir_version < _FIRST_IR_WITH_DEVICES and not proto.configuration:
        return
    for name, count in repeated([each.name for each in proto.configuration]).items():
        yield Issue(f"{count} device configurations are named {quoted(name)}")
    for each in proto.configuration:
        has = f"the configuration {quoted(each.name)} has {count_of(each.num_devices, 'device')}"
        if each.num_devices < 1:
            yield Issue(f"{has}, and needs at least one")
        elif each.device and len(each.device) != each.num_devices:
            yield Issue(f"{has}, but names {len(each.device)}")
    assert context.facts
    devices = {each.name: each.num_devices for each in proto.configuration}
    for node in context.outline.nodes():
        for annotation in node.proto.device_configurations:
            for message in _faults(node, annotation, devices, context.facts):
                yield Issue(message, node)


def _faults(
    node: Node,
    annotation: NodeDeviceConfigurationProto,
    devices: Mapping[str, int],
    facts: ModelFacts,
) -> Iterator[str]:
    if annotation.configuration_id not in devices:
        yield f"the model has no device configuration {quoted(annotation.configuration_id)}"
    for sharding in annotation.sharding_spec:
        name = sharding.tensor_name
        if not name or name not in (*node.reads, *node.outputs):
            yield f"it shards {quoted(name)}, which is neither its input nor its output"
            continue
        shape = facts.value(node.body, name).shape
        for dim in sharding.sharded_dim:
            if shape is not None and not -len(shape) <= dim.axis < len(shape):
                yield f"it shards axis {dim.axis} of {quoted(name)}, which has rank {len(shape)}"
            if any(part.num_shards < 1 for part in dim.simple_sharding):
                yield f"it splits axis {dim.axis} of {quoted(name)} into fewer than one shard"
