"""The time of a forward and backward pass of the stable preset, beside the default loss's."""

import argparse

import torch

from hypstructure_ext import HypStructureLoss, LabelTree
from timing import Step, duration, hardware, median_times

WORKLOADS = ("cifar100", 512, 512), ("cifar100", 128, 512), ("inat2021", 1024, 512)


def step_of(loss: HypStructureLoss, z: torch.Tensor, y: torch.Tensor) -> Step:
    return lambda: torch.autograd.grad(loss(z, y), z)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print(hardware(device))
    for name, batch, dim in WORKLOADS:
        tree = LabelTree.builtin(name)
        z = torch.randn(batch, dim, device=device).relu().requires_grad_()
        y = torch.randint(tree.num_classes, (batch,), device=device)
        losses = {"default": HypStructureLoss(tree), "stable": HypStructureLoss.stable(tree)}
        times = median_times({key: step_of(loss, z, y) for key, loss in losses.items()}, 2.0, device)
        shown = ", ".join(f"{key} {duration(seconds)}" for key, seconds in times.items())
        print(f"{name}, batch {batch}, D = {dim}: {shown}, ratio {times['stable'] / times['default']:.2f}")


if __name__ == "__main__":
    main()
