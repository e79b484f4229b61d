"""Rows of cells as columns, less the title and the header above them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..names import is_whole_number, some
from .headings import is_heading
from .request import Request, clean

Row = tuple[int, list[str]]  # a line number and its cells

MAX_COLUMNS = 1024
MAX_CELLS = 100_000_000
_MAX_PREAMBLE = 20  # rows above the header
_SAMPLE = 200
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_DIGITS = re.compile(r"\d+")


class Column(NamedTuple):
    position: int
    heading: str  # "" without a header
    cells: Sequence[str]

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.position}"

    def holds_numbers(self) -> bool:
        return all(map(is_number, filter(None, self.cells)))

    def holds_mostly_numbers(self) -> bool:
        return 2 * sum(map(is_number, self.cells)) > sum(map(bool, self.cells))

    def holds_whole_numbers(self) -> bool:
        return all(map(is_whole_number, filter(None, self.cells)))


class Table(NamedTuple):
    lines: Sequence[int]
    columns: list[Column]
    has_header: bool

    def filled(self) -> list[Column]:
        return [column for column in self.columns if any(column.cells)]

    def pick(self, wanted: Sequence[str | int]) -> list[Column]:
        """Columns by heading, or by position from 0."""
        picked = [self._pick_one(key) for key in wanted]
        if len({column.position for column in picked}) < len(picked):
            raise ValueError(f"columns names a column twice: {list(wanted)}")
        for column in picked:
            if not any(column.cells):
                raise ValueError(f"{column} is empty")
        return picked

    def _pick_one(self, key: str | int) -> Column:
        if isinstance(key, int):
            found = self.columns[key : key + 1 or None]
        else:
            found = [column for column in self.columns if column.heading == key]
            found = found or [column for column in self.columns if fold(column.heading) == fold(key)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are headed {key!r}: give columns as positions from 0")
        if not found:
            headings = [column.heading for column in self.columns if column.heading]
            nearest = difflib.get_close_matches(str(key), headings, 1)
            known = f"the header has {some(headings, 20)}" if headings else f"it has {len(self.columns)}"
            raise ValueError(
                f"there is no column {key!r}{f' (nearest: {some(nearest)})' * len(nearest)}; {known}"
            )
        return found[0]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def fold(heading: str) -> str:
    return clean(heading).casefold()


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"it has {rows:,} rows of up to {columns:,} cells, and the limit is {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells"
        )


def make_table(rows: list[Row], request: Request, *, headed: bool = False) -> Table:
    """`headed` says that the first row is the header, whatever it holds."""
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise ValueError("the file has no rows, only comments or blank lines")
    check_shape(len(rows), max(len(cells) for _, cells in rows))
    start, has_header = (0, True) if headed else _Top(rows, request).find()
    if start:
        request.notes.append(f"skipped the title above line {rows[start][0]}")
    headings = rows[start][1] if has_header else []
    if has_header and not headed:
        request.notes.append(f"line {rows[start][0]} is the header")
    rows = [row for row in rows[start:] if row[1] != headings]  # joined files repeat their header
    if not rows:
        raise ValueError("the file has a header and no rows")
    if has_header:
        _check_widths(rows, len(headings))
    blank = set(request.missing or ())
    columns = [
        Column(position, heading, _tidy(cells or ("",) * len(rows), blank))
        for position, (heading, cells) in enumerate(zip_longest(headings, _transpose(rows), fillvalue=""))
    ]
    return Table([line for line, _ in rows], columns, has_header)


def _transpose(rows: list[Row]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(cells for _, cells in rows), fillvalue=""))


def _check_widths(rows: list[Row], width: int) -> None:
    for line, cells in rows:
        if any(cells[width:]):
            raise ValueError(
                f"line {line} has more cells than the header's {width}: {some(cells, 10)}. "
                "Put quotes round a name that holds the separator"
            )


def _tidy(cells: Sequence[str], blank: set[str]) -> Sequence[str]:
    if blank:
        cells = ["" if cell in blank else cell for cell in cells]
    # pandas writes whole numbers beside a gap as 1.0, and NumPy all of them as 1.000e+00.
    if all(is_number(cell) and "," not in cell and float(cell).is_integer() for cell in cells if cell):
        return [cell if not cell or is_whole_number(cell) else str(int(float(cell))) for cell in cells]
    return cells


class _Top:
    """Tells title, header and data apart. Data has names that come again below; a header has known words."""

    def __init__(self, rows: list[Row], request: Request) -> None:
        self.rows, self.request, self.columns = rows, request, _transpose(rows)
        self.filled = [[cell for cell in cells if cell] for _, cells in rows[:_MAX_PREAMBLE]]

    def find(self) -> tuple[int, bool]:
        """The first row after any title, and whether it is a header."""
        named = {fold(key) for key in self.request.columns or () if isinstance(key, str)}
        if named:
            matches = [len(named.intersection(map(fold, cells))) for cells in self.filled]
            if any(matches):
                return matches.index(max(matches)), True
        header = True if named else self.request.header
        if header is not False and (known := self._known_header()) is not None:
            return known, True
        start = 0
        while start + 1 < len(self.filled) and self._is_title(start, header):
            start += 1
        return start, self._is_header(start) if header is None else header

    def _known_header(self) -> int | None:
        """Of the rows above the first data, the one with most known words."""
        best, most, width = None, 0, min(2, len(self.columns))
        for index, cells in enumerate(self.filled):
            counts_columns = cells == [str(position) for position in range(len(cells))]  # as pandas does
            known = len(cells) if counts_columns else sum(map(is_heading, cells))
            is_widest = all(len(above) < len(cells) for above in self.filled[:index])
            enough = known == len(cells) or (is_widest and 2 * known >= len(cells))
            follows_a_gap = index > 0 and self.rows[index][0] > self.rows[index - 1][0] + 1
            is_better = known > most or (known == most == len(cells) and follows_a_gap)
            if len(cells) >= width and enough and is_better and not self._resembles_data(index):
                best, most = index, known
            elif best is not None or (len(cells) >= width and self._recurs(index)):
                break
        return best

    def _is_title(self, index: int, header: bool | None) -> bool:
        """A lone name at the top is a title, or a class with no parent."""
        if len(self.filled[index]) > 1 or self._recurs(index):
            return False
        if header is not None:
            return header and len(self.columns) > 1
        (text,), (line, _), (next_line, following) = self.filled[index], *self.rows[index : index + 2]
        is_outline = len(self.filled[index + 1]) == 1 and following[-1] and len(following) > 1
        is_path = ">" in text or ("/" in text and len(self.columns) == 1)
        if is_path or is_outline or text in (self.request.classes or ()) or self._resembles_data(index):
            return False
        stands_out = len(self.columns) == 1 and all(">" in cell for cell in self.columns[0][index + 1 :])
        signs = (" " in text or text.endswith(":") or stands_out) + (next_line > line + 1)
        header_follows = len(self.filled[index + 1]) > 1 and not self._recurs(index + 1)
        if signs == 1 and not header_follows and self.request.classes is None:
            raise ValueError(
                f"line {line}, {text!r:.80}, could be a title or a class with no parent: "
                "start a title with #, or pass header=False if it is a class"
            )
        return signs > 0

    def _is_header(self, index: int) -> bool:
        line, cells = self.rows[index]
        if len(self.filled[index]) == 1 or index + 1 == len(self.rows):
            return False
        if self._recurs(index) or self._resembles_data(index, or_repeats=True):
            return False
        if self.request.classes is not None and not set(cells).isdisjoint(self.request.classes):
            return False
        for cell, column in zip(cells, self.columns, strict=False):
            if cell and not is_number(cell) and all(map(is_number, column[index + 1 :])):
                return True
        if self.request.classes is not None:
            return True  # as data it would be cut away
        raise ValueError(
            f"line {line} ({some(self.filled[index])}) shares no name with the rows below, so it could be "
            "a header or data: pass header=True or header=False"
        )

    def _recurs(self, index: int) -> bool:
        """Whether a name of this row stands in a later one, in any column, or starts a later path."""
        names = {cell for cell in self.filled[index] if not is_number(cell)}
        if len(self.columns) == 1:
            return any(cell.startswith(tuple(names)) for cell in self.columns[0][index + 1 :])
        return any(not names.isdisjoint(column[index + 1 :]) for column in self.columns)

    def _resembles_data(self, index: int, *, or_repeats: bool = False) -> bool:
        """Whether a cell has the form of one below it: "class3" above "class14", 7 above 12."""
        cells = self.rows[index][1]
        below = [row for _, row in self.rows[index + 1 : index + _SAMPLE] if or_repeats or row != cells]
        forms = {(at, _DIGITS.sub("0", cell)) for at, cell in enumerate(cells) if cell}
        return any((at, _DIGITS.sub("0", cell)) in forms for row in below for at, cell in enumerate(row))
