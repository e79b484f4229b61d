"""The whole backward pass: each row gathers its classes' gradient and takes it back through its lift."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..interface import Labels, Lift
from .blocks import NONE, load_rows, pop, queues, row_norms, store_rows
from .formulas import clip_length, lifted, pull_back, reciprocal, root_curvature
from .launch import ceil_div, curvature, kernel, launch, loop, row_tile
from .lift import is_counted, weight_range


@triton.jit
def _class_gradient(dsums, slots, label, found, columns, DIM: tl.constexpr):
    starts = dsums + tl.load(slots + label, found, 0).to(tl.int64) * (1 + DIM)
    return tl.load(starts, found, 0.0), load_rows(starts + 1, found, columns, DIM)


@triton.jit
def _gather(
    dsums, slots, y, floor, counted, columns, CLASSES: tl.constexpr, DIM: tl.constexpr, SCAN: tl.constexpr
):
    """The gradient by the lifted rows' time and by these columns of their space. `y` points at each row."""
    if y.dtype.element_ty == tl.int64:
        dtime, dspace = _class_gradient(dsums, slots, tl.load(y, counted, 0), counted, columns, DIM)
    else:
        dtime = tl.full(y.shape, 0, tl.float64)
        dspace = tl.full((y.shape[0], columns.shape[0]), 0, tl.float64)
        for first in range(0, CLASSES, SCAN):
            classes = first + tl.arange(0, SCAN)
            member = counted[:, None] & (classes < CLASSES)
            member &= tl.load(y[:, None] + classes, member, 0.0) > floor[:, None]
            waiting, longest = queues(member, classes[None, :])
            for _ in loop(longest):
                label, waiting = pop(waiting)
                found = label != NONE
                weight = tl.where(found, tl.load(y + label, found, 0.0).to(tl.float64) - floor, 0.0)
                class_time, class_space = _class_gradient(dsums, slots, label, found, columns, DIM)
                dtime += weight * class_time
                dspace += weight[:, None] * class_space
    return dtime, dspace


@kernel
def unpool_kernel(
    z,  # [B, DIM]
    z_stride,
    y,  # [B] labels or [B, CLASSES] weights
    slots,  # [CLASSES]
    dsums,  # [K, 1 + DIM]
    upstream,  # []
    dz,  # out [B, DIM]
    radials,  # out [B]: ⟨dz, z⟩; or None
    batch: tl.int32,
    ignore_index: tl.int64,
    c: tl.float64,
    c_tensor,
    clip: tl.float64,
    SOURCE: tl.constexpr,
    CLASSES: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SCAN: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live, starts = rows < batch, z + rows * z_stride
    if y.dtype.element_ty == tl.int64:
        labels, floor = y + rows, 0
        counted = is_counted(tl.load(labels, live, -1), ignore_index, CLASSES)
    else:
        labels = y + rows * CLASSES
        floor, most = weight_range(labels, live, CLASSES, SCAN)
        counted = most > floor
    norm = row_norms(starts, counted, DIM, COLUMNS)
    inverse_norm = reciprocal(norm)[:, None]

    along = tl.full((ROWS,), 0, tl.float64)
    dtime, dspace = along, tl.full((ROWS, COLUMNS), 0, tl.float64)
    for first in range(0, DIM, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        dtime, dspace = _gather(dsums, slots, labels, floor, counted, columns, CLASSES, DIM, SCAN)
        along += tl.sum(dspace * (load_rows(starts, counted, columns, DIM) * inverse_norm), 1)

    root_c = root_curvature(c, c_tensor)
    _, gain, time_slope, slope = lifted(root_c * norm, clip, SOURCE)
    factor = root_c * tl.load(upstream).to(tl.float64)
    gain = tl.where(counted, factor * gain, 0.0)
    radial = tl.where(counted, factor * (slope * along + time_slope * dtime), 0.0)
    if radials is not None:
        tl.store(radials + rows, radial * norm, live)
    for first in range(0, DIM, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        if DIM > COLUMNS:
            dspace = _gather(dsums, slots, labels, floor, counted, columns, CLASSES, DIM, SCAN)[1]
        direction = load_rows(starts, counted, columns, DIM) * inverse_norm
        store_rows(dz + rows * DIM, live, columns, pull_back(dspace, direction, along, gain, radial), DIM)


def unpool(
    z: Tensor, labels: Labels, lift: Lift, slots: Tensor, dsums: Tensor, upstream: Tensor, radial: bool
) -> tuple[Tensor, Tensor | None]:
    batch, dim = z.shape
    tile = row_tile(dim)
    dz, radials = z.new_empty(batch, dim), z.new_empty(batch, dtype=torch.float64) if radial else None
    launch(
        unpool_kernel,
        (ceil_div(batch, tile[0]),),
        *(z, z.stride(0), labels.y, slots, dsums, upstream, dz, radials, batch, labels.ignore_index),
        *(*curvature(lift.c), clip_length(lift.eps), lift.source, labels.num_classes, dim, *tile),
    )
    return dz, radials
