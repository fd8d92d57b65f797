# A GitHub Actions workflow: save it as .github/workflows/models.yml.
# Set the repository variable ONNXFORGE_SOURCE to a git+https URL of onnxforge, pinned to a commit.
name: models
on: [push, pull_request]

jobs:
  models:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install onnxforge
        run: pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.ONNXFORGE_SOURCE }}
      - name: The committed models match their recipes
        run: onnxforge build models.py -o models --test-data --check --prune
      - name: Each model has exactly the errors that it should
        run: onnxforge validate models --format github
      - name: Draw the broken model in the job's summary
        run: |
          {
            echo '```mermaid'
            onnxforge show models/wrong_inner_size/model.onnx --format mermaid
            echo '```'
          } >> "$GITHUB_STEP_SUMMARY"

  # Name your own runtime here: --runtime FILE.py::NAME, or --exec 'CMD {model} {inputs} {outputs}'.
  # To write baseline.txt, run the same command once with --update-baseline, and commit the file.
  runtime:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install onnxforge
        run: pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.ONNXFORGE_SOURCE }}
      - name: No case is worse than the baseline says
        run: |
          onnxforge test models --runtime reference --baseline baseline.txt \
            --format markdown -o "$GITHUB_STEP_SUMMARY"
