"""The (max, min) matrix product behind Gromov's δ."""

import torch
from torch import Tensor

from . import _checks as checks
from . import backends
from ._steps import result_dtype

BLOCK = 1 << 24  # elements held at once where there is no kernel


def max_min_product(a: Tensor, b: Tensor) -> Tensor:
    """`out[i, j] = max over k of min(a[i, k], b[k, j])`, with no cubic temporary. It has no gradient."""
    checks.check_matrix("a", a)
    checks.check_matrix("b", b)
    checks.check_same_device("b", b, "a", a)
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a has {a.shape[1]} columns but b has {b.shape[0]} rows")
    dtype = torch.promote_types(result_dtype(a), b.dtype)
    a, b = a.detach().to(dtype).contiguous(), b.detach().to(dtype).contiguous()
    if not a.is_cpu or backends.choose(None, a.device) != "cpu":
        blocks = a.split(max(1, BLOCK // b.numel()))
        return torch.cat([torch.minimum(rows[:, :, None], b).amax(1) for rows in blocks])
    from .backends.native import max_min

    # The processor's min and max drop NaN, so it is put back wherever it would have spread.
    return max_min(a, b).masked_fill_(a.isnan().any(1, keepdim=True) | b.isnan().any(0), torch.nan)
