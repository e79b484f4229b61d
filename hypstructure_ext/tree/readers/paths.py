"""Paths such as "A > B > C", a line or a cell each. A node is its whole path."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ..graph import Graph
from . import headings
from .numbering import order_by_column
from .request import Request
from .slips import check_placeholders, check_spellings, check_total_row
from .table import Column, Table

_SPACED = re.compile(r">(?![=\d])")  # beside spaced steps, ">5 kg" is part of a name
_FILE_NAME = re.compile(r".*\.(jpe?g|png|gif|bmp|tiff?|webp|npy|wav|mp4|txt)", re.IGNORECASE)


def holds_files(column: Column) -> bool:
    return all(map(_FILE_NAME.fullmatch, filter(None, column.cells)))


def path_splitter(column: Column, *, alone: bool) -> Callable[[str], list[str]] | None:
    """What splits this column's cells into steps, if it holds paths."""
    sample = [cell for cell in column.cells[:: 1 + len(column.cells) // 500] if cell]
    if 3 * sum(" > " in cell for cell in sample) > len(sample):
        return _SPACED.split
    if 3 * sum(">" in cell[1:] and "<" not in cell for cell in sample) > len(sample):
        return lambda cell: cell.split(">")
    if alone or headings.words_of(column.heading)[-1:] in (["lineage"], ["taxonomy"], ["hierarchy"]):
        for mark in ">/;|":
            if any(mark in cell for cell in sample) and not holds_files(column):
                return lambda cell: cell.strip(mark).split(mark)
    return None


def read_paths(table: Table, columns: list[Column], with_paths: list[Column], request: Request) -> Graph:
    """With `columns`, the cells of those join into one path."""
    column = with_paths[0]
    split = path_splitter(column, alone=True) or (lambda cell: [cell])
    steps = {cell: tuple(step.strip() for step in split(cell)) for cell in set(column.cells) if cell}
    paths = [steps.get(cell, ()) for cell in column.cells]
    for line, path in zip(table.lines, paths, strict=True):
        if not all(path):
            raise ValueError(f"line {line} has an empty step in its path: is it cut off?")
    others = [other for other in columns if other is not column]
    if request.columns is None:
        _check_unused(others, column, paths)
    elif others:
        rows = zip(*(paths if c is column else [(cell,) for cell in c.cells] for c in columns), strict=True)
        paths = [tuple(step for part in row for step in part if step) for row in rows]
    tops, ends = {path[0] for path in paths if path}, {path[-1] for path in paths if path[1:2] != path[:1]}
    if request.format is None and all(len(path) == 2 for path in paths) and tops & ends:
        raise ValueError(
            f"{min(tops & ends)!r} ends one line and starts another, as in an edge list: write edges as "
            'A -> B or A,B, or pass format="paths"'
        )
    request.notes.insert(0, "paths" + f" in {column}" * (len(table.columns) > 1))
    return graph_of_paths(table, paths, columns if request.columns else [column], request)


def _check_unused(others: list[Column], column: Column, paths: list[tuple[str, ...]]) -> None:
    for other in others:
        repeats_the_end = all(path[-1:] == (cell,) for path, cell in zip(paths, other.cells, strict=True))
        is_known = headings.NOT_A_RANK.end(other.heading) or headings.CODE.end(other.heading)
        if not (repeats_the_end or is_known or other.holds_numbers() or holds_files(other)):
            raise ValueError(
                f"{other} may or may not continue the paths in {column}: pass columns, from coarse to fine"
            )


def graph_of_paths(
    table: Table, paths: Sequence[tuple[str, ...]], used: list[Column], request: Request
) -> Graph:
    """`paths` has one for each row of the table."""
    graph = Graph()
    ends = {path: graph.add_path(path) for path in dict.fromkeys(paths) if path}
    nodes = [ends.get(path) for path in paths]
    check_total_row(graph, nodes[-1], table.lines[-1], request)
    check_placeholders(graph, request)
    check_spellings(graph, request, by_name=False)
    positions = {column.position for column in used}
    spare = [column for column in table.columns if column.position not in positions]
    order_by_column(graph, nodes, spare, table.has_header, request)
    return graph
