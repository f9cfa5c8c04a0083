"""What is timed beside what."""

from dataclasses import dataclass, replace

from benchmarks.measuring import Command

_COSTS = [f"{0.04 * number:.2f}" for number in range(1, 11)]


@dataclass(frozen=True)
class Case:
    """The ratio is the time of `second` over that of `first`."""

    work: str
    first: Command
    second: Command
    target: str = ""


def against_baselines(gpu: bool) -> list[Case]:
    """Cases that share a command follow each other, and share its measurement in a round."""
    vehicle, satimage = ("vehicle", 200, 10, _COSTS), ("satimage", 200, 10, _COSTS[::4])
    return [
        Case("Sweep of 100 trials on vehicle", _sweep(*vehicle), _plain_sweep(*vehicle), "≥ 12"),
        Case(
            "The same, with W&B on, offline",
            replace(_sweep(*vehicle), wandb="offline"),
            _plain_sweep(*vehicle),
        ),
        Case("Sweep of 30 trials on satimage", _sweep(*satimage), _plain_sweep(*satimage), "≥ 5"),
        Case(
            "One `fit` on satimage",
            _fit("satimage", 200),
            Command("benchmarks.plain_tables satimage 200 1 0.1"),
            "≥ 1.5",
        ),
        *(_cifar(share=1.0, epochs=20) if gpu else _cifar(share=0.2, epochs=1)),
    ]


def tenfold() -> list[Case]:
    few, many = (_sweep("vehicle", 200, seeds, _COSTS) for seeds in (1, 10))
    short, long = (
        _fit(f"satimage --data benchmarks.made_up.Table --data.rows {rows}", 4)
        for rows in (30_000, 300_000)
    )
    return [
        Case("10 → 100 trials on vehicle, whole sweep", few, many, "≤ 10"),
        Case("20 → 200 epochs on satimage", _fit("satimage", 20), _fit("satimage", 200), "≤ 10"),
        Case("30,000 → 300,000 made-up rows, 4 epochs", short, long, "≤ 10"),
    ]


def _fit(config: str, epochs: int) -> Command:
    return Command(f"abstain fit --config {config} --trainer.max_epochs {epochs}")


def _sweep(table: str, epochs: int, seeds: int, costs: list[str]) -> Command:
    grid = f"seed=0..{seeds - 1} cost={','.join(costs)}"
    return Command(f"abstain sweep --config {table} {grid} --trainer.max_epochs {epochs}", True)


def _plain_sweep(table: str, epochs: int, seeds: int, costs: list[str]) -> Command:
    return Command(f"benchmarks.plain_tables {table} {epochs} {seeds} {' '.join(costs)}", True)


def _cifar(share: float, epochs: int) -> list[Case]:
    limits = f"--trainer.limit_train_batches {share} --trainer.limit_val_batches {share}"
    ours, images = _fit(f"cifar_mcs {limits}", epochs), min(40_000, int(40 * share) * 1024)
    length = f"{epochs} epochs" if share == 1 else f"{share:.0%} of an epoch"
    return [
        Case(
            f"ResNet-32 on CIFAR-10, {length}",
            ours,
            Command(f"benchmarks.plain_cifar {share} {epochs}"),
            "≥ 1.5",
        ),
        Case(
            "The same, against bare steps",
            ours,
            Command(f"benchmarks.bare_cifar {images * epochs}"),
            "≥ 0.91",
        ),
    ]
