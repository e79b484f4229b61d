"""A small tree's whole step is six launches."""

import pytest
import torch

import emulator
from hypstructure_ext import HypStructureLoss, LabelTree
from oracle import batch


@pytest.mark.only("cuda")
def test_cifar100_takes_six_launches(kernels):
    tree = LabelTree.builtin("cifar100")
    z, y = (part.to(kernels.device) for part in batch(tree, 512, 512))
    loss, upstream = HypStructureLoss(tree, backend="cuda"), z.new_ones(())

    def step():
        torch.autograd.grad(loss(z.requires_grad_(), y), z, upstream)

    step()
    if emulator.active():
        before = emulator.launches()
        step()
        launches = emulator.launches() - before
    else:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            step()
            torch.cuda.synchronize()
        launches = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
    assert 0 < launches <= 6
