- id: onnxforge-build-check
  name: onnxforge build --check
  description: Fail if the models differ from their recipes. Give the targets and -o in args.
  entry: onnxforge build --check
  language: python
  pass_filenames: false
  always_run: true
- id: onnxforge-validate
  name: onnxforge validate
  description: Fail if a changed model is invalid.
  entry: onnxforge validate
  language: python
  files: (?i)\.(onnx|onnxtxt)$
  require_serial: true
- id: onnxforge-validate-folder
  name: onnxforge validate (by index)
  description: Fail if a model in a built folder has other errors than expected. Give the folder in args.
  entry: onnxforge validate
  language: python
  pass_filenames: false
  always_run: true
