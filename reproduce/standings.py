"""From the figures of trials to the leaderboard: means, ranks, and who is beaten for certain."""

from collections.abc import Sequence

import pandas as pd

from abstain.reports import notes
from abstain.reports.entries import Entry
from abstain.reports.rows import make_rows
from abstain.reports.statistics import LEVEL, estimate
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.text import format_value
from reproduce.experiments import grid_trial_name

_TEST_METRICS = ("abstention_loss", "aurc", "augrc", "rejection_ratio")
FIGURES = [*(f"test_{name}" for name in _TEST_METRICS), "val_abstention_loss"]
_LOSS = "test_abstention_loss"
# The methods are ranked within each block.
_BLOCK = ["dataset", "cost", "tuned"]


def trial_metrics(entries: Sequence[Entry]) -> pd.DataFrame:
    """Return a row for each finished entry, rounded so that sums in another order break no tie.

    A search's winner is `tuned`, and has the name of its defaults as `trial`. Its settings are in
    `chosen`, unless the defaults have won.
    """
    records = [
        {
            "trial": grid_trial_name(entry),
            "dataset": row.data,
            "cost": row.cost,
            "tuned": entry.choice is not None,
            "method": row.method,
            "seed": entry.result["seed"],
            **{f"test_{name}": entry.result["test"][name] for name in _TEST_METRICS},
            "val_abstention_loss": entry.result["val"]["abstention_loss"],
            "overlap": row.overlap,
            "budget": notes.budget(row),
            "chosen": _chosen_settings(entry),
        }
        for row in make_rows(entries, cite_paper=True)
        for entry in row.finished
    ]
    return pd.DataFrame(records).round(8)


def _chosen_settings(entry: Entry) -> str | None:
    choice = entry.choice
    if choice is None or choice.values is None or choice.values == choice.default_values:
        return None
    return " ".join(f"{key}={format_value(value)}" for key, value in choice.values.items())


def standings(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each method on each data set, with its defaults and tuned."""
    return pd.concat([_block(block) for _, block in trials.groupby(_BLOCK)], ignore_index=True)


def _block(trials: pd.DataFrame) -> pd.DataFrame:
    means = trials.groupby([*_BLOCK, "method"], as_index=False)[FIGURES].mean().round(8)
    by_seed = trials.pivot(index="seed", columns="method", values=_LOSS)[means["method"]]
    lowest = by_seed[by_seed.mean().idxmin()]
    overlap = float(trials["overlap"].iloc[0])
    losses = [estimate(list(by_seed[method]), overlap) for method in by_seed]
    gaps = [estimate(list(by_seed[method] - lowest), overlap) for method in by_seed]
    return means.assign(
        test_abstention_loss_ci95=pd.Series([loss and loss.half for loss in losses], dtype=float),
        p_against_lowest=pd.Series([gap and gap.p for gap in gaps], dtype=float),
        rank=means[_LOSS].round(6).rank(),
        aurc_rank=means["test_aurc"].rank(),
        augrc_rank=means["test_augrc"].rank(),
        seeds=len(by_seed),
        budget=trials["budget"].iloc[0],
    ).round(8)


def tables(board: pd.DataFrame) -> dict[str, str]:
    """Return the tables in Markdown, under their names in the docs."""
    tuned = board[board["tuned"]]
    beaten = (tuned["p_against_lowest"].fillna(1) < LEVEL).groupby(tuned["method"]).sum()
    by_augrc = tuned.groupby("method")["augrc_rank"].mean().map("{:.1f}".format)
    return {
        "leaderboard": _table(board, _LOSS, "rank", beaten.rename("Beaten")),
        "leaderboard_aurc": _table(board, "test_aurc", "aurc_rank", by_augrc.rename("By AUGRC")),
    }


def _table(board: pd.DataFrame, figure: str, rank: str, extra_column: pd.Series) -> str:
    """Return one table. Its mean ranks are over the data sets that have had a search."""
    searched_names = board.loc[board["tuned"], "dataset"].unique()
    searched = board[board["dataset"].isin(searched_names)]
    ranks = searched.pivot_table(index="method", columns="tuned", values=rank)
    ranks = ranks.set_axis(["default", "tuned"], axis="columns").sort_values(["tuned", "default"])
    percent = 100 * board.pivot(index="method", columns=["dataset", "tuned"], values=figure)
    percent = percent.sort_index(axis="columns")
    blocks = percent.columns.to_frame().itertuples(index=False)
    header = [
        "Method",
        "Mean rank, default",
        "tuned",
        str(extra_column.name),
        *("tuned" if block.tuned else f"{block.dataset}, default" for block in blocks),
    ]
    lines = [
        [
            f"`{method}`",
            *(f"{mean_rank:.1f}" for mean_rank in ranks.loc[method]),
            str(extra_column[method]),
            *(f"{value:.2f}" for value in percent.loc[method]),
        ]
        for method in ranks.index
    ]
    return markdown_rows(header, lines)
