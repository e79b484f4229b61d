"""Each point's sum (t, s) over the classes under it. The last program to finish a row measures it."""

import triton.language as tl

from . import records as at
from .blocks import arrives_last, row_norms, store_rows
from .formulas import reciprocal
from .launch import kernel, loop


@kernel
def subtrees_kernel(
    sums,  # [K, 1 + DIM]
    members,  # [K]
    links,  # [P, LINKS]
    facts,  # [P, FACTS]; out TIME, MEAN, INVERSE_NORM
    counters,  # out LARGEST_MEAN
    rows,  # out [P, DIM]: s
    DIM: tl.constexpr,
    POINTS: tl.constexpr,
    MEMBERS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    first, count = tl.program_id(0).to(tl.int64) * POINTS, tl.load(counters + at.POINTS)
    if first >= count:
        return
    point = first + tl.arange(0, POINTS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    live = point < count
    start = tl.load(links + point * at.LINKS + at.FIRST_MEMBER, live, 0)
    size = tl.load(links + point * at.LINKS + at.LAST_MEMBER, live, 0) - start

    space = tl.full((POINTS, MEMBERS, COLUMNS), 0, tl.float64)
    times = tl.full((POINTS, MEMBERS), 0, tl.float64)
    for done in loop(0, tl.max(size), MEMBERS):
        steps = done + tl.arange(0, MEMBERS)
        found = steps < size[:, None]
        starts = sums + tl.load(members + start[:, None] + steps, found, 0).to(tl.int64) * (1 + DIM)
        times += tl.load(starts, found, 0.0)
        space += tl.load(starts[:, :, None] + 1 + columns, found[:, :, None] & (columns < DIM), 0.0)
    store_rows(rows + point * DIM, live, columns, tl.sum(space, 1), DIM)
    time = tl.sum(times, 1)

    if arrives_last(links + first * at.LINKS + at.COLUMNS_DONE, tl.num_programs(1)):
        norm = row_norms(rows + point * DIM, live, DIM, COLUMNS) + 0 * time  # NaN unless all is finite
        mean = tl.where(time == 0, 0.0, norm / time)
        own = facts + point * at.FACTS
        tl.store(own + at.TIME, time, live)
        tl.store(own + at.MEAN, mean, live)
        tl.store(own + at.INVERSE_NORM, reciprocal(norm), live)
        in_pairs = tl.load(own + at.NODES, live, 0.0) > 0
        bits = tl.where(in_pairs & (mean > 0), mean.to(tl.int64, bitcast=True), 0)  # NaN is left out
        tl.atomic_max(counters + at.LARGEST_MEAN, tl.max(bits), sem="relaxed")
