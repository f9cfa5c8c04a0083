"""From the figures of trials to the leaderboard: means, ranks, and who is beaten for certain."""

from collections.abc import Sequence

import pandas as pd

from abstain.reports import notes
from abstain.reports.entries import Entry
from abstain.reports.rows import make_rows
from abstain.reports.statistics import LEVEL, estimate
from abstain.reports.tables.plain import markdown_rows

LOSS, _AREAS = "test_abstention_loss", ("aurc", "augrc")
_FIGURES = ("abstention_loss", *_AREAS, "rejection_ratio")
_BLOCK = ["dataset", "cost"]


def trial_metrics(entries: Sequence[Entry]) -> pd.DataFrame:
    """A row for each finished trial. Rounded, so that sums in another order break no tie."""
    records = [
        {"trial": entry.run.folder.name, "dataset": row.data, "cost": row.cost}
        | {"method": row.method, "seed": entry.result["seed"]}
        | {f"test_{name}": entry.result["test"][name] for name in _FIGURES}
        | {"val_abstention_loss": entry.result["val"]["abstention_loss"], "overlap": row.overlap}
        | {"budget": notes.budget(row)}
        for row in make_rows(entries, cite_paper=True)
        for entry in row.finished
    ]
    return pd.DataFrame(records).round(8)


def standings(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each method in each block, that is, each data set and cost."""
    return pd.concat([_block(block) for _, block in trials.groupby(_BLOCK)], ignore_index=True)


def _block(trials: pd.DataFrame) -> pd.DataFrame:
    figures = [f"test_{name}" for name in _FIGURES] + ["val_abstention_loss"]
    table = trials.groupby([*_BLOCK, "method"], as_index=False)[figures].mean().round(8)
    by_seed = trials.pivot(index="seed", columns="method", values=LOSS)[table["method"]]
    lowest, overlap = by_seed[by_seed.mean().idxmin()], float(trials["overlap"].iloc[0])
    own = [estimate(list(by_seed[name]), overlap) for name in by_seed]
    gaps = [estimate(list(by_seed[name] - lowest), overlap) for name in by_seed]
    return table.assign(
        test_abstention_loss_ci95=pd.Series([each and each.half for each in own], dtype=float),
        p_against_lowest=pd.Series([each and each.p for each in gaps], dtype=float),
        rank=table[LOSS].round(6).rank(),
        **{f"{area}_rank": table[f"test_{area}"].rank() for area in _AREAS},
        seeds=len(by_seed),
        budget=trials["budget"].iloc[0],
    ).round(8)


def tables(board: pd.DataFrame) -> dict[str, str]:
    """In Markdown, under their names in the docs."""
    tested = board.dropna(subset="p_against_lowest")
    beaten = (tested["p_against_lowest"] < LEVEL).groupby(tested["method"]).sum()
    by_augrc = board.groupby("method")["augrc_rank"].mean().map("{:.1f}".format)
    return {
        "leaderboard": _table(board, LOSS, "rank", beaten.to_frame("beaten")),
        "leaderboard_aurc": _table(board, "test_aurc", "aurc_rank", by_augrc.to_frame("by AUGRC")),
    }


def _table(board: pd.DataFrame, figure: str, rank: str, more: pd.DataFrame) -> str:
    wide = board.pivot(index="method", columns=_BLOCK, values=figure)
    ranks = board.groupby("method")[rank].mean().sort_values(kind="stable")
    blocks = [" ".join(map(str, block)) for block in wide.columns]
    header = ["method", "mean rank", *map(str, more), *blocks]
    lines = [
        [
            f"`{method}`",
            f"{ranks[method]:.1f}",
            *(str(more[column][method]) for column in more),
            *(f"{100 * value:.2f}" for value in wide.loc[method]),
        ]
        for method in ranks.index
    ]
    return markdown_rows(header, lines)
