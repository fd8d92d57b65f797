"""The catalog's bytes are the same with every version of the dependencies that we allow."""

import json
import re

import onnx

from scripts.golden import GOLDEN, hashes


def onnx_can_make(path):
    dtype = re.match(r"dtypes/(\w+)\.", path)
    return dtype is None or dtype[1].upper() in onnx.TensorProto.DataType.keys()  # noqa: SIM118


def test_the_catalog_has_its_golden_bytes(tmp_path):
    golden = json.loads(GOLDEN.read_text("utf-8"))
    expected = {path: digest for path, digest in golden.items() if onnx_can_make(path)}
    assert hashes(tmp_path) == expected, "If this is meant, run `python -m scripts.golden`."
