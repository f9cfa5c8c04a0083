import numpy as np
import pytest
import torch
from torchvision.transforms import functional as T

from abstain.data.images.augment import crop_and_flip
from abstain.data.loader import Loader
from abstain.data.scaling import moments
from abstain.data.splits import split_rows
from abstain.runtime.errors import InputError


def loader(rows, batch_size, seed=None, **ranks):
    numbers = torch.arange(rows)
    return Loader(lambda batches, _: iter(batches), numbers, numbers, batch_size, seed, **ranks)


def test_splits_part_the_rows_as_the_paper_does_and_follow_the_seed():
    splits = split_rows(1000, seed=3, val_size=0.2, test_size=0.2)
    assert list(map(len, splits)) == [640, 160, 200]
    assert sorted(torch.cat(splits).tolist()) == list(range(1000))
    assert splits.test.equal(split_rows(1000, 3, 0.2, 0.2).test)
    assert not splits.test.equal(split_rows(1000, 4, 0.2, 0.2).test)


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="0 to validate"):
        split_rows(3, 0, 0.2, 0.2)


@pytest.mark.parametrize("seed", [None, lambda: 5])
@pytest.mark.parametrize(("rows", "ranks"), [(100, 2), (101, 3), (1, 4), (35, 2)])
def test_the_ranks_shares_join_into_the_batches_of_one_process(rows, ranks, seed):
    shares = [loader(rows, 16, seed, rank=rank, ranks=ranks) for rank in range(ranks)]
    joined = []
    for parts in zip(*shares, strict=True):
        assert len({len(part.index) for part in parts}) == 1
        joined.append(torch.cat([part.index for part in parts])[: parts[0].size].tolist())
    assert joined == [batch.index.tolist() for batch in loader(rows, 16, seed)]
    assert sorted(np.concatenate(joined)) == list(range(rows))


def test_no_training_batch_has_one_row():
    assert [batch.size for batch in loader(33, 16, lambda: 0)] == [16, 17]


def test_the_order_is_that_of_the_epoch_when_the_first_batch_is_drawn():
    epoch = 0
    batches = loader(50, 50, lambda: epoch)
    first, early = next(iter(batches)).index, iter(batches)
    epoch = 1
    second = next(early).index
    assert second.equal(next(iter(batches)).index)
    assert not second.equal(first)


def test_moments_over_batches_match_numpy():
    images = torch.randn(50, 3, 4, 4, dtype=torch.float64) + 1e6
    images[:, 2] = 0.1
    mean, std = moments(images.split(16))
    np.testing.assert_allclose(mean, images.numpy().mean((0, 2, 3)), rtol=1e-6)
    np.testing.assert_allclose(std, [*images.numpy().std((0, 2, 3))[:2], 1], rtol=1e-6)


def test_augmentation_gives_each_of_torchvisions_crops_and_flips_and_nothing_else():
    image = torch.randint(1, 256, (3, 10, 12), dtype=torch.uint8)
    crops = [T.crop(T.pad(image, 4), top, left, 10, 12) for top in range(9) for left in range(9)]
    possible = {each.numpy().tobytes() for crop in crops for each in (crop, T.hflip(crop))}
    assert {
        each.numpy().tobytes() for each in crop_and_flip(image.expand(3000, -1, -1, -1))
    } == possible
