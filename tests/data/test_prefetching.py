"""Fine-tuning decodes the next batch of images during the current step."""

import queue
from pathlib import Path

import numpy as np
import pytest
import torch

from abstain.data.images import folder
from abstain.runtime.errors import InputError
from abstain.tables.image_files import read_images
from tests.pictures import save_folder


@pytest.fixture
def images():
    save_folder(20)
    data = folder.Images(0, "pics", size=16, frozen=False, folds=1)
    assert len(data.corpus.targets) >= 9
    return data


def test_the_next_batch_is_decoded_before_it_is_asked_for(images, monkeypatch):
    decoded = queue.Queue()

    def recording(paths, size):
        decoded.put(paths)
        return read_images(paths, size)

    monkeypatch.setattr(folder, "read_images", recording)
    batches = images.read(list(torch.arange(9).split(3)), training=False)
    first = next(batches)
    assert decoded.get(timeout=30) == images.paths[:3]
    assert decoded.get(timeout=30) == images.paths[3:6]
    assert decoded.empty()
    assert np.array_equal(torch.cat([first, *batches]), read_images(images.paths[:9], 16))


def test_flips_are_drawn_only_when_a_batch_is_asked_for(images):
    batches = images.read(list(torch.arange(8).split(4)), training=True)
    next(batches)
    torch.manual_seed(1)
    second = next(batches)
    torch.manual_seed(1)
    assert torch.equal(second, next(images.read([torch.arange(4, 8)], training=True)))


def test_an_image_that_has_become_unreadable_is_named(images):
    Path(images.paths[5]).write_text("no image")
    with pytest.raises(InputError, match=images.paths[5].name):
        list(images.read(list(torch.arange(9).split(3)), training=False))
