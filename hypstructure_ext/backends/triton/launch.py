"""How kernels are declared, sized and launched. No size here depends on the batch, so none recompiles."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = not isinstance(tl.cdiv, triton.JITFunction)  # TRITON_INTERPRET=1 when Triton was imported


class Tiles(NamedTuple):
    elements: int  # that a program holds of a few rows
    most_rows: int  # among which they are shared
    most_columns: int
    nodes: int  # of the tree, in a step of a scan
    pairs: tuple[int, int, int]  # side of a tile of pairs: small tree, float64 product, float32 product
    strip: int  # rows of such a tile that go through float64 arithmetic at once
    moments: int  # the longest side of a tile of moments
    depth: int  # of a step of a matrix product
    subtrees: tuple[int, int, int]  # points, classes under each and columns, in a step of a subtree's sum


GPU_TILES = Tiles(1024, 4, 512, 2048, (16, 32, 64), 8, 32, 16, (1, 16, 128))
# The interpreter pays for each operation and hardly for its size.
INTERPRETER_TILES = Tiles(1 << 16, 128, 512, 4096, (128, 256, 256), 256, 256, 256, (128, 8, 512))
TILES = INTERPRETER_TILES if INTERPRETED else GPU_TILES
# With no limit given, ptxas spills a few words of some kernels to fit one more program on a multiprocessor.
_ALL_REGISTERS = {} if torch.version.hip else {"maxnreg": 255}  # enough are there for up to 8 warps


def _interpreted_range(*bounds: Any) -> range:
    return range(*(bound.handle.data.item() if isinstance(bound, tl.tensor) else bound for bound in bounds))


# `range` for bounds known only at run time, which Triton 3.6's interpreter cannot turn into integers.
loop: Any = _interpreted_range if INTERPRETED else tl.range


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def covering(size: int, most: int, least: int = 1) -> int:
    """The power of two that covers `size`, kept between `least` and `most`."""
    return max(least, min(most, 1 << (size - 1).bit_length()))


def row_tile(dim: int) -> tuple[int, int, int]:
    """A program's rows, its columns in a step, and how many labels it scans for each row in a step."""
    columns = covering(dim, TILES.most_columns)
    rows = min(TILES.most_rows, TILES.elements // columns)
    return rows, columns, TILES.elements // rows


def curvature(c: float | Tensor) -> tuple[float, Tensor | None]:
    """c as the two arguments of `formulas.root_curvature`."""
    return (1.0, c) if isinstance(c, Tensor) else (c, None)


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, but no new compilation when an argument annotated as an integer is 1 or 16·n."""
    types = inspect.get_annotations(function)
    sizes = [name for name, kind in types.items() if kind is tl.int32 or kind is tl.int64]
    return triton.jit(function, do_not_specialize=sizes)


def launch(program: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run on the current stream of the first argument's device."""
    if 0 in grid:
        return
    # Masked lanes overflow and divide by zero, which only NumPy minds.
    with np.errstate(all="ignore") if INTERPRETED else torch.cuda.device_of(arguments[0]):
        program.run(*arguments, grid=grid, warmup=False, **_ALL_REGISTERS, **options)
