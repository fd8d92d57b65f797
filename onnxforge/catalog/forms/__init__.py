"""Other forms of an operator case, for runtimes that cannot take it as onnx wrote it."""
