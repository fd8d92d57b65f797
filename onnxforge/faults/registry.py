"""Every fault by name. A fault is defined where its code is, and needs no entry here."""

from onnxforge.errors import ForgeError
from onnxforge.faults import in_file, in_operands, in_schema, in_structure
from onnxforge.faults.definition import Fault, Mutator
from onnxforge.wording import suggest

MUTATORS = {
    item.fault.name: item
    for module in (in_file, in_structure, in_schema, in_operands)
    for item in vars(module).values()
    if isinstance(item, Mutator)
}


def list_faults() -> tuple[Fault, ...]:
    """Return every fault that `inject_fault` can put into a model."""
    return tuple(mutator.fault for mutator in MUTATORS.values())


def mutator_named(name: str) -> Mutator:
    """Return the fault `name`, or refuse and offer the nearest."""
    if name not in MUTATORS:
        hint = suggest(name, MUTATORS) or " `onnxforge break --list` lists the faults."
        raise ForgeError(f"There is no fault '{name}'.{hint}")
    return MUTATORS[name]
