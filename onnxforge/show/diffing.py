"""`diff`: how two models differ, in their contents or in what they compute."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from onnxforge.model import Model, ModelSource, load_model
from onnxforge.model.compare import find_differences
from onnxforge.model.differences import count_by_kind
from onnxforge.wording import first_few

_OPERATORS_SHOWN = 5


@dataclass(frozen=True)
class DiffResult:
    """How two models differ. `same`, `differences`, `counts` and `to_json` are public."""

    differences: tuple[str, ...]
    """A line for each."""
    by_operator: Mapping[str, Counter[str]] = field(default_factory=dict, repr=False)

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
        return {"same": self.same, "differences": list(self.differences), "counts": self.counts}


def diff_models(
    old: ModelSource,
    new: ModelSource,
    *,
    ignore: str | Iterable[str] = (),
    external_data_dir: str | os.PathLike[str] | None = None,
) -> DiffResult:
    """Say how two models differ. `ignore` may name "metadata" and "value_info"."""
    models = _load_both(old, new, external_data_dir)
    found = find_differences(*models, [ignore] if isinstance(ignore, str) else list(ignore))
    return DiffResult(tuple(difference.text for difference in found), count_by_kind(found))


def _load_both(
    old: ModelSource, new: ModelSource, external_data_dir: str | os.PathLike[str] | None
) -> tuple[Model, Model]:
    """Each reads its own data file, where it has one."""
    models = load_model(old, external_data_dir), load_model(new, external_data_dir)
    for model in models:
        model.data_files.prefer_own_folder()
    return models
