"""MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from abstain.data.cache import data_folder, download, download_lock
from abstain.data.loader import take
from abstain.data.module import Corpus, DataModule
from abstain.data.splits import split_rows
from abstain.runtime.errors import InputError, require
from abstain.runtime.files import write_atomically
from abstain.tables.schema import Schema

URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
PACKED_MD5 = {
    "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
    "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
}


class MNIST(DataModule):
    """MNIST, with its official test set. Each start checks the files' MD5 sums.

    Args:
        batch_size: the number of rows in a training batch, over all devices.
        val_size: the share of the official training images to validate on.
        timeout: the seconds without any data after which a download fails.
    """

    small = True

    def __init__(
        self, seed: int, batch_size: int = 128, val_size: float = 0.2, timeout: float = 30.0
    ) -> None:
        super().__init__(seed, batch_size, val_size=val_size)
        require(timeout > 0, "data.timeout", "above 0 seconds", timeout)
        self.val_size = val_size
        self.timeout = timeout

    def load(self) -> Corpus:
        *images, train, test = (self._values(name) for name in MD5)
        self.images = torch.from_numpy(np.concatenate(images)).view(-1, 1, 28, 28)
        splits = split_rows(len(train), self.seed, self.val_size, separate_test=len(test))
        return Corpus(
            name="mnist",
            targets=torch.from_numpy(np.concatenate([train, test])).long(),
            splits=self.keep_split(splits).splits,
            schema=Schema(list("0123456789"), [1, 28, 28], "uint8", [0.0], [255.0]),
            checksum="official",
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return iter(take(self.images, batches, self.device))

    def _values(self, name: str) -> np.ndarray:
        """Return the bytes of an MNIST file after its header, downloading the file if needed."""
        path = data_folder() / "MNIST" / "raw" / name
        packed = path.with_name(f"{name}.gz")
        try:
            if not path.is_file():
                with download_lock("mnist"):
                    if not packed.is_file():
                        download(f"{URL}/{packed.name}", PACKED_MD5[name], packed, self.timeout)
                    write_atomically(path, gzip.decompress(packed.read_bytes()))
            content = path.read_bytes()
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"could not get MNIST ({error}). Put {URL}/{packed.name} and its three companions "
                f"in {path.parent}."
            ) from None
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5[name]:
            raise InputError(
                f"{path} is corrupt. Delete it and any {packed.name} to fetch it again."
            )
        return np.frombuffer(content, np.uint8, offset=16 if "images" in name else 8)
