"""Training: `train(configure(data=..., tree=..., out=...))`. Algorithm 1 itself is in `step.py`."""

from .defaults import configure
from .loop import train

__all__ = ["configure", "train"]
