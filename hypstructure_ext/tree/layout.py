"""Cuts a hierarchy down to its classes and numbers its nodes depth-first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .graph import Graph

COMMON_ROOT = "(root)"


class Layout(NamedTuple):
    """All that a `LabelTree` holds. The first four fields have an entry per node."""

    names: tuple[str, ...]
    display_names: tuple[str, ...]
    parents: tuple[int, ...]  # in the pooling tree; -1 at the root
    lengths: tuple[float, ...]  # of the edge to that parent
    extra_edges: tuple[tuple[int, int, float], ...]  # to the other parents: (parent, child, length)
    class_nodes: tuple[int, ...]
    classes: tuple[str, ...]
    common_root: bool  # node 0 was added to join several roots

    def graph(self) -> Graph:
        """The hierarchy again, with its edges in an order that gives the same pooling tree."""
        graph, first = Graph(), int(self.common_root)
        graph.names = list(self.names[first:])
        graph.display_names = dict(enumerate(self.display_names[first:]))
        graph.classes = [node - first for node in self.class_nodes]
        pooling_edges = zip(self.parents, range(len(self.names)), self.lengths, strict=True)
        for parent, child, length in (*pooling_edges, *self.extra_edges):
            if parent >= first:
                graph.link(parent - first, child - first, length)
        return graph

    def with_classes(self, names: Sequence[str]) -> Layout:
        graph = self.graph()
        own = dict(zip(self.classes, graph.classes or (), strict=True))
        others = iter(graph.find([name for name in names if name not in own], total=len(names)))
        return lay_out(graph, [own[name] if name in own else next(others) for name in names], names)


def lay_out(graph: Graph, class_nodes: Sequence[int], classes: Sequence[str]) -> Layout:
    graph.check_acyclic()
    _check_classes(class_nodes, classes)
    children, roots = _cut_down(graph, class_nodes)
    names, root = [*graph.names, COMMON_ROOT], roots[0]
    if len(roots) > 1:
        root = len(graph.names)
        children[root] = roots
    order, parent_of = _pooling_tree(children, root)
    number = {node: index for index, node in enumerate(order)}
    extra_edges = (
        (number[parent], number[child], length)
        for (parent, child), length in graph.edges.items()
        if child in number and parent_of[child] != parent
    )
    return Layout(
        names=tuple(names[node] for node in order),
        display_names=tuple(graph.display_names.get(node, names[node]) for node in order),
        parents=(-1, *(number[parent_of[node]] for node in order[1:])),
        lengths=(0.0, *(graph.edges.get((parent_of[node], node), 1.0) for node in order[1:])),
        extra_edges=tuple(sorted(extra_edges)),
        class_nodes=tuple(number[node] for node in class_nodes),
        classes=tuple(classes),
        common_root=len(roots) > 1,
    )


def _check_classes(class_nodes: Sequence[int], classes: Sequence[str]) -> None:
    if not classes:
        raise ValueError("a tree needs at least one class, and there are none")
    labels: dict[int, int] = {}
    named: dict[str, int] = {}
    for label, (node, name) in enumerate(zip(class_nodes, classes, strict=True)):
        if labels.setdefault(node, label) != label:
            raise ValueError(f"labels {labels[node]} and {label} are the same node, {name!r}")
        if named.setdefault(name, label) != label:
            raise ValueError(f"labels {named[name]} and {label} are both named {name!r}")


def _cut_down(graph: Graph, class_nodes: Sequence[int]) -> tuple[dict[int, list[int]], list[int]]:
    """The children of the classes and their ancestors, in edge order, and the roots among them."""
    parents = graph.parent_lists()
    kept = list(class_nodes)
    children: dict[int, list[int]] = {node: [] for node in kept}
    for node in kept:
        for parent in parents[node]:
            if parent not in children:
                children[parent] = []
                kept.append(parent)
    for parent, child in graph.edges:
        if child in children:
            children[parent].append(child)
    return children, sorted(node for node in kept if not parents[node])


def _pooling_tree(children: dict[int, list[int]], root: int) -> tuple[list[int], dict[int, int]]:
    """Picks each node's parent breadth-first, then lists the nodes of that tree depth-first."""
    parent_of, queue = {root: -1}, [root]
    for node in queue:
        for child in children[node]:
            if child not in parent_of:
                parent_of[child] = node
                queue.append(child)
    order, stack = [], [root]
    while stack:
        node = stack.pop()
        order.append(node)
        stack += [child for child in reversed(children[node]) if parent_of[child] == node]
    return order, parent_of
