"""Runs a model on all samples a few nodes at a time, so that weights can change in between.

The values that later nodes need wait on disk. So each node runs once for each sample, and memory
holds one sample at a time.
"""

from __future__ import annotations

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from onnxforge.backends.runner import Runner
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import Model
from onnxforge.model.edits import remove_entries
from onnxforge.model.opsets import FIRST_IR_WITH_FREE_INITIALIZERS
from onnxforge.model.outline import Node, Outline
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import quoted

Feeds = Mapping[str, RuntimeValue]


def run_all(runner: Runner, model: Model, runs: Iterable[Feeds]) -> Iterator[Sequence[Any]]:
    """Yield a model's outputs for each run, or refuse with the runtime's words."""
    with runner.loaded(model) as result:
        for feeds in runs:
            result = runner.run(feeds) if result.ok else result
            if not result.ok:
                raise ForgeError(
                    f"{model.label} does not run on the samples: {runner.describe(result)}"
                )
            yield result.outputs


class StagedRun:
    """One model's way through its main graph, on all samples."""

    def __init__(self, model: Model, runs: Sequence[Feeds], runner: Runner, folder: str) -> None:
        self._model, self._runs, self._runner = model, runs, runner
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._main = Outline.of(model.proto).main
        self._types = {i.name: i.type for i in model.proto.graph.input if i.name in runs[0]}
        self._files: dict[str, Path] = {}
        self._done: set[Node] = set()
        self._unread = Counter(name for node in self._main.nodes for name in set(node.reads))
        # What follows from weights alone is computed anew in each stage, as they may have changed.
        self._varying = set(runs[0])
        for node in self._main.order:
            if not self._varying.isdisjoint(node.reads):
                self._varying.update(filter(None, node.outputs))

    def values(self, settled: Sequence[str], ahead: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield some values for each run. No weight before the `settled` ones may change again.

        The nodes that only the values `ahead` need will be run again.
        """
        wanted = list(dict.fromkeys([*settled, *ahead]))
        finished = [
            node for node in self._needed(settled) if not self._varying.isdisjoint(node.outputs)
        ]
        self._done.update(finished)
        for node in finished:
            self._unread.subtract(set(node.reads))
        lasting = [name for node in finished for name in node.outputs if name in self._varying]
        missing = [name for name in wanted if name not in self._types]
        lasting = [name for name in lasting if self._unread[name]]
        if missing:
            self._compute(self._needed(wanted), list(dict.fromkeys([*missing, *lasting])))
        yield from self._read(wanted)
        for name in list(self._files):
            if not self._unread[name] or self._main.definitions[name] not in self._done:
                self._files.pop(name).unlink()
                del self._types[name]

    def _needed(self, names: Iterable[str]) -> list[Node]:
        """The nodes between the values at hand and `names`, in order."""
        needed: set[Node] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            node = self._main.definitions.get(name)
            if node is not None and name not in self._types and node not in needed:
                needed.add(node)
                pending += node.reads
        return [node for node in self._main.order if node in needed]

    def _compute(self, nodes: list[Node], outputs: list[str]) -> None:
        read = {*outputs, *(name for node in nodes for name in node.reads)}
        made = {name for node in nodes for name in node.outputs}
        inputs = [name for name in self._types if name in read and name not in made]
        stage = self._model.copy()
        stage.proto.ir_version = max(stage.proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
        graph = stage.proto.graph
        for field in ("node", "input", "output", "value_info"):
            graph.ClearField(field)
        graph.node.extend(node.proto for node in nodes)
        stored = read.difference(inputs)
        remove_entries(graph.initializer, lambda tensor: tensor.name not in stored)
        remove_entries(graph.sparse_initializer, lambda sparse: sparse.values.name not in stored)
        for name in inputs:
            graph.input.add(name=name, type=self._types[name])
        for name in outputs:
            graph.output.add(name=name)
        with file_errors("write", self._folder), ExitStack() as stack:
            files = [
                stack.enter_context(tempfile.NamedTemporaryFile(dir=self._folder, delete=False))
                for _ in outputs
            ]
            for results in run_all(self._runner, stage, self._read(inputs)):
                for file, value in zip(files, results, strict=True):
                    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        for name, file, value in zip(outputs, files, results, strict=True):
            self._files[name], self._types[name] = Path(file.name), self._type_of(name, value)

    def _read(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        with ExitStack() as stack:
            on_disk = [name for name in names if name in self._files]
            files = {name: stack.enter_context(self._files[name].open("rb")) for name in on_disk}
            for run in self._runs:
                yield {n: pickle.load(files[n]) if n in files else run[n] for n in names}

    def _type_of(self, name: str, value: RuntimeValue) -> TypeProto:
        if isinstance(value, list) and value:
            return helper.make_sequence_type_proto(self._type_of(name, value[0]))
        if not isinstance(value, np.ndarray):
            raise ForgeError(
                f"{self._model.label}: calibration cannot carry {quoted(name)} from one layer to "
                "the next, since it is neither a tensor nor a sequence with tensors in it"
            )
        return helper.make_tensor_type_proto(dtype_of(value.dtype).number, None)
