"""The time and peak memory of the score `knn`, for 10,000 rows among 50,000 × 512 features."""

import resource
import time

import torch

from abstain import confidence


def main() -> None:
    train, features = torch.rand(50_000, 512), torch.rand(10_000, 512)
    start = time.monotonic()
    confidence.knn(features, train)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{time.monotonic() - start:.0f} s, and {peak:.2f} GB for the whole process")


if __name__ == "__main__":
    main()
