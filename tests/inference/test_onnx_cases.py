"""onnx's operator cases, which come with their true outputs, as a check on every table."""

import ast
import random
import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, defs, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from benchmarks import mutants
from onnxforge.inference import UNKNOWN, ValueFacts, conflict, infer_node
from onnxforge.inference.expressions import FUNCTIONS
from onnxforge.inference.operator_rules import OPERATOR_RULES
from onnxforge.inference.rows import Holds, Let, Shapes
from onnxforge.operators import onnxruntime_operators


@pytest.fixture(scope="module")
def cases():
    """Each one-node case on tensors: the node, its opsets, and its real inputs and outputs."""
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    found = []
    for case in collected:
        graph = case.model.graph
        declared = [*graph.input, *graph.output]
        if len(graph.node) == 1 and all(v.type.HasField("tensor_type") for v in declared):
            arrays = (
                numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)
                for side in case.data_sets[0]
                for data in side
            )
            real = {v.name: ValueFacts.from_array(a) for v, a in zip(declared, arrays, strict=True)}
            opsets = {entry.domain: entry.version for entry in case.model.opset_import}
            found.append((case.name, graph.node[0], opsets, real))
    assert len(found) > 1000
    return found


def forget(value, chance):
    """Lose some of what is known of a value, as happens after a custom operator."""
    if value.shape is None:
        return value
    blurred = [chance.choice([size, size, None, f"size{size}"]) for size in value.shape]
    choices = [value, value.without_contents(), ValueFacts.tensor(value.dtype, blurred)]
    return chance.choice([*choices, value.without_shape(), ValueFacts.tensor(0, blurred), UNKNOWN])


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_what_is_inferred_is_true_however_little_is_known(cases, seed):
    chance = random.Random(seed)
    for name, node, opsets, real in cases:
        inputs = [real.get(source, UNKNOWN) for source in node.input]
        if seed is not None:
            inputs = [forget(value, chance) for value in inputs]
        result = infer_node(node, inputs, opsets)
        assert result.problems == (), (name, inputs)
        for output, inferred in zip(node.output, result.outputs, strict=True):
            actual = real.get(output, UNKNOWN)
            assert conflict(actual, inferred) is None, (name, inputs, inferred)
            for ours, true in zip(inferred.contents or (), actual.contents or (), strict=False):
                assert ours in (None, f"size{true}", pytest.approx(true)) or "size" in ours, name


def test_most_broken_mutants_are_caught_and_no_sound_case_is_blamed(tmp_path):
    assert [figure.met for figure in mutants.figures(tmp_path)] == [True, True]


def names_in(row):
    """The names that a row reads, and those that it may bind."""
    if isinstance(row, Shapes):
        texts = [choice.strip(" ~") for text in row.patterns.values() for choice in text.split("|")]
        terms = [term for text in texts for term in ast.parse(text).body[0].value.elts]
        binds = {ast.unparse(term).lstrip("*") for term in terms}
        texts += row.patterns
    elif isinstance(row, Let):
        texts, binds = list(row.expressions.values()), set(row.expressions)
    elif isinstance(row, Holds):
        texts, binds = [row.condition, *re.findall(r"\{(.+?)\}", row.otherwise)], set()
    else:
        texts, binds = [row.name, row.low, row.high, row.also], set()
    trees = map(ast.parse, [*texts, row.when])
    return {n.id for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name)}, binds


def test_every_name_in_the_tables_means_something():
    """An unknown name counts as an unknown size, so a misspelt one would switch a row off."""
    arguments = {}
    for schema in defs.get_all_schemas_with_history():
        names = arguments.setdefault((schema.domain, schema.name), set())
        names.update(schema.attributes, (formal.name for formal in schema.inputs))
    for domain in ("", *onnxruntime_operators.DOMAINS):
        for name in onnxruntime_operators.names_in(domain):
            schema = onnxruntime_operators.schema_of(name, domain, 1)
            names = arguments.setdefault((domain, name), set())
            names.update(schema.attributes, (formal.name for formal in schema.inputs))
    # An older onnx lacks the newest operators and attributes.
    if defs.onnx_opset_version() < 29:
        return
    defined = {(key.domain, key.name): rules for key, rules in OPERATOR_RULES.items()}
    assert defined.keys() <= arguments.keys()
    for operator, rules in defined.items():
        known = {"opset", "has", "items", "dtype", *FUNCTIONS}
        known.update(*(arguments[op] for op, other in defined.items() if other is rules))
        for row in rules.rows:
            reads, binds = names_in(row)
            known |= binds
            # Families of operators share rows, which name the arguments of any member.
            assert reads - known <= SHARED_BY_A_FAMILY, (operator, vars(row))
        assert rules.attributes.keys() <= set().union(*arguments.values()), operator


SHARED_BY_A_FAMILY = {"B", "P", "initial_c", "auto_pad", "dilations"}
SHARED_BY_A_FAMILY |= {"qkv_hidden_sizes", "attention_bias", "position_ids", "block_size"}
SHARED_BY_A_FAMILY |= {"fc1_scales", "fc2_scales", "fc3_scales"}
