"""Each row's time and gain on the way to a summable (time, gain·row), and the check of its labels.

Meanwhile program 0 gives each class its slot.
"""

import triton
import triton.language as tl

from .blocks import row_norms
from .formulas import lifted, root_curvature
from .launch import kernel, loop


@triton.jit
def weight_range(starts, live, CLASSES: tl.constexpr, SCAN: tl.constexpr):
    """Each row's smallest and largest label weight. NaN counts as −1."""
    least = tl.full((starts.shape[0], SCAN), float("inf"), starts.dtype.element_ty)
    most = -least
    for first in range(0, CLASSES, SCAN):
        classes = first + tl.arange(0, SCAN)
        weights = tl.load(starts[:, None] + classes, live[:, None] & (classes < CLASSES), 0.0)
        weights = tl.where(weights == weights, weights, -1.0)
        least = tl.where(classes < CLASSES, tl.minimum(least, weights), least)
        most = tl.maximum(most, weights)
    return tl.min(least, 1), tl.max(most, 1)


@triton.jit
def is_counted(label, ignore_index, CLASSES: tl.constexpr):
    return (label >= 0) & (label < CLASSES) & (label != ignore_index)


@triton.jit
def _assign_slots(
    y, slots, slot_labels, slot_count, ignore_index, CLASSES: tl.constexpr, BLOCK: tl.constexpr
):
    """In label order: to every class if all have room, and else to those among the `slot_count` labels."""
    everyone = slot_count == CLASSES
    for first in range(0, CLASSES, BLOCK):
        classes = first + tl.arange(0, BLOCK)
        tl.store(slots + classes, everyone.to(tl.int32), classes < CLASSES)
        tl.store(slot_labels + classes, -1, classes < slot_count)
    tl.debug_barrier()
    if y.dtype.element_ty == tl.int64:
        for first in loop(0, tl.where(everyone, 0, slot_count), BLOCK):
            rows = first + tl.arange(0, BLOCK)
            label = tl.load(y + rows, rows < slot_count, -1)
            tl.store(slots + label, 1, is_counted(label, ignore_index, CLASSES))
    tl.debug_barrier()
    taken = 0
    for first in range(0, CLASSES, BLOCK):
        classes = first + tl.arange(0, BLOCK)
        present = tl.load(slots + classes, classes < CLASSES, 0)
        slot = taken + tl.cumsum(present, 0) - present
        taken += tl.sum(present)
        tl.debug_barrier()
        tl.store(slots + classes, slot, classes < CLASSES)
        tl.store(slot_labels + slot, classes, present > 0)


@kernel
def lift_kernel(
    z,  # [B, DIM]
    z_stride,
    y,  # [B] labels or [B, CLASSES] weights
    lifts,  # out [B, 3]: time, gain, smallest label weight
    counts,  # out [CLASSES]: zeros
    slots,  # out [CLASSES]
    slot_labels,  # out [slot_count]: each slot's class, or −1
    batch: tl.int32,
    slot_count: tl.int32,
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
    if tl.program_id(0) == 0:
        for first in range(0, CLASSES, ROWS * SCAN):
            classes = first + tl.arange(0, ROWS * SCAN)
            tl.store(counts + classes, 0, classes < CLASSES)
        _assign_slots(y, slots, slot_labels, slot_count, ignore_index, CLASSES, ROWS * SCAN)
        return

    rows = (tl.program_id(0) - 1).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = rows < batch
    if y.dtype.element_ty == tl.int64:
        labels = tl.load(y + rows, live, 0)
        valid = is_counted(labels, ignore_index, CLASSES) | (labels == ignore_index)
        tl.device_assert(valid, "labels must be from 0 to the number of classes - 1, or ignore_index")
    else:
        least, most = weight_range(y + rows * CLASSES, live, CLASSES, SCAN)
        valid = (least >= 0) & (most < float("inf"))
        tl.device_assert(valid, "label weights must be finite and not negative")
        tl.store(lifts + rows * 3 + 2, least, live)

    root_c = root_curvature(c, c_tensor)
    time, gain, _, _ = lifted(root_c * row_norms(z + rows * z_stride, live, DIM, COLUMNS), clip, SOURCE)
    tl.store(lifts + rows * 3, time, live)
    tl.store(lifts + rows * 3 + 1, gain * root_c, live)
