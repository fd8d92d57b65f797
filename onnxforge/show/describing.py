"""`show`: a model as text, in one of several formats."""

import os

from onnxforge.errors import ForgeError
from onnxforge.model import Model, ModelSource, load_model
from onnxforge.model.text_formats import print_as
from onnxforge.show.listing import list_model
from onnxforge.show.mermaid import draw_mermaid
from onnxforge.show.summary import summarize
from onnxforge.system.limits import MAX_TEXT_BYTES
from onnxforge.wording import describe_size, listed

_FORMATS = ("text", "summary", "mermaid", "onnxtxt")


def show_model(
    model: ModelSource,
    format: str = "text",
    *,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> str:
    """Return a model as "text", its "summary" alone, a "mermaid" flowchart, or as "onnxtxt".

    What ONNX's text syntax loses of the model is named in a comment at its start.
    """
    if format not in _FORMATS:
        raise ForgeError(f"there is no format {format!r}; choose {listed(_FORMATS, 'or')}")
    loaded = load_model(model, external_data_dir)
    if format == "mermaid":
        return draw_mermaid(loaded)
    if format == "onnxtxt":
        return _as_onnxtxt(loaded)
    return "\n".join(describe_lines(loaded, summary_only=format == "summary"))


def describe_lines(model: Model, *, summary_only: bool) -> list[str]:
    """Return the lines of the text format. One may hold any character that the model does."""
    return list(summarize(model).lines()) if summary_only else list_model(model)


def _as_onnxtxt(model: Model) -> str:
    """External tensors stay references, and all others are spelt out."""
    size = model.serialized().size
    if size > MAX_TEXT_BYTES // 4:
        raise ForgeError(
            f"{model.label}: at {describe_size(size)} it is too large to print as onnxtxt; "
            "strip its weights or extract a part first"
        )
    text, lost = print_as(model, "onnxtxt", model.label)
    note = f"# This text loses or changes: {lost}\n" if lost else ""
    return note + text
