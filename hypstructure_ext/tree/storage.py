"""The stored form of a tree: plain lists, as `LabelTree.save` writes them and the built-in trees use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .layout import Layout, lay_out

FORMAT = "hypstructure-tree"
VERSION = 1


def to_dict(layout: Layout) -> dict[str, Any]:
    """Fields that say nothing (unit lengths, no further parents, no readable names) are left out."""
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "classes": list(layout.classes),
        "class_nodes": list(layout.class_nodes),
        "names": list(layout.names),
        "parents": list(layout.parents),
        "common_root": layout.common_root,
    }
    if any(length != 1 for length in layout.lengths[1:]):
        stored["lengths"] = list(layout.lengths)
    if layout.extra_edges:
        stored["extra_edges"] = [list(edge) for edge in layout.extra_edges]
    if layout.display_names != layout.names:
        stored["display_names"] = list(layout.display_names)
    return stored


def is_stored_tree(data: Any) -> bool:
    return isinstance(data, Mapping) and data.get("format") == FORMAT


def from_dict(stored: Mapping[str, Any]) -> Layout:
    if not is_stored_tree(stored):
        raise ValueError(f'this is not a saved LabelTree: it lacks "format": "{FORMAT}"')
    if stored.get("version") != VERSION:
        raise ValueError(
            f"the tree was saved in format version {stored.get('version')!r:.20}, and this release reads "
            f"version {VERSION}: upgrade hypstructure"
        )
    try:
        return _checked(stored)
    except KeyError as error:
        raise ValueError(f"the saved tree is damaged: {error} is missing") from None
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"the saved tree is damaged: {error}") from None


def _checked(stored: Mapping[str, Any]) -> Layout:
    """The kernels index by these numbers, so they are laid out afresh and must come out the same."""
    names = tuple(map(str, stored["names"]))
    layout = Layout(
        names=names,
        display_names=tuple(map(str, stored.get("display_names", names))),
        parents=tuple(stored["parents"]),
        lengths=tuple(stored.get("lengths", [0.0] + [1.0] * (len(names) - 1))),
        extra_edges=tuple(map(tuple, stored.get("extra_edges", ()))),
        class_nodes=tuple(stored["class_nodes"]),
        classes=tuple(map(str, stored["classes"])),
        common_root=stored["common_root"],
    )
    graph = layout.graph()
    fresh = lay_out(graph, graph.classes or [], layout.classes)
    if fresh != layout:
        raise ValueError("its nodes are not a depth-first list of the classes and their ancestors")
    return fresh
