"""Whether Triton can serve a device, found by trying."""

import torch
import triton
import triton.language as tl
from torch.torch_version import TorchVersion

from .launch import INTERPRETED, kernel, launch

LEAST_VERSION = "3.6"


@kernel
def probe_kernel(squares):
    """A float64 product: what an unsupported GPU is likeliest to lack."""
    cells = squares + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    values = tl.load(cells)
    tl.store(cells + 256, tl.dot(values, values, input_precision="ieee", out_dtype=tl.float64))


def obstacle(device: torch.device) -> str | None:
    if TorchVersion(triton.__version__) < LEAST_VERSION:
        return f"it needs Triton {LEAST_VERSION} or later, and {triton.__version__} is installed"
    if device.type != "cuda" and not (INTERPRETED and device.type == "cpu"):
        return "it needs a CUDA device, or TRITON_INTERPRET=1 set before Triton is imported"
    try:
        launch(probe_kernel, (1,), torch.zeros(2, 16, 16, dtype=torch.float64, device=device))
    except Exception as error:  # Triton builds with a C compiler, Python's headers and ptxas; any may fail
        return f"a trial kernel failed with {type(error).__name__}: {error}"
    return None
