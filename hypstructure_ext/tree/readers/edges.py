"""Edge lists: a parent, a child and perhaps a length in each row. A node is its name."""

from __future__ import annotations

from collections import Counter
from itertools import product

from ..graph import Graph
from ..names import sort_key
from . import headings
from .numbering import order_by_column
from .request import Request
from .slips import PLACEHOLDERS, check_spellings, check_total_row
from .table import Column, Table


def inner_names(first: Column, second: Column) -> set[str]:
    """The names that are a child in one row and a parent in another."""
    pairs = [pair for pair in zip(first.cells, second.cells, strict=True) if pair[0] != pair[1]]
    return ({a for a, _ in pairs} & {b for _, b in pairs}) - {""}


def read_edges(table: Table, columns: list[Column], request: Request) -> Graph:
    parent, child = _ends(table, columns, request)
    spare = [column for column in table.filled() if column is not parent and column is not child]
    length = _lengths(table, columns, spare, request)
    request.notes.insert(
        0, f"edges from {parent} (parent) to {child} (child)" + (f", lengths in {length}" if length else "")
    )
    graph, nodes = _link(table, parent, child, length)
    check_total_row(graph, nodes[-1], table.lines[-1], request)
    check_spellings(graph, request, by_name=True)
    spare = [column for column in spare if column is not length and column.heading]
    _name_nodes(graph, nodes, spare)
    if headings.CHILD.occur_in(child.heading) or headings.EDGE_END.occur_in(parent.heading):
        spare = [column for column in spare if headings.CLASS.occur_in(column.heading)]  # "id" counts edges
    order_by_column(graph, nodes, spare, table.has_header, request)
    return graph


def _ends(table: Table, columns: list[Column], request: Request) -> tuple[Column, Column]:
    """The parent's and the child's column."""
    if table.has_header and request.columns is None:
        columns = [c for c in columns if c.heading and not headings.LENGTH.occur_in(c.heading)]
        ends = [c for c in columns if headings.EDGE_END.occur_in(c.heading)]
        columns = ends if len(ends) == 2 else columns
    if len(columns) < 2:
        raise ValueError("an edge list needs a column of parents and a column of children")
    if request.format in ("parent-child", "child-parent"):
        return (columns[0], columns[1]) if request.format == "parent-child" else (columns[1], columns[0])
    parents = [column for column in columns if headings.PARENT.occur_in(column.heading)]
    others = [column for column in columns if not headings.PARENT.occur_in(column.heading)]
    if not parents or not others:
        return _by_shape(columns[0], columns[1], request)
    children = [column for column in others if headings.CHILD.occur_in(column.heading)] or others

    def fit(pair: tuple[Column, Column]) -> tuple[int, bool, int]:
        alike = pair[0].holds_numbers() == pair[1].holds_numbers()
        return len(inner_names(*pair)), alike, -headings.NOT_A_RANK.end(pair[1].heading)

    return max(product(parents, children), key=fit)


def _by_shape(first: Column, second: Column, request: Request) -> tuple[Column, Column]:
    """A hierarchy has few roots and many leaves."""
    pairs = {(a, b) for a, b in zip(first.cells, second.cells, strict=True) if a and b and a != b}
    left, right = {a for a, _ in pairs}, {b for _, b in pairs}
    only_left, only_right = left - right, right - left
    fewer, more = sorted([len(only_left), len(only_right)])
    is_tree = len(pairs) == max(len(left), len(right))
    if fewer < more and (is_tree or 2 * fewer <= more):
        return (first, second) if len(only_left) < len(only_right) else (second, first)
    classes = set(request.classes or ())
    if classes.isdisjoint(only_left) != classes.isdisjoint(only_right):
        return (first, second) if classes.isdisjoint(only_left) else (second, first)
    if all(first.cells) != all(second.cells):  # only a root's parent is blank
        return (second, first) if all(first.cells) else (first, second)
    if not fewer or request.columns is not None:  # no root at all: the cycle is reported next
        return first, second
    raise ValueError(
        f"either {first} or {second} could hold the parents: "
        'pass format="parent-child" or format="child-parent"'
    )


def _lengths(table: Table, columns: list[Column], spare: list[Column], request: Request) -> Column | None:
    if request.columns is not None or not table.has_header:
        if len(columns) > 3:
            raise ValueError(f"an edge has 2 or 3 cells, not {len(columns)}: pass columns=[parent, child]")
        return next((column for column in columns if column in spare), None)
    named = [column for column in spare if headings.LENGTH.occur_in(column.heading)]
    unknown = [c for c in spare if c.heading and not headings.is_heading(c.heading) and c.holds_numbers()]
    if len(named) > 1 or (unknown and not named):
        raise ValueError(
            f"{(named or unknown)[-1]} may or may not hold the edges' lengths: "
            "pass columns=[parent, child] or columns=[parent, child, length]"
        )
    return named[0] if named else None


def _link(
    table: Table, parent: Column, child: Column, length: Column | None
) -> tuple[Graph, list[int | None]]:
    """The graph, and the child of each row."""
    graph, nodes = Graph(), list[int | None]()
    lengths = length.cells if length else ("",) * len(table.lines)
    with_parent = {b for a, b in zip(parent.cells, child.cells, strict=True) if a and a != b}
    mentions = Counter(parent.cells)
    # A root's parent may be blank, the root itself, or a placeholder such as NULL.
    tops = mentions.keys() - with_parent - {""}
    nobody = {""} | {name for name in tops & PLACEHOLDERS if len(tops) == mentions[name] == 1}
    for line, above, below, text in zip(table.lines, parent.cells, child.cells, lengths, strict=True):
        if not below and (not above or above in with_parent or mentions[above] == 1):
            raise ValueError(f"line {line} has no child{f' for {above!r}' * bool(above)}: is it cut off?")
        if not below:
            nodes.append(None)
        elif above in nobody or (above == below and below not in with_parent and mentions[above] > 1):
            if below in with_parent and not mentions[below]:
                raise ValueError(f"line {line} has no parent for {below!r}, which has one elsewhere")
            nodes.append(graph.named(below))
        else:
            try:
                ends = graph.named(above), graph.named(below)
                graph.link(*ends, _with_point(text) if text else 1.0)
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
            nodes.append(ends[1])
    return graph, nodes


def _with_point(length: str) -> str:
    whole, comma, fraction = length.partition(",")
    if comma and len(fraction) == 3 and 0 < len(whole) <= 3 and whole != "0":
        raise ValueError(f"the comma in the length {length} may mark decimals or thousands: use a point")
    return length.replace(",", ".")


def _name_nodes(graph: Graph, nodes: list[int | None], spare: list[Column]) -> None:
    """In a table of id, name and parent id, the classes go by their names and sort by their ids."""
    named = [c for c in spare if headings.NAME.end(c.heading) and not headings.PARENT.occur_in(c.heading)]
    if named:
        rows = zip(nodes, named[0].cells, strict=True)
        graph.display_names = {node: name for node, name in rows if name and node is not None}
        if sort_key(graph.names) is int:
            graph.classes = graph.sorted_by_name(graph.leaves())
            graph.prefer_display_names = True
