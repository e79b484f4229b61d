"""Write the frozen ResNet-18 features that the studies train on.

    python bench/studies/extract_features.py IMAGES FEATURES

IMAGES holds the class folders cifar100/{train,test}, cifar10/{train,test} and ood/{textures,scenes}.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

MODEL = "resnet18.a1_in1k"
PIXELS = 96
TRAIN_PER_CLASS = 200


class Encoder:
    def __init__(self) -> None:
        self.model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
        config = timm.data.resolve_model_data_config(self.model)
        self.prepare = v2.Compose(
            [
                v2.ToDtype(torch.float32, scale=True),
                v2.Resize(PIXELS, interpolation=v2.InterpolationMode.BICUBIC),
                v2.Normalize(config["mean"], config["std"]),
            ]
        )

    @torch.inference_mode()
    def __call__(self, images: ImageFolder | Subset) -> np.ndarray:
        batches = (self.prepare(x) for x, _ in DataLoader(images, batch_size=64))
        features = [self.model(x.contiguous(memory_format=torch.channels_last)) for x in batches]
        return torch.cat(features).numpy()


def open_images(path: Path) -> ImageFolder:
    return ImageFolder(path, transform=v2.PILToTensor())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("features", type=Path)
    args = parser.parse_args()
    args.features.mkdir(parents=True, exist_ok=True)
    encode = Encoder()

    def save(name: str, **arrays: np.ndarray) -> None:
        np.savez(args.features / f"{name}.npz", allow_pickle=False, **arrays)
        print(f"wrote {name}.npz", flush=True)

    def test_arrays(name: str) -> dict[str, np.ndarray]:
        test = open_images(args.images / name / "test")
        return {"test_x": encode(test), "test_y": np.array(test.targets), "classes": np.array(test.classes)}

    train = open_images(args.images / "cifar100" / "train")
    labels = np.array(train.targets)
    first = np.arange(len(labels)) - np.searchsorted(labels, labels) < TRAIN_PER_CLASS  # labels are sorted
    first_x = encode(Subset(train, np.flatnonzero(first).tolist()))
    test = test_arrays("cifar100")
    save("cifar100", train_x=first_x, train_y=labels[first], **test)

    for name in ("textures", "scenes"):
        save(name, x=encode(open_images(args.images / "ood" / name)))

    small = open_images(args.images / "cifar10" / "train")
    save("cifar10", train_x=encode(small), train_y=np.array(small.targets), **test_arrays("cifar10"))

    all_x = np.empty((len(labels), first_x.shape[1]), first_x.dtype)
    all_x[first] = first_x
    all_x[~first] = encode(Subset(train, np.flatnonzero(~first).tolist()))
    save("cifar100_full", train_x=all_x, train_y=labels, **test)


if __name__ == "__main__":
    main()
