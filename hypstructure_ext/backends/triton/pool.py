"""Rows to class sums. A lane owns one class in one chunk of the batch, and adds its rows in order."""

import torch
import triton.language as tl
from torch import Tensor

from ..._checks import check_label_values
from ..interface import ClassSums, Labels, Lift, most_slots
from .blocks import NONE, load_rows, pop, queues, store_rows
from .formulas import clip_length
from .launch import ceil_div, curvature, kernel, launch, loop, row_tile
from .lift import lift_kernel

ROWS_PER_LANE = 32  # a lane's rows are loaded one after another; with many more, the batch is cut in chunks
MOST_LANES = 2048


@kernel
def pool_kernel(
    z,  # [B, DIM]
    z_stride,
    y,  # [B] labels or [B, CLASSES] weights
    lifts,  # [B, 3]
    sums,  # out [chunks, slot_count, 1 + DIM]
    counts,  # [CLASSES], added to
    slot_labels,  # [slot_count]
    batch: tl.int32,
    slot_count: tl.int32,
    chunks: tl.int32,
    ignore_index: tl.int64,
    CLASSES: tl.constexpr,
    DIM: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    SCAN: tl.constexpr,
):
    lanes = tl.program_id(0) * LANES + tl.arange(0, LANES)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    live, slot, chunk = lanes < chunks * slot_count, lanes % slot_count, lanes // slot_count
    chunk_rows = tl.cdiv(batch, chunks)
    label = tl.load(slot_labels + slot, live, -1).to(tl.int64)
    owner = label >= 0
    if y.dtype.element_ty == tl.int64:
        owner &= label != ignore_index

    space = tl.full((LANES, COLUMNS), 0, tl.float64)
    time = tl.full((LANES,), 0, tl.float64)
    count = tl.full((LANES,), 0, tl.int64)
    for scanned in loop(0, chunk_rows, SCAN):
        steps = scanned + tl.arange(0, SCAN)
        rows = (chunk * chunk_rows)[:, None] + steps
        member = owner[:, None] & (steps < chunk_rows) & (rows < batch)
        if y.dtype.element_ty == tl.int64:
            member &= tl.load(y + rows, member, 0) == label[:, None]
        else:
            floors = tl.load(lifts + rows.to(tl.int64) * 3 + 2, member, 0.0)
            member &= tl.load(y + rows.to(tl.int64) * CLASSES + label[:, None], member, 0.0) > floors
        waiting, longest = queues(member, rows)
        for _ in loop(longest):
            row, waiting = pop(waiting)
            found, at = row != NONE, row.to(tl.int64)
            weight = found.to(tl.float64)
            if y.dtype.element_ty != tl.int64:
                weight = tl.load(y + at * CLASSES + label, found, 0.0) - tl.load(
                    lifts + at * 3 + 2, found, 0.0
                )
            time += weight * tl.load(lifts + at * 3, found, 0.0)
            gain = weight * tl.load(lifts + at * 3 + 1, found, 0.0)
            space += gain[:, None] * load_rows(z + at * z_stride, found, columns, DIM)
            count += found.to(tl.int64)

    out = sums + lanes.to(tl.int64) * (1 + DIM)
    store_rows(out + 1, live, columns, space, DIM)
    if tl.program_id(1) == 0:
        tl.store(out, time, live)
        tl.atomic_add(counts + label, count, owner, sem="relaxed")


def pool(z: Tensor, labels: Labels, lift: Lift, dense: bool) -> ClassSums:
    y, classes, ignore_index = labels
    if y.is_cpu:
        check_label_values(*labels)
    batch, dim = z.shape
    slot_count = most_slots(y, classes, dense)
    chunks = max(1, min(batch // ROWS_PER_LANE, MOST_LANES) // classes)
    rows, columns, scan = row_tile(dim)
    lifts = z.new_empty(batch, 3, dtype=torch.float64)
    sums = lifts.new_empty(chunks * slot_count, 1 + dim)
    counts, slots = z.new_empty(classes, dtype=torch.int64), z.new_empty(classes, dtype=torch.int32)
    slot_labels = slots.new_empty(slot_count)
    inputs, sizes = (z, z.stride(0), y, lifts), (classes, dim, rows, columns, scan)
    launch(
        lift_kernel,
        (1 + ceil_div(batch, rows),),
        *(*inputs, counts, slots, slot_labels, batch, slot_count, ignore_index),
        *(*curvature(lift.c), clip_length(lift.eps), lift.source, *sizes),
        debug=True,  # or the assertions are left out
        sanitize_overflow=False,
    )
    grid = ceil_div(len(sums), rows), ceil_div(dim, columns)
    launch(
        pool_kernel, grid, *inputs, sums, counts, slot_labels, batch, slot_count, chunks, ignore_index, *sizes
    )
    return ClassSums(sums if chunks == 1 else sums.view(chunks, classes, 1 + dim).sum(0), counts, slots)
