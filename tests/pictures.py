"""Made-up images of stripes, as a Dataset and as a folder, and `cifar_fast` cut down to them."""

from pathlib import Path

import numpy as np
from PIL import Image

DATASET = '''
import torch


def stripes(rows: int = 300):
    """Upright stripes, level ones or none, of any strength, in noise."""
    generator = torch.Generator().manual_seed(0)
    wave = torch.arange(12.0).mul(1.5).sin().expand(12, 12)
    patterns, target = torch.stack([wave, wave.T, 0 * wave]), torch.arange(rows) % 3
    strength = 0.3 + torch.rand(rows, 1, 1, 1, generator=generator)
    noise = torch.randn(rows, 3, 12, 12, generator=generator)
    return torch.utils.data.TensorDataset(strength * patterns[target, None] + noise, target)
'''
FAST = (
    "fit --config cifar_fast --data pictures.stripes --data.batch_size 32 "
    "--model.backbone.width 4 --model.backbone.multipliers [1,2]"
)


def save_dataset():
    Path("pictures.py").write_text(DATASET)


def save_folder(count=60):
    """Upright and level stripes, in mixed sizes, in pics/."""
    random = np.random.default_rng(0)
    for number in range(count):
        stripes = np.sin(np.arange(size := random.integers(30, 60)) / random.uniform(1, 2))
        pixels = 128 + 90 * np.tile(stripes, (size + 5, 1)) + random.normal(0, 9, (size + 5, size))
        name, pixels = ("<b>level", pixels.T) if number % 2 else ("upright", pixels)
        Path("pics", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(f"pics/{name}/{number}.JPG")
