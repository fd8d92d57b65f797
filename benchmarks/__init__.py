"""Measures onnxforge beside its peers. `python -m benchmarks` regenerates docs/benchmarks.md."""
