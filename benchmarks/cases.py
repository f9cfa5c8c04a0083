"""What is timed beside what, and the table of their ratios."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from abstain.reports.tables.plain import markdown_rows
from benchmarks.measuring import Command, Cost
from benchmarks.trials import DECAYS, RATES

COMPILING = "compiling"
_COSTS = [f"{0.04 * number:.2f}" for number in range(1, 11)]
_RATES, _DECAYS = ["0.001", "0.002", "0.005", "0.01", "0.02"], ["0", "0.00001", "0.0001", "0.001"]


@dataclass(frozen=True)
class Case:
    """The ratio is the time of `second` over that of `first`. No `first` can beat its `limit`."""

    work: str
    first: Command
    second: Command
    limit: Command | None = None

    @property
    def commands(self) -> list[Command]:
        return [each for each in (self.first, self.second, self.limit) if each]


def table(measured: Sequence[tuple[Case, *tuple[list[Cost], ...]]], sides: Sequence[str]) -> str:
    """From each case with the costs of its two sides and of any limit, a round each."""
    rows = []
    for case, *costs in measured:
        first, second, *limit = costs
        ratios = [two.seconds / one.seconds for one, two in zip(first, second, strict=True)]
        rows.append(
            [
                case.work,
                *(f"{median(each.seconds for each in side):.1f}" for side in (first, second)),
                f"**{median(ratios):.2f}** ({min(ratios):.2f}–{max(ratios):.2f})",
                ", ".join(f"{max(each.memory for each in x) / 1e9:.2f}" for x in (first, second)),
                *(f"{median(each.seconds for each in side):.1f}" for side in limit),
            ]
        )
    times = [f"{side}, s" for side in sides]
    header = ["Work", *times, "Ratio (range)", "Peak GB", "Bare loop, s"]
    return markdown_rows(header[: len(rows[0])], rows)


def sweeps() -> list[Case]:
    vehicle = _sweeps("vehicle", 200, 10, _COSTS, each_core=5)
    logging = replace(vehicle.second, words=f"{vehicle.second.words} --wandb", wandb="offline")
    return [
        vehicle,
        _sweeps("vehicle", 200, 100, _COSTS, each_core=5),
        Case(
            "100 trials on vehicle, with W&B on, offline",
            replace(vehicle.first, wandb="offline"),
            logging,
            vehicle.limit,
        ),
        replace(
            _sweeps("vehicle", 200, 5, ["0.2"], each_core=5, searching=True),
            work="5 rates × 4 decays × 5 seeds on vehicle",
        ),
        _sweeps("satimage", 200, 10, _COSTS[::4], each_core=2),
    ]


def search(seeds: int = 10, settings: int = 100, epochs: int = 200) -> list[Case]:
    """Both sides draw the rate and the decay of MCS, and choose for each seed."""
    ranges = "optimizer.lr=log:{}..{} optimizer.weight_decay=log:{}..{}".format(*RATES, *DECAYS)
    ours = f"abstain sweep --config vehicle {ranges} --search {settings} --builtin_ranges false"
    plain = f"vehicle {epochs} {seeds} 0.2 --search {settings}"
    return [
        Case(
            f"A search of {seeds * settings:,} trials on vehicle",
            Command(f"{ours} seed=0..{seeds - 1} --trainer.max_epochs {epochs}", True),
            Command(f"benchmarks.plain_tables {plain} --each_core 5", True, sampled=True),
            Command(f"benchmarks.bare_stack {plain}", True),
        )
    ]


def single_runs() -> list[Case]:
    """Cases that share a command follow each other, and share its measurement in a round."""
    return [_one_table(200), *_cifar(share=0.2, epochs=1)]


def fast_epoch() -> list[Case]:
    ours = _fit("cifar_fast --trainer.limit_val_batches 1", 1)
    return [Case("A `cifar_fast` epoch", ours, Command("benchmarks.bare_recipe cifar_fast"))]


def own_code() -> list[Case]:
    ours, plain = (Command(f"benchmarks.mnist {side} 2") for side in ("abstain", "plain"))
    return [Case("A small convnet on MNIST from a user's DataModule, 2 epochs", ours, plain)]


def on_gpu(small: bool) -> dict[str, Case]:
    """By name, the most telling first."""
    plain, bare = _cifar(share=0.1, epochs=1, small=True) if small else _cifar(1.0, epochs=10)
    steps = f"benchmarks.bare_cifar {'1024 --small' if small else 200 * 1024} --warm_up"
    return {
        "resnet": plain,
        "bare": bare,
        COMPILING: Case(
            "Bare steps of ResNet-32, compiled against eager",
            Command(f"{steps} --compile"),
            Command(steps),
        ),
        "fit": _one_table(2 if small else 200),
        "sweep": _sweeps("vehicle", 2, 1, _COSTS[:2])
        if small
        else _sweeps("vehicle", 200, 2, _COSTS),
    }


def tenfold() -> list[Case]:
    few, many = (_sweeps("vehicle", 200, seeds, _COSTS).first for seeds in (1, 10))
    short, long = (
        _fit(f"satimage --data benchmarks.made_up.Table --data.rows {rows}", 4)
        for rows in (30_000, 300_000)
    )
    return [
        Case("10 → 100 trials on vehicle, whole sweep", few, many),
        Case("20 → 200 epochs on satimage", _fit("satimage", 20), _fit("satimage", 200)),
        Case("30,000 → 300,000 made-up rows, 4 epochs", short, long),
    ]


def _fit(config: str, epochs: int) -> Command:
    return Command(f"abstain fit --config {config} --trainer.max_epochs {epochs}")


def _one_table(epochs: int) -> Case:
    plain = Command(f"benchmarks.plain_tables satimage {epochs} 1 0.1")
    return Case("One `fit` on satimage", _fit("satimage", epochs), plain)


def _sweeps(
    name: str,
    epochs: int,
    seeds: int,
    costs: list[str],
    each_core: int = 0,
    searching: bool = False,
) -> Case:
    """The baseline trains `each_core` of the trials on each core, or with 0, all of them."""
    grid, plain = (
        f"seed=0..{seeds - 1} cost={','.join(costs)}",
        f"{name} {epochs} {seeds} {' '.join(costs)}",
    )
    if searching:
        grid += f" optimizer.lr={','.join(_RATES)} optimizer.weight_decay={','.join(_DECAYS)}"
        plain += f" --rates {' '.join(_RATES)} --decays {' '.join(_DECAYS)}"
    return Case(
        f"{seeds * len(costs):,} trials on {name}",
        Command(f"abstain sweep --config {name} {grid} --trainer.max_epochs {epochs}", True),
        Command(f"benchmarks.plain_tables {plain} --each_core {each_core}", True, sampled=True),
        Command(f"benchmarks.bare_stack {plain}", True),
    )


def _cifar(share: float, epochs: int, small: bool = False) -> list[Case]:
    flags = f"--trainer.limit_train_batches {share} --trainer.limit_val_batches {share}"
    flags += " --model.backbone.depth 8 --model.backbone.width 2" * small
    ours, images = _fit(f"cifar_mcs {flags}", epochs), min(40_000, int(40 * share) * 1024)
    length, size = (
        f"{epochs} epochs" if share == 1 else f"{share:.0%} of an epoch",
        " --small" * small,
    )
    return [
        Case(
            f"ResNet-32 on CIFAR-10, {length}",
            ours,
            Command(f"benchmarks.plain_cifar {share} {epochs}{size}"),
        ),
        Case(
            "The same, against bare steps",
            ours,
            Command(f"benchmarks.bare_cifar {images * epochs}{size}"),
        ),
    ]
