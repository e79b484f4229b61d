"""Decides what a JSON or YAML document holds: nested nodes, or a table in lists or records."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..graph import Graph
from ..names import name_of
from . import headings
from .documents import Pairs
from .nested import is_record, read_nested
from .request import Request, clean
from .table import check_shape, fold, make_table
from .tabular import read_table

_DETAILS = headings.Words("version description comment source license $schema")
_WRAPPERS = headings.Words("tree hierarchy taxonomy data categories classes labels nodes paths root")


def read_document(document: Any, request: Request) -> Graph:
    if isinstance(document, Pairs):
        fields = {key.lower(): value for key, value in document.items}
        edges = fields.get("edges", fields.get("links"))
        if isinstance(edges, list) and edges and not isinstance(edges[0], str):
            return _read_edge_document(edges, fields.get("classes"), request)
        is_coco = "categories" in fields and not fields.keys().isdisjoint(("images", "annotations"))
        document = fields["categories"] if is_coco else _unwrapped(document)
    if isinstance(document, Pairs):
        return _read_mapping(document, request)
    if not isinstance(document, list) or not document:
        raise ValueError("it holds no list or mapping of names")
    if request.format != "nested":
        if all(isinstance(item, str) for item in document):
            return _read_rows([[item] for item in document], request)
        if all(isinstance(item, list) and all(map(_is_cell, item)) for item in document):
            return _read_rows(document, request)
        if all(map(_is_flat_record, document)):
            return _read_records(document, request)
    return read_nested(document, request)


def _is_cell(value: Any) -> bool:
    return not isinstance(value, (list, Pairs))


def _is_flat_record(item: Any) -> bool:
    if not isinstance(item, Pairs) or len(item.items) < 2:
        return False
    inner = [(key, value) for key, value in item.items if not _is_cell(value)]
    return any(value for _, value in item.items) and all(headings.NOT_A_RANK.end(key) for key, _ in inner)


def _unwrapped(document: Pairs) -> Any:
    """{"version": 2, "tree": ...} is its tree, unless "tree" reads as a node's name."""
    inner = [(key, value) for key, value in document.items if not _is_cell(value)]
    if len(inner) != 1 or inner[0][0].lower() not in _WRAPPERS:
        return document
    key, value = inner[0]
    first = value[0] if isinstance(value, list) and value else value
    if is_record(document) and key.lower() in ("categories", "classes", "nodes"):
        return document
    is_structure = is_record(first) or _is_flat_record(first) or isinstance(first, list)
    is_structure = is_structure or (isinstance(first, str) and ">" in first)
    has_details = any(isinstance(other, str) for _, other in document.items) and key.lower() != "root"
    return value if has_details or (is_structure and (key.lower() != "root" or first is value)) else document


def _read_edge_document(edges: list[Any], classes: Any, request: Request) -> Graph:
    """{"edges": [[parent, child], ...], "classes": [...]}, or networkx's node-link form."""
    if isinstance(classes, list) and request.classes is None:
        request.classes = [_text(name) for name in classes]
        request.notes.append('labels follow "classes"')
    request = replace(request, format=request.format or "edges")
    if all(isinstance(edge, Pairs) for edge in edges):
        return _read_records(edges, request)
    if not all(isinstance(edge, list) for edge in edges):
        raise ValueError('"edges" must list [parent, child] or [parent, child, length]')
    return _read_rows(edges, request)


def _read_mapping(document: Pairs, request: Request) -> Graph:
    values = [value for _, value in document.items]
    is_flat = all(map(_is_cell, values)) and any(values)
    if request.format == "nested" or (is_record(document) and not is_flat):
        return read_nested(document, request)
    if is_flat:  # each name's parent, or each class's path
        if any(isinstance(value, str) and " > " in value for value in values):
            paths = [
                (key, [step.strip() for step in _text(value).split(" > ")]) for key, value in document.items
            ]
            return _read_keyed_paths(paths, request)
        rows = [[value, key] for key, value in document.items]
        return _read_rows(rows, request)
    document.items = [
        item for item in document.items if not (item[0] in _DETAILS and isinstance(item[1], str))
    ]
    if all(isinstance(value, list) and all(map(_is_cell, value)) for _, value in document.items):
        lists = [(key, list(map(_text, value))) for key, value in document.items if value]
        if request.format == "paths" or (lists and _are_paths(lists)):
            return _read_keyed_paths(
                [(key, list(map(_text, value))) for key, value in document.items], request
            )
    return read_nested(document, request)


def _are_paths(lists: list[tuple[str, list[str]]]) -> bool:
    """Whether each key lists its path, and not its children. Paths share their first names."""
    if all(names[-1] == key for key, names in lists):
        return True
    keys, firsts = {key for key, _ in lists}, {names[0] for _, names in lists}
    mentioned = {name for _, names in lists for name in names}
    if all(map(str.isdigit, keys)) and not all(map(str.isdigit, mentioned)) and len(firsts) < len(keys):
        return True
    share_firsts = keys.isdisjoint(mentioned) and 2 * len(firsts) < len(keys)
    if share_firsts or len(mentioned - keys) < len(keys - mentioned):
        raise ValueError(
            "the lists may hold each key's children or its ancestors: "
            'pass format="nested" for children, or format="paths" for ancestors'
        )
    return False


def _read_keyed_paths(paths: list[tuple[str, list[str]]], request: Request) -> Graph:
    """{"cat": ["animal", "mammal"]}, or {"0": ["animal", "mammal", "cat"]} with label numbers for keys."""
    request = replace(request, format="paths")
    if all(key.isdigit() for key, _ in paths):
        rows = [(line, [key, " > ".join(path)]) for line, (key, path) in enumerate(paths, 1)]
        return read_table(make_table([(0, ["label", "path"]), *rows], request, headed=True), request)
    if len({path[0] for _, path in paths if path}) > len({path[-1] for _, path in paths if path}):
        paths = [(key, path[::-1]) for key, path in paths]
    return _read_rows([path if path[-1:] == [key] else [*path, key] for key, path in paths], request)


def _text(value: Any) -> str:
    if not _is_cell(value):
        raise ValueError("a list or mapping stands where a name belongs")
    return "" if value is None else clean(name_of(value))


def _read_rows(rows: list[list[Any]], request: Request) -> Graph:
    """Messages count the items from 1, as lines."""
    numbered = [(line, list(map(_text, row))) for line, row in enumerate(rows, 1)]
    says_ends = {fold(cell) for cell in numbered[0][1]} >= {"parent", "child"}
    request = replace(request, header=says_ends if request.header is None else request.header)
    return read_table(make_table(numbered, request), request)


def _read_records(records: list[Pairs], request: Request) -> Graph:
    fields = [{key: _text(value) for key, value in record.items if _is_cell(value)} for record in records]
    keys = list(dict.fromkeys(key for record in fields for key in record))
    check_shape(len(fields), len(keys))
    rows = [(line, [record.get(key, "") for key in keys]) for line, record in enumerate(fields, 1)]
    return read_table(make_table([(0, keys), *rows], request, headed=True), request)
