"""Nested nodes: records with a name and children, or plain mappings and lists. A node is its name."""

from __future__ import annotations

from typing import Any

from ..graph import Graph
from ..names import name_of
from . import headings
from .documents import Pairs
from .numbering import is_consecutive, numbered_classes
from .request import Request, clean
from .table import is_number

_NAME_KEYS = ("name", "labelname", "title", "text", "label", "id")  # the first one present names the node
_CHILD_KEYS = (
    "children",
    "child",
    "subcategory",
    "subcategories",
    "subclasses",
    "nodes",
    "members",
    "classes",
)
_LENGTH_KEYS = ("length", "branchlength", "edgelength", "distance", "dist", "weight")
_NUMBER_KEYS = ("label", "classid", "classidx", "classindex", "labelid", "index", "idx", "id")
_PARENT_KEYS = ("parent", "parents")
_OWN_KEYS = frozenset((*_NAME_KEYS, *_NUMBER_KEYS, *_LENGTH_KEYS))


def _fields(mapping: Pairs) -> dict[str, Any]:
    return {key.lower().replace("_", ""): value for key, value in mapping.items}


def is_record(value: Any) -> bool:
    """Whether a mapping describes one node. "children" beside "adults" is a name, and no field."""
    if not isinstance(value, Pairs) or not value.items:
        return False
    fields = _fields(value)
    if any(isinstance(fields[key], str) for key in _OWN_KEYS.intersection(fields)):
        return True
    known = fields.keys() & {"children", *_PARENT_KEYS}
    is_described = isinstance(fields.get("description", fields.get("definition")), str)
    return bool(known or is_described) and all(map(headings.NOT_A_RANK.end, fields.keys() - known))


def read_nested(document: Any, request: Request) -> Graph:
    request.notes.insert(0, "nested nodes")
    walk = _Walk()
    walk.run(document)
    walk.order_classes(request)
    return walk.graph


class _Walk:
    def __init__(self) -> None:
        self.graph = Graph()
        self.numbers: dict[str, list[tuple[int, str]]] = {}  # by key; under "", bare ones as in {"cat": 3}
        self.pending: list[tuple[int | None, str | None, Any]] = []  # (parent, key, value), last first
        self.seen: set[tuple[int | None, str | None, int]] = set()

    def run(self, document: Any) -> None:
        self.pending.append((None, None, document))
        while self.pending:
            parent, key, value = self.pending.pop()
            if (parent, key, id(value)) in self.seen:  # YAML's aliases can repeat a branch without end
                continue
            self.seen.add((parent, key, id(value)))
            if is_record(value):
                self._record(parent, key, value)
            elif key is not None:
                node = self._node(parent, key)
                if isinstance(value, str) and is_number(value) and not is_number(key):
                    self.numbers.setdefault("", []).append((node, value))
                elif value not in ("", True, False):
                    self.pending.append((node, None, value))
            elif isinstance(value, (list, Pairs)):
                self._expand(parent, value)
            elif value is not None:
                self._node(parent, name_of(value))

    def _expand(self, parent: int | None, value: list[Any] | Pairs) -> None:
        if isinstance(value, list) and any(isinstance(item, list) for item in value):
            raise ValueError(f"a list {self._under(parent)} holds another list, which has no name")
        items = value.items if isinstance(value, Pairs) else [(None, item) for item in value]
        self.pending += [(parent, key, item) for key, item in reversed(items)]

    def _under(self, parent: int | None) -> str:
        return "at the top" if parent is None else f"under {self.graph.names[parent]!r}"

    def _node(self, parent: int | None, name: str, length: Any = None) -> int:
        if not clean(name):
            raise ValueError(f"a node {self._under(parent)} has no name")
        node = self.graph.named(clean(name))
        if parent is not None:
            self.graph.link(parent, node, 1.0 if length is None else length)
        return node

    def _record(self, parent: int | None, key: str | None, record: Pairs) -> None:
        fields = _fields(record)
        names = [fields[field] for field in _NAME_KEYS if isinstance(fields.get(field), str)]
        names = sorted(names, key=is_number) if "name" not in fields else names  # "label" may be a number
        branches = self._branches(fields, key or next(iter(names), ""))
        if key is None and not names and parent is None:
            self.pending += [(None, None, branch) for branch in branches]
            return
        length = next((fields[field] for field in _LENGTH_KEYS if field in fields), None)
        above: Any = next((fields[field] for field in _PARENT_KEYS if fields.get(field)), [])
        node = self._node(parent, key or next(iter(names), ""), length)
        for name in [] if parent is not None else above if isinstance(above, list) else [above]:
            if not isinstance(name, str):
                raise ValueError(f"the parent of {self.graph.names[node]!r} must be a name")
            self._node(self.graph.named(clean(name)), self.graph.names[node], length)
        if key is not None and isinstance(fields.get("name"), str):
            self.graph.display_names[node] = clean(fields["name"])
        for field in _NUMBER_KEYS:
            if isinstance(fields.get(field), str):
                self.numbers.setdefault(field, []).append((node, fields[field]))
        self.pending += [(node, None, branch) for branch in reversed(branches)]

    @staticmethod
    def _branches(fields: dict[str, Any], name: str) -> list[Any]:
        """The values that hold a record's children: under a known key, or else a list of records."""
        if known := [fields[key] for key in _CHILD_KEYS if key in fields]:
            return known
        branches = []
        for key, value in fields.items():
            if not (isinstance(value, (list, Pairs)) and value) or key in _PARENT_KEYS:
                continue
            if isinstance(value, list) and all(map(is_record, value)):
                branches.append(value)
            elif not headings.NOT_A_RANK.end(key) and key not in ("data", "meta", "metadata", "attributes"):
                raise ValueError(f'{key!r} in {name!r} may or may not hold children: call those "children"')
        return branches

    def order_classes(self, request: Request) -> None:
        for key in ("", *_NUMBER_KEYS):
            numbers = self.numbers.get(key, [])
            classes = numbered_classes(self.graph, numbers, key)
            covers_leaves = classes is not None and set(classes).issuperset(self.graph.leaves())
            if (
                numbers
                and not key
                and not (covers_leaves and is_consecutive(number for _, number in numbers))
            ):
                if request.format is None:
                    raise ValueError(
                        f"the number beside {self.graph.names[numbers[0][0]]!r} is not one of a run of "
                        'labels: write lengths as {"name": ..., "length": ...}, or pass format="nested" '
                        "to ignore such numbers"
                    )
            elif classes and (key != "id" or covers_leaves):
                self.graph.classes = classes
                if request.classes is None:
                    request.notes.append(f"labels follow the numbers{f' in {key!r}' * bool(key)}")
                return
