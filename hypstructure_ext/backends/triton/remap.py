"""Rows from one model of the geometry to another, and their gradient back."""

import triton.language as tl
from torch import Tensor

from ..interface import Remap
from .blocks import load_rows, row_alongs, row_norms, store_rows
from .formulas import between, clip_length, gain_of, pull_back, reciprocal, root_curvature
from .launch import ceil_div, kernel, launch, row_tile


@kernel
def remap_kernel(
    x,  # [N, DIM]
    x_stride,
    upstream,  # [N, DIM], or None in the forward pass
    upstream_stride,
    out,  # [N, DIM]: the image of x, or dx
    count: tl.int64,
    c: tl.float64,
    clip: tl.float64,
    SOURCE: tl.constexpr,
    TARGET: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live, starts = rows < count, x + rows * x_stride
    norm = row_norms(starts, live, DIM, COLUMNS)
    length = root_curvature(c, None) * norm
    image, slope = between(length, clip, SOURCE, TARGET)
    gain = gain_of(length, image, slope)
    if upstream is not None:
        gradients, inverse_norm = upstream + rows * upstream_stride, reciprocal(norm)[:, None]
        along = row_alongs(gradients, starts, inverse_norm, live, DIM, COLUMNS)
    for first in range(0, DIM, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = load_rows(starts, live, columns, DIM)
        if upstream is None:
            values *= gain[:, None]
        else:
            gradient = load_rows(gradients, live, columns, DIM)
            values = pull_back(gradient, values * inverse_norm, along, gain, slope * along)
        store_rows(out + rows * DIM, live, columns, values, DIM)


def _run(x: Tensor, change: Remap, upstream: Tensor | None) -> Tensor:
    count, dim = x.shape
    rows, columns, _ = row_tile(dim)
    out = x.new_empty(count, dim)
    launch(
        remap_kernel,
        (ceil_div(count, rows),),
        *(x, x.stride(0), upstream, 0 if upstream is None else upstream.stride(0), out, count),
        *(change.c, clip_length(change.eps), change.source, change.target, dim, rows, columns),
    )
    return out


def remap(x: Tensor, change: Remap) -> Tensor:
    return _run(x, change, None)


def remap_backward(x: Tensor, change: Remap, upstream: Tensor) -> Tensor:
    return _run(x, change, upstream)
