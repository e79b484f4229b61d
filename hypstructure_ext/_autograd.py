"""Runs a step under autograd, `torch.func` or `torch.compile`, each by its cheapest route."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from . import backends
from ._steps import Loss, Place
from .tree import tree_of


def choose_backend(name: str | None, device: torch.device, tree: str = "") -> str:
    if torch.compiler.is_compiling():
        from ._ops import prepare

        return prepare(name, device, tree)
    return backends.choose(name, device)


def run(step: Any, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The step's outputs. Only the first is differentiable."""
    compiling = torch.compiler.is_compiling()
    if not compiling and torch._C._are_functorch_transforms_active():
        return _Transformable.apply(step, *inputs)
    # Whatever watches torch's dispatcher, as tracers and fake tensors do, would not see a raw kernel call.
    if compiling or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        from ._ops import call

        return call(step, inputs)
    if wants_gradient(*inputs) or torch.autograd.forward_ad._current_level >= 0:
        extras: list[Tensor] = []
        return _Eager.apply((step, extras), *inputs), *extras
    return step.forward(*inputs)


def wants_gradient(*inputs: Tensor | None) -> bool:
    for x in inputs:
        if x is not None and x.requires_grad:
            return torch.is_grad_enabled()
    return False


def remember(ctx: Any, step: Any, inputs: Any, extras: Any) -> None:
    ctx.step, ctx.inputs = step, len(inputs)
    if type(step) is Place:  # a step holds only the key, and this one's backward pass needs the tree
        ctx.tree = tree_of(step.tree)
    elif type(step) is Loss:  # its running sums move on before the backward pass, which does not read them
        inputs = *inputs[:-1], None
    ctx.save_for_backward(*inputs, *extras)


def remember_outputs(ctx: Any, step: Any, inputs: Any, outputs: Any) -> None:
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*outputs[1:])
    remember(ctx, step, inputs, outputs[1:])


def one_per_input(ctx: Any, gradients: Any) -> list[Tensor | None]:
    return [*gradients, *[None] * (ctx.inputs - len(gradients))]


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError(
        "hypstructure's kernels give first derivatives only: no second derivative is available"
    )


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    gradients = ()
    if upstream is not None:
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            gradients = _Gradient.apply(ctx.step, upstream, *ctx.saved_tensors)
        else:
            gradients = ctx.step.backward(upstream, *ctx.saved_tensors)
    return None, *one_per_input(ctx, gradients)


class _Eager(torch.autograd.Function):
    """No `setup_context` and one output, as each costs microseconds. The other outputs go in a list."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, list[Tensor]], *inputs: Tensor | None) -> Tensor:
        step, extras = call
        result, *extras[:] = step.forward(*inputs)
        remember(ctx, step, inputs, extras)
        return result

    backward = staticmethod(_backward)


class _Transformable(torch.autograd.Function):
    """The form that `torch.func` needs."""

    @staticmethod
    def forward(step: Any, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        return step.forward(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        remember_outputs(ctx, inputs[0], inputs[1:], output)

    backward = staticmethod(_backward)


class _Gradient(torch.autograd.Function):
    """A backward pass as a graph node: `create_graph=True` works, and differentiating it again raises."""

    @staticmethod
    def forward(step: Any, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return step.backward(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is kept."""

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> NoReturn:
        refuse_second_derivative()
