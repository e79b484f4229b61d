"""An Excel workbook as rows of cells."""

from __future__ import annotations

import warnings
import zipfile
from pathlib import Path
from typing import Any

from ..graph import Graph
from ..names import name_of, some
from .request import Request, check_size, clean
from .table import Row, fold, make_table
from .tabular import read_table

MAX_CELLS = 10_000_000


def read_workbook(path: Path, request: Request) -> Graph:
    sheets = {sheet.title: sheet for sheet in _open(path).worksheets}
    if request.sheet is not None:
        if request.sheet not in sheets:
            raise ValueError(
                f"there is no sheet {request.sheet!r}; the workbook has {some(list(sheets), 20)}"
            )
        sheets = {request.sheet: sheets[request.sheet]}
    visible = {title: sheet for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
    found = {title: _rows(sheet) for title, sheet in (visible or sheets).items()}
    fit = {title: _fitness(rows, request) for title, rows in found.items()}
    best = [title for title in fit if fit[title] == max(fit.values())]
    if len(best) > 1 and any(fit[best[0]]):
        raise ValueError(f"the sheets {some(best)} each hold a table: pass sheet={best[0]!r} or another")
    request.notes.append(f"sheet {best[0]!r}")
    return read_table(make_table(found[best[0]], request), request)


def _open(path: Path) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise ImportError("reading a workbook needs openpyxl: pip install 'hypstructure[formats]'") from None
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no cells
        try:
            check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            return openpyxl.load_workbook(file, data_only=True)
        except Exception as error:  # openpyxl passes on whatever zipfile, zlib and its XML parser raise
            raise ValueError(
                f"cannot open it as an .xlsx workbook (is it empty or cut off?): {error}"
            ) from None


def _rows(sheet: Any) -> list[Row]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise ValueError(f"sheet {sheet.title!r} spans {sheet.dimensions}; the limit is {MAX_CELLS:,} cells")
    grid = [["" if value is None else clean(name_of(value)) for value in row] for row in sheet.values]
    for merged in sheet.merged_cells.ranges:  # a name merged downwards stands in each of its rows
        for row in grid[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    rows = [(line, cells) for line, cells in enumerate(grid, 1) if any(cells)]
    return [(line, cells) for line, cells in rows if not next(filter(None, cells)).startswith("# ")]


def _fitness(rows: list[Row], request: Request) -> tuple[bool, bool, bool]:
    """Whether a sheet has the columns asked for, a table's shape, and anything at all."""
    named = {fold(key) for key in request.columns or () if isinstance(key, str)}
    has_columns = bool(named) and any(named <= set(map(fold, cells)) for _, cells in rows[:20])
    wide = sum(len(cells) - cells.count("") > 1 or ">" in "".join(cells) for _, cells in rows)
    return has_columns, wide > 1, bool(rows)
