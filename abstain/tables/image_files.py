"""Finding image files, and reading them as square arrays of RGB bytes."""

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from abstain.runtime.errors import InputError, first_sentence, warn
from abstain.runtime.messages import pluralize
from abstain.tables.checksums import fingerprints
from abstain.tables.names import format_names

READER_VERSION = 2  # increase it when a change gives different pixels, to invalidate caches
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .avif"


def find_images(folder: Path, labelled: bool) -> list[Path]:
    """List the images at any depth, in order. If `labelled`, only those in a class's subfolder."""
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Give a folder of images.")
    images = list[Path]()
    skipped = list[Path]()
    for path in _files(folder, frozenset()):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
        deep_enough = len(parts) > (1 if labelled else 0)
        if path.suffix.lower() in _SUFFIXES.split() and deep_enough and not hidden:
            images.append(path)
        else:
            skipped.append(path)
    if not images:
        layout = " in a subfolder for each class" if labelled else ""
        raise InputError(f"{folder} holds no images{layout}. They must end in one of {_SUFFIXES}.")
    if skipped:
        names = format_names([name_in(folder, path) for path in skipped], most=3)
        what = "images in a class's subfolder" if labelled else "images"
        warn(
            f"skipped {pluralize(len(skipped), 'file')} of {folder}: {names}. Only {what} are "
            "read, and no hidden files."
        )
    return images


def _files(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield all files below a folder. Symbolic links are followed, unless they form a cycle."""
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.is_dir():
            yield from _files(Path(entry), ancestors | {resolved})
        else:
            yield Path(entry)


def name_in(folder: Path, path: Path) -> str:
    """Return a path relative to the folder, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")


def class_of(name: str) -> str:
    """Return an image's class, which is the first folder in its relative path."""
    return name.partition("/")[0]


def file_fingerprints(paths: Sequence[Path]) -> np.ndarray:
    """Return a 64-bit hash of each file's contents."""
    return fingerprints(map(_content, paths))


def _content(path: Path) -> np.ndarray:
    try:
        return np.frombuffer(path.read_bytes(), np.uint8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_images(paths: Sequence[Path], size: int) -> np.ndarray:
    """Read images as an array [N, 3, size, size].

    Each image is rotated as its EXIF data says, put on a white background, and resized without
    cropping.
    """
    with warnings.catch_warnings(), ThreadPoolExecutor(os.cpu_count()) as pool:
        warnings.filterwarnings("ignore", module="PIL")
        return np.stack(list(pool.map(lambda path: _read(path, size), paths))).transpose(0, 3, 1, 2)


def _read(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path, formats=_FORMATS) as opened:
            image = to_rgb(ImageOps.exif_transpose(opened), fixed_range=opened.format != "TIFF")
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Shrink it."
        ) from None
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(
            f"{path} is not a readable image ({first_sentence(error)}). Replace or remove it."
        ) from None


def to_rgb(image: Image.Image, fixed_range: bool = False) -> Image.Image:
    """Convert an image of any mode and bit depth to 8-bit RGB, with transparent areas in white."""
    if is_deep(image):  # `convert` would clip its values
        image = Image.fromarray((255.001 * brightness(image, fixed_range)).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    """Return whether an image is greyscale with 16 or 32 bits per pixel."""
    return image.mode.startswith(("I", "F"))


def brightness(image: Image.Image, fixed_range: bool = False) -> np.ndarray:
    """Return the pixels of a 16-bit or 32-bit greyscale image, scaled from 0 to 1.

    A 32-bit image has no standard range, so white is taken to be the smallest of 1, 255 and 65,535
    that fits its values. With `fixed_range`, white is always 65,535.
    """
    values = np.nan_to_num(np.asarray(image, np.float64))
    whites = [65535] if fixed_range or image.mode.startswith("I;16") else [1, 255, 65535]
    for white in whites:
        slack = 0.5 if white == 1 else 0.1 * white  # image filters can overshoot the range
        if values.min() >= -min(slack, 0.1 * values.max() + 0.01) and values.max() <= white + slack:
            return (values / white).clip(0, 1)
    raise InputError(
        f"an image's values run from {values.min():g} to {values.max():g}, and must run from 0 to "
        "1, 255 or 65,535"
    )


def load_image(path: str) -> Image.Image:
    """Open an image as torchvision's ImageFolder does, but without clipping 16 or 32-bit values."""
    with Image.open(path) as image:
        return to_rgb(image, image.format != "TIFF") if is_deep(image) else image.convert("RGB")
