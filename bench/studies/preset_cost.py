"""The time of a forward and backward pass of the stable preset, beside the default loss's."""

import argparse
from collections.abc import Iterator

import torch
from torch.utils.benchmark import Timer
from trials import print_table

from hypstructure_ext import HypStructureLoss, LabelTree

WORKLOADS = ("cifar100", 512, 512), ("cifar100", 128, 512), ("inat2021", 1024, 512)
ROUNDS = 9


def costs(device: str) -> Iterator[dict[str, str]]:
    for name, batch, dim in WORKLOADS:
        tree = LabelTree.builtin(name)
        z = torch.randn(batch, dim, device=device).relu().requires_grad_()
        y = torch.randint(tree.num_classes, (batch,), device=device)
        timers = [
            Timer(
                "z.grad = None; loss(z, y).backward()",
                globals={"loss": make(tree), "z": z, "y": y},
                num_threads=torch.get_num_threads(),
            )
            for make in (HypStructureLoss, HypStructureLoss.stable)
        ]
        # In turns, so that a change in the machine's speed meets both.
        rounds = [
            [timer.blocked_autorange(min_run_time=0.1).median for timer in timers] for _ in range(ROUNDS)
        ]
        default, stable = (1e6 * torch.tensor(rounds).median(0).values).tolist()
        yield {
            "tree, batch, dimension": f"{name}, {batch}, {dim}",
            "default, µs": f"{default:,.0f}",
            "stable, µs": f"{stable:,.0f}",
            "ratio": f"{stable / default:.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    torch.manual_seed(0)
    print_table(costs(parser.parse_args().device))


if __name__ == "__main__":
    main()
