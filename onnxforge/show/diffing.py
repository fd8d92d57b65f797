"""`diff`: how two models differ, in their contents or in what they compute."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxforge.errors import ForgeError
from onnxforge.model import Model, ModelSource, load_model
from onnxforge.model.compare import find_differences
from onnxforge.model.differences import count_by_kind
from onnxforge.tensors.seeded import DEFAULT_SEED
from onnxforge.wording import as_text, first_few

if TYPE_CHECKING:
    from onnxforge.input_files import InputSource

_OPERATORS_SHOWN = 5


@dataclass(frozen=True)
class DiffResult:
    """How two models differ. All but `by_operator` and `summary` is public."""

    differences: tuple[str, ...]
    """A line for each."""
    by_operator: Mapping[str, Counter[str]] = field(default_factory=dict, repr=False)
    first_tensor: str | None = None
    """With `run`: the first tensor in which the models part, as the first model names it."""
    first_node: str | None = None
    """The node that computes it there."""
    max_error: float | None = None
    """With `run`: the largest finite error of the outputs that differ, or else of all."""
    warnings: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        """Whether there is no difference."""
        return not self.differences

    @property
    def counts(self) -> dict[str, int]:
        """How many items there are of each kind, such as "nodes removed"."""
        return {kind: operators.total() for kind, operators in self.by_operator.items()}

    def summary(self) -> Iterator[str]:
        """Yield a line for each kind of difference, with the operators that it concerns most."""
        width = max(map(len, self.by_operator), default=0)
        for kind, operators in self.by_operator.items():
            most = [f"{name} {count:,}" for name, count in operators.most_common() if name]
            line = f"{kind:<{width}}  {operators.total():>5,}  {first_few(most, _OPERATORS_SHOWN)}"
            yield line.rstrip()

    def to_json(self) -> dict[str, object]:
        """The result as `diff --json` gives it."""
        return {
            "same": self.same,
            "differences": list(self.differences),
            "counts": self.counts,
            "first_tensor": self.first_tensor,
            "first_node": self.first_node,
            "max_error": self.max_error,
            "warnings": list(self.warnings),
        }


def diff_models(
    old: ModelSource,
    new: ModelSource,
    *,
    ignore: str | Iterable[str] = (),
    external_data_dir: str | os.PathLike[str] | None = None,
    run: bool = False,
    inputs: InputSource | None = None,
    seed: int = DEFAULT_SEED,
    runtime: object = None,
    command: str | None = None,
    options: Mapping[str, str] | Iterable[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = 60.0,
    memory_limit: int | None = None,
) -> DiffResult:
    """Say how two models differ. `ignore` may name "metadata" and "value_info".

    With `run`, compare their outputs instead: on `inputs` or on seeded ones, in `runtime` or in
    the program `command`, and by default in onnxruntime.
    """
    models = _load_both(old, new, external_data_dir)
    if not run:
        if any(given is not None for given in (inputs, runtime, command, options, rtol, atol)):
            raise ForgeError("inputs, a runtime, its options and tolerances need --run")
        found = find_differences(*models, [ignore] if isinstance(ignore, str) else list(ignore))
        return DiffResult(tuple(difference.text for difference in found), count_by_kind(found))
    from onnxforge.backends.choice import choose_runtime
    from onnxforge.show.running import compare_runs
    from onnxforge.testdata.comparison import check_tolerances

    if ignore:
        raise ForgeError("--run compares only outputs, so there is nothing to ignore")
    check_tolerances(rtol, atol)
    with choose_runtime(runtime, command, options, time_limit, memory_limit).runner() as runner:
        runs = compare_runs(*models, runner, inputs, seed=seed, rtol=rtol, atol=atol)
    first = runs.first
    return DiffResult(
        (*runs.lines, *([f"the models first part at {first}"] if first else ())),
        {"outputs changed": Counter({"": len(runs.lines)})} if runs.lines else {},
        as_text(first.tensor) if first else None,
        first.node.label if first else None,
        runs.max_error,
        tuple(runs.notes),
    )


def _load_both(
    old: ModelSource, new: ModelSource, external_data_dir: str | os.PathLike[str] | None
) -> tuple[Model, Model]:
    """Each reads its own data file, where it has one."""
    models = load_model(old, external_data_dir), load_model(new, external_data_dir)
    for model in models:
        model.data_files.prefer_own_folder()
    return models
