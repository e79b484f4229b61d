"""Hierarchies from other libraries' objects. Neither library is imported."""

from __future__ import annotations

from typing import Any

import numpy as np

from .graph import Graph
from .names import class_list, name_of


def graph_of_networkx(source: Any, root: Any, length: str) -> Graph:
    graph = Graph()
    nodes = {node: graph.add(name_of(node)) for node in source}
    edges = [(a, b, 1.0 if value is None else value) for a, b, value in source.edges(data=length)]
    if root is None and not source.is_directed():
        raise ValueError("an undirected graph does not say which end of an edge is the parent: pass root")
    if root is not None:
        place = _breadth_first_places(source, root)
        edges = [(a, b, value) if place[a] < place[b] else (b, a, value) for a, b, value in edges]
    elif _points_upwards(source):
        edges = [(b, a, value) for a, b, value in edges]
    for parent, child, value in edges:
        graph.link(nodes[parent], nodes[child], value)
    return graph


def _points_upwards(source: Any) -> bool:
    """Ontologies draw "is a" from child to parent: many nodes start edges, and one ends them all."""
    starts = sum(not degree for _, degree in source.in_degree())
    ends = sum(not degree for _, degree in source.out_degree())
    is_forest = all(degree <= 1 for _, degree in source.out_degree())
    return starts > ends and (ends == 1 or is_forest)


def _breadth_first_places(source: Any, root: Any) -> dict[Any, int]:
    if root not in source:
        raise ValueError(f"root {root!r} is not a node of the graph")
    neighbours = source.to_undirected(as_view=True)
    place, queue = {root: 0}, [root]
    for node in queue:
        for other in neighbours[node]:
            if other not in place:
                place[other] = len(queue)
                queue.append(other)
    if len(place) < len(source):
        raise ValueError(f"{next(n for n in source if n not in place)!r} is not connected to root {root!r}")
    return place


def graph_of_linkage(linkage: Any, classes: Any, use_heights: bool) -> Graph:
    merges = np.asarray(linkage, np.float64)
    if merges.ndim != 2 or merges.shape[1] != 4 or not len(merges):
        raise ValueError(f"linkage must have shape [classes - 1, 4], got {list(merges.shape)}")
    count = len(merges) + 1
    names = class_list(range(count) if classes is None else classes)
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"linkage joins {count} classes, and classes has {len(set(names))} different names")
    joined = merges[:, :2]
    is_early = joined < count + np.arange(count - 1)[:, None]
    if not is_early.all() or not np.array_equal(np.sort(joined, None), np.arange(2 * count - 2)):
        raise ValueError("linkage must join each class and each earlier cluster exactly once")
    graph = Graph()
    graph.classes = [graph.add(name) for name in names]
    heights = [0.0] * count
    for pair, distance in zip(joined.astype(int).tolist(), merges[:, 2].tolist(), strict=True):
        cluster = graph.add(f"(cluster {len(heights)})")
        if not 0 <= distance < np.inf:
            raise ValueError(f"linkage row {cluster - count} has the distance {distance}")
        # Centroid and median linkage can merge below a child; the merge then lies level with it.
        heights.append(max(distance / 2, *(heights[child] for child in pair)))
        for child in pair:
            graph.link(cluster, child, heights[cluster] - heights[child] if use_heights else 1.0)
    return graph
