"""Looking up an architecture."""

import subprocess
import sys

from onnxforge.architectures.registry import FAMILIES, all_architectures, find_architecture


def test_each_architecture_is_found_without_the_others():
    lost = [name for name, one in all_architectures().items() if find_architecture(name) is not one]
    assert not lost, "name the module after it, or add it to DEFINED_IN of its family's package"


def test_a_module_that_defines_no_architecture_of_its_name_is_none():
    assert [find_architecture(name) for name in ("family", "encoder_decoder", "")] == [None] * 3


def test_building_one_architecture_loads_no_other_family():
    script = "import sys, onnxforge; onnxforge.build('arch/mistral'); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    members = tuple(f"onnxforge.architectures.{family}." for family in FAMILIES)
    loaded = {name.split(".", 2)[2] for name in done.stdout.split() if name.startswith(members)}
    assert "decoders.llama" in loaded
    assert "decoders.gpt2" not in loaded
    assert all(name.startswith("decoders.") for name in loaded)
