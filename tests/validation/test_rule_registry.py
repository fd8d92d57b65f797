"""A rule needs nothing but its own file."""

import subprocess
import sys

NEW_RULE = """
from onnxforge.validation.checks import Issue, Phase, rule

@rule("no-relu", "error", "usage", "A Relu.", why="A test.", fix="None.", phase=Phase.NODES)
def no_relu(body, context):
    for node in body.nodes:
        if node.is_standard("Relu"):
            yield Issue("it is a Relu", node, unsound=node.outputs)
"""
# The package is imported afresh, with one more folder of rule files.
PROGRAM = """
import sys, types, pathlib, onnx.parser, onnxforge
rules = sys.modules["onnxforge.validation.rules"] = types.ModuleType("onnxforge.validation.rules")
rules.__path__ = [str(pathlib.Path(onnxforge.__file__).parent / "validation/rules"), sys.argv[1]]
model = onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["" : 18]>
    g (float[2] x, float[3] z) => (float[3] y) { r = Relu(x)  y = Add(r, z) }
''')
print(*(finding.rule for finding in onnxforge.validate(model).findings))
print(*(finding.rule for finding in onnxforge.validate(model, ignore="no-relu").findings))
"""


def test_a_new_file_adds_a_rule_and_what_it_distrusts_blames_no_reader(tmp_path):
    (tmp_path / "relu.py").write_text(NEW_RULE)
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["no-relu", "check-skipped"]
