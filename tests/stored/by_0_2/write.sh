# Release 0.2.0 wrote `out/` with these commands. Never run them again.
onnxforge build models.py -o out/built --test-data
onnxforge test out/built --runtime runtime.py::load --baseline out/baseline.txt --update-baseline
onnxforge reduce out/built/gate --runtime runtime.py::load -o out/reduced
onnxforge fuzz --runtime runtime.py::load --op Relu --dtype float32 --count 3 -j 1 -o out/findings
onnxforge fuzz --count 1 --nodes 3 --op Add --dtype float32 -o out/random
onnxforge strip-weights out/built/gate/model.onnx -o out/scrubbed.onnx --scrub all --name-map out/names.json
