"""What a reader must know about some rows: their budget, and where they depart from the paper."""

from collections.abc import Callable, Iterable, Sequence

from abstain.reports.published import fuller_budget, is_cut
from abstain.reports.rows import Row
from abstain.runtime.messages import pluralize


def budget(row: Row) -> str:
    settings = row.settings
    network = settings["model.backbone"]
    if network == "resnet":
        network = f"ResNet-{settings['model.backbone.depth']}"
    elif network == "mlp":
        network = "MLP"
    if encoder := settings.get("data.encoder"):
        network = (
            f"{network} on pretrained {encoder}"
            if settings["data.frozen"]
            else f"pretrained {encoder}"
        )
    epochs = pluralize(
        settings["trainer.max_epochs"], "partial epoch" if is_cut(settings) else "epoch"
    )
    if fuller := fuller_budget(row.data, settings):
        return f"reduced budget: {network}, {epochs} (the paper: {fuller})"
    return f"{network}, {epochs}"


def budgets(rows: Iterable[Row]) -> str:
    return "; ".join(dict.fromkeys(map(budget, rows)))


def hardware(rows: Iterable[Row]) -> str:
    names = (entry.result["hardware"]["name"] for row in rows for entry in row.finished)
    return ", ".join(dict.fromkeys(names))


def departures(rows: Sequence[Row], shorten: Callable[[str], str] = str) -> list[str]:
    """List the departures from the paper, each with its methods unless that is all of them."""
    methods: dict[str, dict[str, None]] = {}
    for row in rows:
        for sentence in row.finished[0].result["departures"] if row.finished else []:
            methods.setdefault(shorten(sentence), {})[row.objective] = None
    everyone = {row.objective for row in rows if row.finished}
    return [
        sentence if set(names) == everyone else f"{', '.join(names)}: {sentence}"
        for sentence, names in methods.items()
    ]


def remarks(rows: Iterable[Row]) -> list[str]:
    """List the caveats on how these rows' test metrics were measured."""
    said = (each for row in rows for entry in row.finished for each in entry.remarks)
    return list(dict.fromkeys(said))
