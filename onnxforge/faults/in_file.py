"""Faults in the file: its versions, its imports and its stored tensors."""

from onnx import TensorProto

from onnxforge.faults import sites
from onnxforge.faults.definition import CHECKER, RUNTIME, fault, first, require
from onnxforge.faults.sites import NodeSite, Site, WeightSite
from onnxforge.model.external import point_to
from onnxforge.model.opsets import FIRST_IR_WITH_FREE_INITIALIZERS
from onnxforge.operators.table import canonical_domain
from onnxforge.system.payloads import JoinedPayload, MemoryPayload
from onnxforge.tensors.dtypes import DTYPES

_FUTURE_VERSION = 999
_LONGEST_STUB = 4096
_ANY_MODEL = "any model"
_A_WEIGHT = "a stored tensor of numbers"
_DEFAULT_NODE = "a node of the default domain"


@fault("not-a-model", sites.whole_model, _ANY_MODEL)
def cut_file(site: Site) -> bytes:
    """Cuts the file short, as a failed download does."""
    content = site.model.serialized()
    return bytes(content.read(0, min(content.size // 2, _LONGEST_STUB)))


@fault("unsupported-ir-version", sites.whole_model, _ANY_MODEL)
def future_ir_version(site: Site) -> None:
    """Sets the IR version to 999."""
    site.model.proto.ir_version = _FUTURE_VERSION


def _default_import(site: Site) -> int:
    imports = site.model.proto.opset_import
    return first(index for index, entry in enumerate(imports) if not canonical_domain(entry.domain))


@fault("unsupported-opset", sites.whole_model, "an import of the default domain", RUNTIME)
def future_opset(site: Site) -> None:
    """Imports opset 999."""
    site.model.proto.opset_import[_default_import(site)].version = _FUTURE_VERSION


@fault("missing-opset-import", sites.whole_model, _DEFAULT_NODE)
def drop_import(site: Site) -> None:
    """Removes the import of the default domain."""
    del site.model.proto.opset_import[_default_import(site)]


@fault("duplicate-opset-import", sites.whole_model, _DEFAULT_NODE, RUNTIME)
def import_twice(site: Site) -> None:
    """Imports the default domain a second time, at opset 1."""
    # The second import matters only to nodes of that domain.
    nodes = (node for body in site.copy.outline.all_bodies for node in body.nodes)
    require(any(not canonical_domain(node.domain) for node in nodes))
    site.model.proto.opset_import.add(domain="", version=1)


@fault("spelt-out-domain", sites.nodes, _DEFAULT_NODE, CHECKER)
def spell_out_domain(site: NodeSite) -> None:
    """Gives a node the domain `ai.onnx`."""
    require(not site.node.domain)
    site.proto.domain = "ai.onnx"


@fault("dtype-too-new", sites.whole_model, "an IR version from 4 to 10", CHECKER)
def add_float4_tensor(site: Site) -> None:
    """Adds an initializer of float4, which came with IR version 11."""
    dtype = DTYPES[TensorProto.FLOAT4E2M1]
    require(FIRST_IR_WITH_FREE_INITIALIZERS <= site.model.proto.ir_version < dtype.ir_version)
    name = site.edits.fresh_name("float4")
    site.graph.initializer.add(name=name, data_type=dtype.number, dims=[2], raw_data=b"\0")


@fault("malformed-type", sites.whole_model, _ANY_MODEL, RUNTIME)
def add_nested_optional(site: Site) -> None:
    """Adds an input that is an optional of an optional."""
    nested = site.graph.input.add(name=site.edits.fresh_name("nested")).type
    tensor = nested.optional_type.elem_type.optional_type.elem_type.tensor_type
    tensor.elem_type = TensorProto.FLOAT


@fault("checker-rejected", sites.whole_model, _ANY_MODEL, CHECKER)
def repeat_metadata_key(site: Site) -> None:
    """Gives the model two metadata entries with one key."""
    for value in ("first", "second"):
        site.model.proto.metadata_props.add(key="repeated", value=value)


def _point_away(site: WeightSite, location: str) -> None:
    size = site.model.payload(site.tensor).size
    site.model.clear_payload(site.tensor)
    point_to(site.tensor, location, 0, size)
    site.model.attached.setdefault(location, None)


@fault("missing-external-data", sites.weights, _A_WEIGHT)
def point_to_no_file(site: WeightSite) -> None:
    """Moves a tensor to a data file that is never written."""
    _point_away(site, "no-such-file.data")


@fault("truncated-external-data", sites.weights, _A_WEIGHT)
def cut_data_file(site: WeightSite) -> None:
    """Moves a tensor to a data file that lacks its last byte."""
    whole = site.model.payload(site.tensor)
    data = whole.part(0, whole.size - 1)
    # Named for its content, so that twins in one folder never need different files of one name.
    location = f"truncated-{data.sha256()[:12]}.data"
    site.model.attached[location] = data
    _point_away(site, location)


@fault("external-data-outside-folder", sites.weights, _A_WEIGHT)
def point_outside(site: WeightSite) -> None:
    """Gives a tensor the location `../outside.data`. No such file is written."""
    _point_away(site, "../outside.data")


@fault("malformed-external-data", sites.weights, _A_WEIGHT)
def point_nowhere(site: WeightSite) -> None:
    """Marks a tensor as external, with no location."""
    _point_away(site, "")
    del site.tensor.external_data[0]


def _element_size(site: WeightSite) -> int:
    return max(DTYPES[site.tensor.data_type].bits // 8, 1)


@fault("payload-too-short", sites.weights, _A_WEIGHT)
def drop_last_value(site: WeightSite) -> None:
    """Removes a tensor's last value."""
    whole = site.model.payload(site.tensor)
    shorter = whole.part(0, whole.size - _element_size(site))
    site.model.set_payload(site.tensor, shorter, keep_field=False)


@fault("payload-too-long", sites.weights, _A_WEIGHT, RUNTIME)
def add_one_value(site: WeightSite) -> None:
    """Stores one value more than a tensor's dims call for."""
    extra = MemoryPayload(bytes(_element_size(site)))
    longer = JoinedPayload([site.model.payload(site.tensor), extra])
    site.model.set_payload(site.tensor, longer, keep_field=False)


@fault("negative-dimension", sites.weights, "a stored tensor that is no scalar")
def negate_first_size(site: WeightSite) -> None:
    """Makes the first size of a tensor negative."""
    require(site.tensor.dims)
    site.model.make_inline(site.tensor)
    site.tensor.dims[0] *= -1


@fault("malformed-tensor", sites.weights, _A_WEIGHT)
def clear_dtype(site: WeightSite) -> None:
    """Sets a tensor's dtype to UNDEFINED."""
    site.model.make_inline(site.tensor)
    site.tensor.data_type = TensorProto.UNDEFINED
