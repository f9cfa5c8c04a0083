"""Write CIFAR-10 as FOLDER/train and FOLDER/test, each with a subfolder of PNG files a class."""

import sys
from pathlib import Path

from PIL import Image

from abstain.data.public.cifar import CLASSES
from abstain.data.public.cifar_files import read_records


def main(folder: Path) -> None:
    for number, record in enumerate(read_records(timeout=30)):
        own = folder / ("train" if number < 50_000 else "test") / CLASSES.split()[record[0]]
        own.mkdir(parents=True, exist_ok=True)
        Image.fromarray(record[1:].reshape(3, 32, 32).transpose(1, 2, 0)).save(
            own / f"{number}.png"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
