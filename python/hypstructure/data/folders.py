"""Images in folders."""

import os
from pathlib import Path

import torch
from PIL import Image, ImageOps

from .dataset import Dataset, Images, Split, few

HELD_OUT_EVERY = 10  # without a test folder, every tenth image of a class is a test image
_SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_TEST_FOLDERS = ("test", "val", "valid", "validation")


class ImageFiles(Images):
    def __init__(self, root: Path, paths: list[str]) -> None:
        self.root, self.paths = root, paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Image.Image:
        try:
            with Image.open(self.paths[index]) as image:
                ImageOps.exif_transpose(image, in_place=True)
                return _to_rgb(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"cannot read the image {self.paths[index]}: {error}") from error

    def identity(self) -> bytes:
        start = len(str(self.root))
        sizes = [(path[start:], os.stat(path).st_size) for path in self.paths]  # noqa: PTH116
        # Uncompressed images all have one size, so a few are read too.
        sample = b"".join(Path(path).read_bytes()[:65536] for path in self.paths[:: 1 + len(self) // 64])
        return ascii(sizes).encode() + sample


def read_image_folder(folder: Path) -> ImageFiles:
    """All images under a folder, nested or not."""
    return ImageFiles(folder, _image_paths(folder))


def read_class_folders(root: Path, only: list[str] | None) -> Dataset:
    """Class folders under `train/` and `test/` (or `val/`), or directly under `root`."""
    parts = {name.lower(): root / name for name in _subfolders(root)}
    train_folder = parts.get("train", root)
    test_folders = [parts[name] for name in _TEST_FOLDERS if name in parts and "train" in parts]
    classes = _subfolders(train_folder)
    if not classes:
        raise ValueError(
            f"{train_folder} has no class folders: expected train/CLASS/*.jpg and test/CLASS/*.jpg"
        )
    if only is not None:
        if missing := sorted(set(only) - set(classes)):
            raise ValueError(f"{train_folder} has no folder for the tree's classes {few(missing)}")
        classes = sorted(only)
    train = [_image_paths(train_folder / name) for name in classes]

    if test_folders:
        test = _test_paths(test_folders, classes, allow_others=only is not None)
    else:
        test = [paths[1::HELD_OUT_EVERY] for paths in train]
        for paths in train:
            del paths[1::HELD_OUT_EVERY]
    if not any(test):
        raise ValueError(f"{root} has no test images, and too few images to hold any out")
    return Dataset(classes, _split(root, train), _split(root, test))


def _test_paths(candidates: list[Path], classes: list[str], allow_others: bool) -> list[list[str]]:
    """The first folder with labels: ImageNet's `test/` has none, and its `val/` does."""
    for folder in candidates:
        if present := set(_subfolders(folder)):
            if not allow_others and (unknown := sorted(present - set(classes))):
                raise ValueError(f"{folder} has classes that the training set lacks: {few(unknown)}")
            return [_image_paths(folder / name) if name in present else [] for name in classes]
    raise ValueError(f"{candidates[-1]} has no class folders: sort its images into one folder per class")


def _split(root: Path, by_class: list[list[str]]) -> Split:
    labels = torch.repeat_interleave(torch.tensor([len(paths) for paths in by_class]))
    return Split(ImageFiles(root, [path for paths in by_class for path in paths]), labels)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _subfolders(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and _is_visible(entry.name))


def _image_paths(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    paths, visited = [], set()
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link back into the folder
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(filter(_is_visible, subfolders))
        images = (name for name in sorted(names) if name.lower().endswith(_SUFFIXES) and _is_visible(name))
        paths += [parent + os.sep + name for name in images]
    if not paths:
        raise ValueError(f"{folder} holds no images ({' '.join(_SUFFIXES)})")
    return paths


def _to_rgb(image: Image.Image) -> Image.Image:
    """`convert` alone would clip deep greyscale to white or black."""
    if image.mode == "F":
        raise ValueError("its pixels are floating point, with no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda value: value / 257 + 0.5)
    return image.convert("RGB")
