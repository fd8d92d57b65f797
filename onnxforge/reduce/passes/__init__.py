"""The passes, and the order in which they run. Each offers edits of the best candidate so far."""

from collections.abc import Callable

from onnxforge.reduce.passes import details, isolation, nodes, sizes, subgraphs, values
from onnxforge.reduce.search import Reducer

# A group runs only when the ones before it have nothing more to give.
_GROUPS: tuple[tuple[Callable[[Reducer], None], ...], ...] = (
    (
        isolation.isolate_node,
        nodes.delete_nodes,
        subgraphs.inline_subgraph,
        subgraphs.inline_functions,
    ),
    (nodes.drop_outputs, nodes.delete_nodes_gently, nodes.bypass_nodes),
    (subgraphs.delete_inner_nodes,),
    (
        details.drop_unused_parts,
        details.drop_metadata,
        sizes.shrink_axes,
        details.drop_optional_parts,
        values.simplify_values,
        values.feed_weights,
    ),
)
# These do one level or one node at a time.
_ONE_STEP = (subgraphs.inline_subgraph, subgraphs.inline_functions)


def run_passes(reducer: Reducer) -> None:
    """Run the passes until none helps."""
    # The best candidate at the end of each pass's last run. It has nothing to add to that one.
    finished: dict[object, object] = {}
    level = 0
    while level < len(_GROUPS):
        before = reducer.best
        for run_pass in _GROUPS[level]:
            if finished.get(run_pass) is not reducer.best:
                start = reducer.best
                run_pass(reducer)
                finished[run_pass] = start if run_pass in _ONE_STEP else reducer.best
        level = level + 1 if reducer.best is before else 0
