"""Tables with a column per rank, and a row per class or per image. A node is its whole path."""

from __future__ import annotations

from itertools import pairwise

from ..graph import Graph
from . import headings
from .numbering import is_consecutive
from .paths import graph_of_paths, holds_files
from .request import Request
from .table import Column, Table


def read_ranks(table: Table, columns: list[Column], request: Request) -> Graph:
    if request.columns is None:
        columns = _rank_columns(table, columns)
    if _is_fine_first(columns, request):
        columns = columns[::-1]
    if request.columns is None:
        columns = _untangled(columns, request)
        _check_ranks(columns, request)
    request.notes.insert(0, f"ranks {' > '.join(map(str, columns))}")
    rows = _filled_down(table, columns, request)
    return graph_of_paths(table, [tuple(filter(None, row)) for row in rows], columns, request)


def _rows(*columns: Column) -> list[tuple[str, ...]]:
    return list(zip(*(column.cells for column in columns), strict=True))


def _distinct(*columns: Column) -> int:
    return sum(map(all, set(_rows(*columns))))


def _one_to_one(column: Column, *others: Column) -> bool:
    pairs = {pair for pair in zip(column.cells, _rows(*others), strict=True) if pair[0]}
    return len(pairs) == len({cell for cell, _ in pairs}) == len({row for _, row in pairs})


def _ask_for_columns(reason: str, columns: list[Column]) -> ValueError:
    keys = [column.heading or column.position for column in columns]
    return ValueError(f"{reason}: pass columns, from coarse to fine, out of {keys}")


