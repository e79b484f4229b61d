"""Argument checks. Each error names the argument and the value."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

from .tree import LabelTree

FEATURE_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def check_floats(name: str, x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(x).__name__}")
    if x.dtype not in FEATURE_DTYPES:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, got {x.dtype}")
    if x.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got layout {x.layout}")


def check_matrix(name: str, x: Tensor) -> None:
    check_floats(name, x)
    if x.dim() != 2 or x.shape[1] == 0:
        raise ValueError(f"{name} must have shape [rows, dim] with dim >= 1, got {list(x.shape)}")


def check_same_device(name: str, x: Tensor, other_name: str, other: Tensor) -> None:
    if x.device != other.device:
        raise ValueError(f"{name} is on {x.device} but {other_name} is on {other.device}")


def check_tree(tree: LabelTree) -> None:
    if not isinstance(tree, LabelTree):
        raise TypeError(f"tree must be a LabelTree, such as LabelTree.builtin('cifar100'), got {tree!r:.80}")


def checked_labels(y: Tensor, z: Tensor, num_classes: int) -> Tensor:
    """y as the back ends take it: int64 indices, or weights in a float that holds them exactly."""
    if not isinstance(y, Tensor):
        raise TypeError(f"y must be a torch.Tensor, got {type(y).__name__}")
    check_same_device("y", y, "z", z)
    dtype = y.dtype
    if y.dim() == 1 and y.shape[0] == z.shape[0]:
        if dtype != torch.int64:
            if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
                raise TypeError(
                    f"y must hold integer class indices, or be [batch, classes] weights; got {dtype}"
                )
            y = y.long()
        return y.contiguous()
    if y.shape != (z.shape[0], num_classes):
        raise ValueError(
            f"y must have shape [{z.shape[0]}] (class indices) or [{z.shape[0]}, {num_classes}] "
            f"(a weight for each of the tree's classes) to match z, got {list(y.shape)}"
        )
    if dtype.is_complex:
        raise TypeError(f"y must hold real weights, got {dtype}")
    exact = torch.float32 if dtype == torch.float32 or dtype.itemsize < 4 else torch.float64
    return y.detach().to_dense().to(exact).contiguous()


def check_label_values(y: Tensor, num_classes: int, ignore_index: int) -> None:
    """Raise on the CPU. Elsewhere assert on the device, as `cross_entropy` does, so that nothing waits."""
    if y.dim() == 1:
        valid = (y >= 0) & (y < num_classes) | (y == ignore_index)
        rule = f"labels must be from 0 to {num_classes - 1}, or ignore_index ({ignore_index})"
    else:
        valid = (y >= 0) & (y < math.inf)
        rule = "label weights must be finite and not negative"
    if not y.is_cpu:
        torch._assert_async(valid.all(), rule)
    elif not valid.all():
        where = (~valid).nonzero()[0].tolist()
        raise ValueError(f"y{where} is {y[tuple(where)].item()}, but {rule}") from None


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def checked_number(name: str, value: float, above: float = -math.inf, below: float = math.inf) -> float:
    if type(value) is not float and (not isinstance(value, Real) or isinstance(value, bool)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not above < value < below:
        raise ValueError(f"{name} must lie strictly between {above} and {below}, got {value}")
    return float(value)


def checked_integer(name: str, value: int, least: int = -(2**63)) -> int:
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= value < 2**63:
        raise ValueError(f"{name} must be a 64-bit integer of at least {least}, got {value}")
    return int(value)


def checked_flag(name: str, value: bool) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def checked_curvature(c: float | Tensor, device: torch.device) -> tuple[float, Tensor | None]:
    """c as a number, or as 1 and a float64 tensor on `device`."""
    if not isinstance(c, Tensor):
        return checked_number("c", c, 0), None
    if c.dim() != 0 or c.is_complex():
        raise ValueError(f"c must be a number or a real 0-d tensor, got shape {list(c.shape)} and {c.dtype}")
    # Reading a GPU tensor would wait for it; there a bad value gives NaN.
    if c.is_cpu and not torch.compiler.is_compiling():
        checked_number("c", c.item(), 0)
    return 1.0, c.to(device).double()
