"""Times reading a hierarchy in each format, at a tenth of iNaturalist's size, at its size and at ten times.

python bench/trees.py [FILE [--classes FILE]]

With FILE, times that file instead: reading it, building its tables and a first training step.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import torch
import yaml

from hypstructure_ext import LabelTree, hyp_cpcc


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def lineages(copies: int) -> list[list[str]]:
    """The path of each species, with the kingdoms repeated under new names."""
    tree = LabelTree.builtin("inat2021")
    ranks = torch.stack([tree.ancestors(depth) for depth in range(1, tree.height + 1)], 1).tolist()
    return [["Life", *(f"{tree.names[n]} {copy}" for n in row)] for copy in range(copies) for row in ranks]


def write_files(paths: list[list[str]], folder: Path) -> list[Path]:
    nested: dict[str, Any] = {}
    edges = {}
    for path in paths:
        branch = nested
        for depth, name in enumerate(path):
            branch = branch.setdefault(name, {})
            edges[name] = path[depth - 1] if depth else ""

    def newick(branch: dict[str, Any]) -> str:
        return ",".join(f"({newick(below)})" * bool(below) + f"'{name}'" for name, below in branch.items())

    texts = {
        "edges.csv": "\n".join(f"{parent},{child}" for child, parent in edges.items()),
        "ranks.csv": "\n".join(map(",".join, paths)),
        "paths.txt": "\n".join(map(" > ".join, paths)),
        "nested.json": json.dumps(nested),
        "nested.yaml": yaml.dump(nested, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)),
        "newick.nwk": newick(nested) + ";",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    book = openpyxl.Workbook()
    for path in paths:
        book.active.append(path)
    book.save(folder / "ranks.xlsx")
    return [folder / name for name in (*texts, "ranks.xlsx")]


def time_formats() -> None:
    times: dict[str, list[float]] = {}
    for paths in (lineages(1)[:1000], lineages(1), lineages(10)):
        classes, nodes = sorted(path[-1] for path in paths), {name for path in paths for name in path}
        with tempfile.TemporaryDirectory() as folder:
            for file in write_files(paths, Path(folder)):
                taken, tree = seconds(partial(LabelTree.from_file, file))
                if tree.classes != classes or set(tree.names) != nodes:
                    raise SystemExit(f"{file.name} was misread: {tree}")
                times.setdefault(file.name, []).append(taken)
    print("| file | 1,000 classes | 10,000 | 100,000 |\n|---|---|---|---|")
    for name, row in times.items():
        print(f"| `{name}` |", *(f"{taken:.3f} s |" for taken in row))
    for name in LabelTree.builtin_names():
        taken, _ = seconds(lambda name=name: LabelTree.builtin(name).tables("cpu"))
        print(f"built-in {name} with its tables: {1e3 * taken:.0f} ms")


def time_file(file: str, classes: str | None) -> None:
    reading, tree = seconds(lambda: LabelTree.from_file(file, classes))
    building, _ = seconds(lambda: tree.tables("cpu"))
    z, y = torch.randn(512, 512, requires_grad=True), torch.randint(tree.num_classes, (512,))
    stepping, _ = seconds(lambda: hyp_cpcc(z, y, tree).backward())
    print(f"{tree}\nread {reading:.2f} s, tables {building:.2f} s, first step of 512 x 512 {stepping:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--classes", help="a file with a class name a line")
    args = parser.parse_args()
    if args.file:
        time_file(args.file, args.classes)
    else:
        time_formats()
