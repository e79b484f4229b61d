"""What the caller asked of `LabelTree.from_file`, and the notes on how the file was read."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..names import listed

EDGE_FORMATS = ("edges", "parent-child", "child-parent")
FORMATS = (*EDGE_FORMATS, "ranks", "paths", "nested", "newick", "folder")
SYNTAXES = ("csv", "json", "yaml", "xlsx")  # as a format, these stand in for the file's ending
MAX_BYTES = 512 << 20


@dataclass
class Request:
    classes: list[str] | None = None
    format: str | None = None
    columns: Sequence[str | int] | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS, *SYNTAXES):
            raise ValueError(f"format must be one of {', '.join((*FORMATS, *SYNTAXES))}; got {self.format!r}")
        if self.missing is not None:
            self.missing = listed(self.missing, "missing")
        if self.columns is not None:
            self.columns = listed(self.columns, "columns")
            if not self.columns or not all(isinstance(key, (str, int)) for key in self.columns):
                raise ValueError(f"columns must list headings or positions from 0, got {self.columns!r}")


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds {size >> 20:,} MB, and the limit is {MAX_BYTES >> 20} MB")


def read_text(path: Path) -> str:
    check_size(path.stat().st_size)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f'line {line} is not UTF-8 text: save it as UTF-8 (in Excel, "CSV UTF-8")') from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character: save it as UTF-8 text")
    if not text.strip():
        raise ValueError("the file is empty")
    return unicodedata.normalize("NFC", text)


def clean(text: str) -> str:
    """A name without the differences that cannot be seen: spaces round it, and how accents are stored."""
    return unicodedata.normalize("NFC", text.strip())
