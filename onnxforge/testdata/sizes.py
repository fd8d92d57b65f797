"""Searches for sizes of the open dimensions that every node of a model can take."""

import math
from collections.abc import Callable, Iterator, Sequence

from onnxforge.testdata.dims import MAX_GUESSED_RANK, Dimensions, SizeByName
from onnxforge.testdata.trace import Trace, TracePosition, TraceStep, ancestors

# The search ends after this many inferred nodes: a count, so that every machine gives one answer.
_BUDGET = 400_000
MANY_SIZES = 200
"""More than these cannot be tried one by one, each with a trace of the whole model."""
_MAX_SIZE = 2**20
_COMMON_SIZES = (
    *range(1, 33),
    *(36, 40, 48, 49, 56, 60, 64, 72, 77, 80, 96, 100, 112, 128, 160, 192, 196, 200, 224, 227),
    *(240, 256, 288, 299, 320, 384, 400, 416, 448, 480, 512, 518, 640, 768, 800, 1024, 1500),
    *(2048, 3000, 4096, 8000, 16000, 32000),
)


class SizeSearch:
    """Fixes the first node that the sizes do not suit, then the next, until none is left."""

    def __init__(
        self,
        dimensions: Dimensions,
        trace: Callable[[SizeByName, TracePosition | None], Trace],
        budget: int = _BUDGET,
    ) -> None:
        self._dimensions = dimensions
        self._run_trace = trace
        self._budget = min(budget, _BUDGET)
        self.spent = 0
        """How many nodes and inputs have been traced."""
        self._hopeless: set[TracePosition] = set()

    def run(self, sizes: dict[str, int]) -> tuple[dict[str, int], Trace]:
        """Return the best values found for `sizes`, and the model's trace with them."""
        trace = self._trace(sizes)
        if trace.misfits and sizes:
            # What fails whatever the sizes is the model's own fault.
            self._hopeless = {step.position for step in self._trace({}).misfits}
        misfits = iter(trace.misfits)
        while sizes and not self._is_spent:
            step = next((s for s in misfits if s.position not in self._hopeless), None)
            if step is None:
                break
            fixed = self._fix(sizes, trace, step)
            if fixed is None:
                self._hopeless.add(step.position)
            else:
                sizes, trace = fixed, self._trace(fixed)
                misfits = iter(trace.misfits)
        return sizes, trace

    @property
    def _is_spent(self) -> bool:
        return self.spent >= self._budget

    def _trace(self, sizes: SizeByName, until: TracePosition | None = None) -> Trace:
        trace = self._run_trace(sizes, until)
        self.spent += len(trace.steps) + len(trace.inputs)
        return trace

    def _suits(self, sizes: SizeByName, step: TraceStep) -> bool:
        """Tell whether the model gets past `step` with these sizes."""
        if self._is_spent:
            return False
        # A node's subgraphs come before it, though their positions sort after its own.
        end = (*step.position, math.inf)
        return not any(
            (*misfit.position, math.inf) <= end and misfit.position not in self._hopeless
            for misfit in self._trace(sizes, step.position).misfits
        )

    def _fix(self, sizes: SizeByName, trace: Trace, step: TraceStep) -> dict[str, int] | None:
        upstream = ancestors(step)
        names = [name for name, traced in trace.inputs.items() if traced in upstream]
        behind = dict.fromkeys(s for name in names for s in self._dimensions.symbols(name))
        symbols = [symbol for symbol in behind if symbol in sizes]
        candidates = list(dict.fromkeys((*_hints(step, sizes), *_COMMON_SIZES)))
        groups = self._groups(symbols)
        alone = [[symbol] for symbol in symbols]
        moves = [list(group) for group in dict.fromkeys(map(tuple, (*groups, *alone, symbols)))]
        return (
            self._change_one(sizes, step, self._crowds(symbols), candidates)
            or self._choose_in_turn(sizes, step, groups, candidates, keep=True)
            or self._change_one(sizes, step, moves, candidates)
            or self._choose_in_turn(sizes, step, alone, candidates, keep=True)
            or self._choose_in_turn(sizes, step, alone, [1, *candidates], keep=False)
        )

    def _crowds(self, symbols: Sequence[str]) -> list[list[str]]:
        """Group the sizes by their role, if they are too many to try one by one."""
        if len(symbols) <= MANY_SIZES:
            return []
        crowds: dict[str, list[str]] = {}
        for symbol in symbols:
            crowds.setdefault(self._dimensions.roles[symbol], []).append(symbol)
        return list(crowds.values())

    def _groups(self, symbols: Sequence[str]) -> list[list[str]]:
        """Group what usually changes together: the ranks, and the sides of an image."""
        roles = self._dimensions.roles
        groups: dict[tuple[str, str], list[str]] = {}
        for symbol in sorted(symbols, key=lambda symbol: roles[symbol] != "rank"):
            key = roles[symbol], "" if roles[symbol] in ("rank", "spatial") else symbol
            groups.setdefault(key, []).append(symbol)
        return list(groups.values())

    def _allowed(self, group: Sequence[str], size: int) -> bool:
        roles = [self._dimensions.roles[symbol] for symbol in group]
        if "rank" in roles:
            return size <= MAX_GUESSED_RANK
        # Sizes that change together multiply.
        return bool(size ** min(len(group), 2) <= 4 * _MAX_SIZE)

    def _choose_in_turn(
        self,
        sizes: SizeByName,
        step: TraceStep,
        groups: Sequence[Sequence[str]],
        candidates: Sequence[int],
        *,
        keep: bool,
    ) -> dict[str, int] | None:
        """Settle one group after another, with the later ones unknown meanwhile.

        That way several sizes can be wrong at once. With `keep`, a size stays if it can.
        """
        undecided = {symbol for group in groups for symbol in group}
        chosen = {symbol: size for symbol, size in sizes.items() if symbol not in undecided}
        for group in groups:
            options = [dict.fromkeys(group, n) for n in candidates if self._allowed(group, n)]
            if keep:
                options.insert(0, {symbol: sizes[symbol] for symbol in group})
            choice = next((o for o in options if self._suits({**chosen, **o}, step)), None)
            if choice is None:
                return None
            chosen.update(choice)
        return chosen if groups else None

    def _change_one(
        self,
        sizes: SizeByName,
        step: TraceStep,
        moves: Sequence[Sequence[str]],
        candidates: Sequence[int],
    ) -> dict[str, int] | None:
        for size in candidates:
            for group in moves:
                if self._is_spent:
                    return None
                changed = {**sizes, **dict.fromkeys(group, size)}
                if changed != sizes and self._allowed(group, size) and self._suits(changed, step):
                    return changed
        return None


def _hints(step: TraceStep, sizes: SizeByName) -> Iterator[int]:
    """Yield the sizes that the numbers around a step point to."""
    values = [traced.value for traced in step.inputs] + [traced.declared for traced in step.outputs]
    lists = [value.shape or () for value in values] + [(v.contents or ())[:8] for v in values]
    lists += [(attribute.i, *attribute.ints[:8]) for attribute in step.node.attribute]
    numbers = [[n for n in items if isinstance(n, int) and n > 0] for items in lists]
    plain = [number for items in numbers for number in items]
    products = [math.prod(items) for items in numbers]
    # A size may have to make up the difference between two counts, or a multiple of the groups.
    counts, current = dict.fromkeys(products), set(sizes.values())
    ratios = [a * size // b for a in counts for b in counts for size in current]
    grouped = [number * step.integer("group", 1) for number in plain]
    roots = [math.isqrt(number) for number in (*plain, *products, *ratios)]
    for size in (*grouped, *plain, *products, *ratios, *roots, *map(sum, numbers)):
        if 0 < size <= _MAX_SIZE:
            yield size
