"""Strongly connected components, which give both the cycles of a graph and an order for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def components(items: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> list[list[Item]]:
    """Group the items that need each other, and put each group after those that it needs.

    This is Tarjan's algorithm with a stack of its own, since a chain may be a million long.
    """
    groups: list[list[Item]] = []
    rank: dict[Item, int] = {}
    lowest: dict[Item, int] = {}  # holds only the items that are not in a group yet
    waiting: list[Item] = []
    path: list[tuple[Item, Iterator[Item], int]] = []

    def enter(item: Item) -> None:
        rank[item] = lowest[item] = len(rank)
        path.append((item, iter(needs(item)), len(waiting)))
        waiting.append(item)

    for start in items:
        if start not in rank:
            enter(start)
        while path:
            item, needed, height = path[-1]
            for other in needed:
                if other not in rank:
                    enter(other)
                    break
                if other in lowest:
                    lowest[item] = min(lowest[item], rank[other])
            else:
                path.pop()
                if lowest[item] < rank[item]:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[item])
                    continue
                groups.append(waiting[height:])
                del waiting[height:]
                for member in groups[-1]:
                    del lowest[member]
    return groups
