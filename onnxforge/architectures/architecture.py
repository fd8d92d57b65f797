"""What describes one architecture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild
from onnxforge.graph import Graph

# File name -> a model, a JSON document, text, or a function that gives text if the file is kept.
FolderFiles = Mapping[str, Graph | dict[str, Any] | str | Callable[[], str]]
Task = Callable[[ModelBuild], FolderFiles]
Preprocessor = Callable[[Config], FolderFiles]
Tiny = Callable[..., Mapping[str, Any]]


@dataclass(frozen=True)
class TinySizes:
    """The sizes of a tiny model, which `--set` may change."""

    hidden_size: int = 32
    layers: int = 2
    heads: int = 4
    vocab_size: int = 512

    def layer_settings(self) -> dict[str, Any]:
        """The settings of a transformer's layers at these sizes, by BERT's names."""
        return {
            "hidden_size": self.hidden_size,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "intermediate_size": 2 * self.hidden_size,
        }

    def text_settings(self) -> dict[str, Any]:
        """`layer_settings`, and the size of the vocabulary."""
        return {"vocab_size": self.vocab_size, **self.layer_settings()}


@dataclass(frozen=True)
class Component:
    """One model of a pipeline, which has a subfolder with settings and weights of its own.

    Attributes:
        library: The library that loads it, as `model_index.json` names it.
        class_name: Its class there.
        schema: The settings of its `config.json`.
        build: Gives its model files, by their paths in the pipeline's folder.
    """

    library: str
    class_name: str
    schema: Schema
    build: Task


@dataclass(frozen=True)
class Architecture:
    """One architecture: how to configure it, and what it builds for each task.

    Attributes:
        name: The recipe's name after `arch/`.
        summary: What sets the architecture apart, in one line.
        schema: The settings of its `config.json`.
        tiny: Gives the settings in which the tiny model differs from the schema's defaults. It
            takes the `TinySizes`, and each of `choices` by keyword.
        tasks: What to build, by the task's name. The first is the default.
        preprocessors: Give the files of a tiny tokenizer or feature extractor.
        sizes: The default sizes.
        without: The fields of `TinySizes` that mean nothing here, and so are no parameters.
        choices: Further parameters with the values that they take, the default first.
        classes: transformers' class for a task, with past or without, where a loader looks for
            it in the setting `architectures`.
        components: The models of a pipeline, by subfolder. `schema` then describes
            `model_index.json`, `tiny` gives the settings of each by its subfolder, and a task
            gives the files of the other subfolders.
    """

    name: str
    summary: str
    schema: Schema
    tiny: Tiny
    tasks: Mapping[str, Task]
    preprocessors: Sequence[Preprocessor]
    sizes: TinySizes = TinySizes()
    without: tuple[str, ...] = ()
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    classes: Mapping[str, str] = field(default_factory=dict)
    components: Mapping[str, Component] = field(default_factory=dict)


def tiny_with(tiny: Callable[[TinySizes], Mapping[str, Any]], **settings: Any) -> Tiny:
    """The settings that `tiny` gives, and these over them."""
    return lambda sizes: {**tiny(sizes), **settings}


def tasks_by_settings(
    holds: Callable[[Config], bool], if_so: Mapping[str, Task], if_not: Mapping[str, Task]
) -> dict[str, Task]:
    """The tasks of a model whose inputs depend on its settings, given both ways."""

    def build(name: str, job: ModelBuild) -> FolderFiles:
        return (if_so if holds(job.config) else if_not)[name](job)

    return {name: partial(build, name) for name in if_so}
