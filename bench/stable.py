"""The time of a forward and backward pass of the stable preset, beside the default loss's."""

import argparse

from hypstructure_ext import HypStructureLoss, LabelTree
from timing import duration, hardware, median_times
from workloads import features, gradient_step, shape_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["cifar100", "cifar100:128:512", "inat2021"])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(hardware(args.device))
    for workload in args.workloads:
        name, batch, dim = shape_of(workload)
        tree = LabelTree.builtin(name)
        z, y = (x.to(args.device) for x in features(tree, batch, dim))
        losses = {"default": HypStructureLoss(tree), "stable": HypStructureLoss.stable(tree)}
        times = median_times({key: gradient_step(f, z, y) for key, f in losses.items()}, 3.0, args.device)
        shown = ", ".join(f"{key} {duration(seconds)}" for key, seconds in times.items())
        print(f"{name}, batch {batch}, D = {dim}: {shown}, ratio {times['stable'] / times['default']:.2f}")


if __name__ == "__main__":
    main()
