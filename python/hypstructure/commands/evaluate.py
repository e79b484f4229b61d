"""Measure trained runs, and write a report that compares them.

Each run gets a metrics.json. Runs that differ only in their seed are averaged in the report.

    hypstructure evaluate runs/flat runs/hyp --ood svhn data/textures --out runs
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a folder written by `hypstructure train`")
    parser.add_argument(
        "--ood",
        nargs="+",
        action="extend",
        default=[],
        metavar="DATA",
        help="OOD sets: a torchvision name such as svhn, a folder of images, or an .npz with x",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="where report.html goes (default: a single run's folder, else this one)"
    )
    parser.add_argument(
        "--neighbours", type=int, metavar="K", help="k of the kNN score (default: 50 for CIFAR-10, else 200)"
    )
    parser.add_argument(
        "--figures", choices=["pdf", "svg", "png"], help="also save the pictures in DIR/figures"
    )
    parser.add_argument("--no-umap", action="store_true", help="leave out the disks, which take the longest")


def run(args: argparse.Namespace) -> None:
    from ..report import write_report

    report = write_report(
        args.runs,
        args.out or (args.runs[0] if len(args.runs) == 1 else "."),
        ood=args.ood,
        neighbours=args.neighbours,
        umap=not args.no_umap,
        figures=args.figures,
        say=print,
    )
    print(f"Report: {report}")
