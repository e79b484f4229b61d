"""A hierarchy while it is being read: named nodes and edges, not yet cut down to its classes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .names import PATH_SEPARATOR, NameIndex, class_list, name_of, some, sort_key


class Graph:
    """Nodes are numbers in order of appearance. `named` finds one by its name, `under` by its path."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.display_names: dict[int, str] = {}
        self.edges: dict[tuple[int, int], float] = {}  # (parent, child) -> length, in order of appearance
        self.classes: list[int] | None = None  # the source's own classes, in label order
        self.prefer_display_names = False  # for the classes, where names are mere row numbers
        self._nodes: dict[str | tuple[int | None, str], int] = {}

    def add(self, name: str) -> int:
        self.names.append(name)
        return len(self.names) - 1

    def named(self, name: str) -> int:
        node = self._nodes.get(name)
        if node is None:
            node = self._nodes[name] = self.add(name)
        return node

    def under(self, parent: int | None, name: str) -> int:
        node = self._nodes.get((parent, name))
        if node is None:
            node = self._nodes[parent, name] = self.add(name)
            if parent is not None:
                self.edges[parent, node] = 1.0
        return node

    def add_path(self, path: Sequence[str]) -> int:
        node = self.under(None, path[0])
        for name in path[1:]:
            node = self.under(node, name)
        return node

    def link(self, parent: int, child: int, length: Any = 1.0) -> None:
        try:
            value = float(length)
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not 0 <= value <= 1e30:  # sums of squared distances stay finite
            edge = f"{self.names[parent]!r} -> {self.names[child]!r}"
            raise ValueError(f"the edge {edge} has length {length!r:.40}, not a number from 0 to 1e30")
        self.edges[parent, child] = min(value, self.edges.get((parent, child), value))

    def add_edges(self, edges: Iterable[Any]) -> None:
        for index, edge in enumerate(edges):
            if isinstance(edge, str) or not hasattr(edge, "__getitem__") or len(edge) not in (2, 3):
                raise ValueError(f"edges[{index}] must be (parent, child[, length]), got {edge!r:.80}")
            parent, child, *length = edge
            self.link(self.named(name_of(parent)), self.named(name_of(child)), *length)

    def parent_lists(self) -> list[list[int]]:
        parents: list[list[int]] = [[] for _ in self.names]
        for parent, child in self.edges:
            parents[child].append(parent)
        return parents

    def check_acyclic(self) -> None:
        """Peels off leaves; whatever remains lies on a cycle or above one."""
        parents = self.parent_lists()
        remaining = Counter(parent for parent, _ in self.edges)
        peeled = [node for node in range(len(self.names)) if node not in remaining]
        for node in peeled:
            for parent in parents[node]:
                remaining[parent] -= 1
                if not remaining[parent]:
                    peeled.append(parent)
        if len(peeled) == len(self.names):
            return
        onward = {parent: child for parent, child in self.edges if remaining[child]}
        node, steps = next(iter(onward)), dict[int, int]()
        while node not in steps:
            steps[node] = len(steps)
            node = onward[node]
        cycle = [repr(self.names[member]) for member in [*list(steps)[steps[node] :], node]]
        shown = cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]]
        raise ValueError(f"the hierarchy has a cycle: {' -> '.join(shown)}")

    def leaves(self) -> list[int]:
        inner = {parent for parent, _ in self.edges}
        return [node for node in range(len(self.names)) if node not in inner]

    def sorted_by_name(self, nodes: Iterable[int]) -> list[int]:
        nodes = list(nodes)
        key = sort_key(self.names[node] for node in nodes)
        unique = dict(zip(nodes, self.unique_names(nodes), strict=True))
        return sorted(nodes, key=lambda node: (key(self.names[node]), unique[node]))

    def unique_names(self, nodes: Sequence[int]) -> list[str]:
        """The nodes' names. Those that repeat gain ancestors until they differ, as in "cat > other"."""
        names = [self.names[node] for node in nodes]
        if len(set(names)) == len(names):
            return names
        parents, tops, unsettled = self.parent_lists(), list(nodes), list(range(len(nodes)))
        while unsettled:
            counts = Counter(names[i] for i in unsettled)
            unsettled = [i for i in unsettled if counts[names[i]] > 1 and parents[tops[i]]]
            for i in unsettled:
                tops[i] = parents[tops[i]][0]
                names[i] = self.names[tops[i]] + PATH_SEPARATOR + names[i]
        return names

    def choose(self, classes: Any = None) -> tuple[list[int], list[str]]:
        """The node and the name of each label: `classes`, else the source's own, else the sorted leaves."""
        if classes is not None:
            names = class_list(classes)
            return self.find(names, total=len(names)), names
        nodes = self.sorted_by_name(self.leaves()) if self.classes is None else self.classes
        readable = [self.display_names.get(node, self.names[node]) for node in nodes]
        if self.prefer_display_names and len(set(readable)) == len(nodes):
            return nodes, readable
        return nodes, self.unique_names(nodes)

    def find(self, names: Sequence[str], *, total: int) -> list[int]:
        """The node that each name means. Of several, a class of the source is meant before any other."""
        index = NameIndex(self.names, self.display_names.items())
        parents = self.parent_lists()
        preferred = set(self.leaves() if self.classes is None else self.classes)
        paths = _PathIndex(self.names, parents)
        found, missing = [], []
        for name in names:
            matches = (
                index.matches(name) or paths.matches(name) or self._numbered_folder(name, index, parents)
            )
            if len(matches) > 1:
                matches = [node for node in matches if node in preferred] or matches
            if len(matches) > 1:
                matches = [node for node in matches if not parents[node]] or matches
            if len(matches) > 1:
                options = some(self.unique_names(matches))
                raise ValueError(f"the class {name!r} could be several nodes; name one of {options}")
            found += matches
            missing += [] if matches else [name]
        if missing:
            raise index.unknown(missing, total)
        return found

    def _numbered_folder(self, name: str, index: NameIndex, parents: list[list[int]]) -> list[int]:
        """CUB names a folder "001.Black_footed_Albatross", iNaturalist "00000_Animalia_..._Genus_species"."""
        numbered = re.fullmatch(r"\d+[._](.+)", name)
        if not numbered:
            return []
        words, found = numbered[1].split("_"), index.matches(numbered[1])
        if found or len(words) != 7:
            return found
        species = index.matches(" ".join(words[-2:]))
        return [node for node in species if any(self.names[up].startswith(words[-2]) for up in parents[node])]


class _PathIndex:
    """Finds nodes by the end of their path, such as "cat > other", a level at a time and on demand."""

    def __init__(self, names: Sequence[str], parents: Sequence[Sequence[int]]) -> None:
        self._names, self._parents = names, parents
        self._groups: dict[tuple[str, ...], dict[str, list[tuple[int, int]]]] = {}

    def matches(self, path: str) -> list[int]:
        steps = tuple(reversed(path.split(PATH_SEPARATOR)))
        if len(steps) == 1:
            return []
        found: list[tuple[int, int]] = []  # (node, its ancestor at this step)
        for count, step in enumerate(steps):
            if steps[:count] not in self._groups:
                above = [(node, parent) for node, top in found for parent in self._parents[top]]
                group = self._groups[steps[:count]] = {}
                for node, top in above if count else enumerate(range(len(self._names))):
                    group.setdefault(self._names[top], []).append((node, top))
            found = self._groups[steps[:count]].get(step, [])
        whole = [node for node, top in found if not self._parents[top]]
        return list(dict.fromkeys(whole or (node for node, _ in found)))
