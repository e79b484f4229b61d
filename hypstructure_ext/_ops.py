"""The steps as registered ops, `torch.ops.hypstructure.*`. Imported when `torch.compile` first meets one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import backends
from ._autograd import one_per_input, refuse_second_derivative, remember_outputs
from ._steps import Convert, Distances, Loss, Place, Pool
from .tree import tree_of

_LIBRARY = torch.library.Library("hypstructure", "DEF")
_SCHEMA_TYPES = {str: "str", int: "SymInt", float: "float", bool: "bool"}


@torch.compiler.assume_constant_result
def prepare(backend: str | None, device: torch.device, tree: str) -> str:
    """Chooses the back end and uploads the tree while tracing, so that neither happens in a CUDA graph."""
    if tree:
        tree_of(tree).tables(device)
    return backends.choose(backend, device)


def call(step: Any, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    return tuple(getattr(torch.ops.hypstructure, type(step).__name__.lower())(*inputs, *step))


def _padded(output: Tensor, rows: int) -> Tensor:
    return torch.cat([output, output.new_zeros(rows - len(output), *output.shape[1:])])


def _define(name: str, schema: str, kernel: Any, shapes: Any, backward: Any, setup: Any = None) -> None:
    _LIBRARY.define(f"{name}({schema}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"hypstructure::{name}", shapes, lib=_LIBRARY)
    torch.library.register_autograd(f"hypstructure::{name}", backward, setup_context=setup, lib=_LIBRARY)


def _register(kind: Any, inputs: Sequence[str], differentiable: int) -> None:
    """Defines the step's two ops. Their arguments are its tensors and then its fields."""
    name, count = kind.__name__.lower(), len(inputs)
    fields = [f"{_SCHEMA_TYPES[annotation]} {field}" for field, annotation in kind.__annotations__.items()]

    def forward(*args: Any) -> list[Tensor]:
        step = kind(*args[count:])
        outputs = list(step.forward(*args[:count]))
        if kind is Loss and step.gradient:  # a back end may drop unused slots; a graph needs one shape
            rows = step.slots(args[2], args[3])
            outputs[3] = outputs[3] if len(outputs[3]) == rows else _padded(outputs[3], rows)
        return outputs

    def forward_shapes(*args: Any) -> list[Tensor]:
        return list(kind(*args[count:]).shapes(*args[:count]))

    def backward(upstream: Tensor, *args: Any) -> list[Tensor]:
        return list(kind(*args[count + 1 :]).backward(upstream, *args[:count], *args[count]))

    def backward_shapes(upstream: Tensor, *args: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x in args[:differentiable] if x is not None]

    def setup(ctx: Any, inputs: Any, output: Any) -> None:
        remember_outputs(ctx, kind(*inputs[count:]), inputs[:count], output)

    def differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
        op, saved = getattr(torch.ops.hypstructure, f"{name}_backward"), ctx.saved_tensors
        gradients = op(upstream[0], *saved[:count], list(saved[count:]), *ctx.step)
        return *one_per_input(ctx, gradients), *[None] * len(fields)

    _define(name, ", ".join([*inputs, *fields]), forward, forward_shapes, differentiate, setup)
    schema = ", ".join(["Tensor upstream", *inputs, "Tensor[] saved", *fields])
    _define(f"{name}_backward", schema, backward, backward_shapes, refuse_second_derivative)


_register(Loss, ["Tensor z", "Tensor? curvature", "Tensor y", "Tensor? running"], differentiable=2)
_register(Pool, ["Tensor z", "Tensor y"], differentiable=1)
_register(Place, ["Tensor sums", "Tensor counts", "Tensor slots"], differentiable=1)
_register(Convert, ["Tensor x"], differentiable=1)
_register(Distances, ["Tensor x", "Tensor y"], differentiable=2)