def _rank_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Leaves out file names, notes, counts, and numbers that only repeat the names."""
    kept = [c for c in columns if not headings.NOT_A_RANK.end(c.heading) and not holds_files(c)]
    kept = [c for c in kept if not (headings.NOT_A_RANK.occur_in(c.heading) and headings.CODE.end(c.heading))]
    texts = [column for column in kept if not column.holds_numbers()]

    def is_rank(column: Column) -> bool:
        if column in texts:
            return True
        if table.has_header and not headings.names_a_rank(column.heading):
            return len(kept) == 2 and bool(column.heading)
        if len(kept) > 2 and texts and any(_one_to_one(column, *same) for same in (texts, *zip(texts))):
            says_number = headings.NUMBER.end(column.heading) or headings.CLASS.end(column.heading)
            return not says_number if table.has_header else not is_consecutive(column.cells)
        if len(texts) > 1 and not table.has_header:
            raise _ask_for_columns(f"the numbers in {column} may or may not be a rank", columns)
        return True

    ranks = list(filter(is_rank, kept))
    if len(ranks) < 2:
        raise _ask_for_columns("fewer than two columns look like ranks", columns)
    return ranks


def _is_fine_first(columns: list[Column], request: Request) -> bool:
    """At the fine end nearly every path has a name of its own."""
    rows = _rows(*columns)
    paths = {tuple(filter(None, row)) for row in set(rows)} - {()}
    starts, ends = len({path[0] for path in paths}), len({path[-1] for path in paths})
    if starts != ends and max(starts, ends) > len(paths) * (0.9 if request.columns else 2 / 3):
        return starts > ends
    if request.columns:
        return False
    first, last = columns[0], columns[-1]
    for words, end in ((headings.FINE, first), (headings.COARSE, last)):
        if words.occur_in(first.heading) != words.occur_in(last.heading):
            return words.occur_in(end.heading)
    if starts > ends:
        raise _ask_for_columns(f"either {first} or {last} could be the coarsest rank", columns)
    if starts == len(paths) > 1 and all(map(all, rows)) and not first.heading:
        classes = set(request.classes or ())
        if classes.isdisjoint(first.cells) == classes.isdisjoint(last.cells):
            raise _ask_for_columns("no two rows share a name, so neither end is the coarse one", columns)
        return classes.isdisjoint(last.cells)
    return starts == ends and all(rows[0]) and _distinct(first) > _distinct(last)


def _homonyms(columns: list[Column]) -> int:
    """How often a name stands under a further parent."""
    pairs = ({row for row in _rows(coarse, fine) if all(row)} for coarse, fine in pairwise(columns))
    return sum(len(rows) - len({fine for _, fine in rows}) for rows in pairs)


def _untangled(columns: list[Column], request: Request) -> list[Column]:
    """Ranks in no order, such as species, order, family, are put in the order in which they nest."""
    if not all(all(column.cells) and headings.names_a_rank(column.heading) for column in columns):
        return columns
    by_number = {headings.rank_number(column.heading): column for column in columns}
    if None not in by_number and len(by_number) == len(columns):
        ordered = [by_number[number] for number in sorted(by_number, key=lambda number: number or 0)]
        return columns if columns in (ordered, ordered[::-1]) else min(ordered, ordered[::-1], key=_homonyms)
    if request.format is None and 4 * _homonyms(sorted(columns, key=_distinct)) + 1 < _homonyms(columns):
        raise _ask_for_columns("the ranks would nest better in another order", columns)
    return columns


def _check_ranks(columns: list[Column], request: Request) -> None:
    """A column whose heading does not call it a rank must behave as one."""
    *above, finest = (headings.names_a_rank(column.heading) for column in columns)
    if sum(above) > 1 and not finest and not headings.NAME.end(columns[-1].heading):
        raise _ask_for_columns(f"{columns[-1]} may name the classes or single images", columns)
    any_named = any(above) or finest
    for coarse, fine in pairwise(columns):
        says_alias = any(headings.CODE.end(c.heading) or headings.NAME.end(c.heading) for c in (coarse, fine))
        named = headings.names_a_rank(coarse.heading) and headings.names_a_rank(fine.heading)
        same_rank = headings.words_of(coarse.heading)[:-1] == headings.words_of(fine.heading)[:-1]
        may_repeat = (says_alias and same_rank) or (any_named and not named and coarse is not columns[0])
        if may_repeat and len(columns) > 2 and _distinct(fine) > 1 and _one_to_one(fine, coarse):
            raise _ask_for_columns(f"{fine} may be a rank or another name for {coarse}", columns)
        if not named and request.format is None and 3 * _homonyms([coarse, fine]) > _distinct(coarse, fine):
            raise _ask_for_columns(f"{fine} does not subdivide {coarse}, so one may not be a rank", columns)


def _filled_down(table: Table, columns: list[Column], request: Request) -> list[tuple[str, ...]]:
    """In an outline each top name is written once, and a row's leading blanks mean "as above"."""
    rows = _rows(*columns)
    tops = [cell for cell in columns[0].cells if cell]
    starts = [
        (index, next(at for at, cell in enumerate(row) if cell)) for index, row in enumerate(rows) if any(row)
    ]
    starts = [(index, at) for index, at in starts if at]
    known_tops = set(tops)
    shifted = [rows[index][at] in known_tops for index, at in starts]
    if not starts or (2 * sum(shifted) > len(starts)):  # short paths, aligned at the fine end
        return rows
    # Fine first, a short row is more likely a short path, unless some row is a bare class.
    is_coarse_first = columns[0].position < columns[-1].position
    could_repeat = is_coarse_first or any(at == len(columns) - 1 for _, at in starts)
    if len(known_tops) == len(tops) and rows[0][0] and could_repeat:
        request.notes.append("blank cells at the coarse end repeat the row above")
        for index, at in starts:
            rows[index] = rows[index - 1][:at] + rows[index][at:]
        return rows
    placed = {(at, cell) for row in set(rows) if row[0] for at, cell in enumerate(row)}
    for (index, at), is_top in zip(starts, shifted, strict=True):
        if (at, rows[index][at]) in placed and not is_top:
            raise ValueError(
                f"line {table.lines[index]} has no {columns[0]} above {rows[index][at]!r}: fill it in"
            )
    return rows
