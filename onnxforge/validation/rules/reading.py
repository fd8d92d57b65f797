"""Rules on files that give no model to check."""

from onnxforge.validation.findings import Rule

NOT_A_MODEL = Rule(
    "not-a-model",
    "error",
    "file",
    "The file is no ONNX model.",
    why="It may be empty or cut short, a Git LFS pointer, a web page saved by a failed download, "
    "or another format. The message names the cause where the bytes show it.",
    fix="Fetch or export the model again.",
)
UNREADABLE_FILE = Rule(
    "unreadable-file",
    "error",
    "access",
    "A file could not be validated at all.",
    why="It cannot be opened, or `--input-shapes` contradicts it. The other files are still "
    "validated, and the exit status is 2.",
    fix="Check the file's permissions, and where it leads if it is a link.",
)
