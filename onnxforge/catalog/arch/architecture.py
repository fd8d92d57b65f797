"""What describes one key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxforge.catalog.arch.config import Config, Schema
from onnxforge.catalog.arch.net import Job
from onnxforge.graph import Graph

# File name -> a model, a JSON document, text, or a function that gives text if the file is kept.
Files = Mapping[str, Graph | dict[str, Any] | str | Callable[[], str]]
Task = Callable[[Job], Files]
Preprocessor = Callable[[Config], Files]


@dataclass(frozen=True)
class Sizes:
    """The sizes of a tiny model, which `--set` may change."""

    hidden_size: int = 32
    layers: int = 2
    heads: int = 4
    vocab_size: int = 512


@dataclass(frozen=True)
class Architecture:
    """One key: how to configure it, and what it builds for each task.

    Attributes:
        key: The recipe's name after `arch/`.
        summary: What sets the architecture apart, in one line.
        schema: The settings of its `config.json`.
        tiny: Gives the settings in which the tiny model differs from the schema's defaults. It
            takes the `Sizes`, and each of `choices` by keyword.
        tasks: What to build, by the task's name. The first is the default.
        preprocessors: Give the files of a tiny tokenizer or feature extractor.
        sizes: The default sizes.
        without: The fields of `Sizes` that mean nothing here, and so are no parameters.
        choices: Further parameters with the values that they take, the default first.
        classes: transformers' class for a task, with past or without, where a loader looks for
            it in the setting `architectures`.
    """

    key: str
    summary: str
    schema: Schema
    tiny: Callable[..., Mapping[str, Any]]
    tasks: Mapping[str, Task]
    preprocessors: Sequence[Preprocessor]
    sizes: Sizes = Sizes()
    without: tuple[str, ...] = ()
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    classes: Mapping[str, str] = field(default_factory=dict)

    @property
    def default_task(self) -> str:
        """The task that is built when none is set."""
        return next(iter(self.tasks))
