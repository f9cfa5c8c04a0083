"""The table over several data sets, and the critical-difference diagram."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch.nn.functional import nll_loss

import abstain
from abstain.reports.figures.ranks import critical_difference
from abstain.reports.options import ReportOptions
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.significance import table_tests
from abstain.reports.summary import make_summary, rank_tests
from abstain.reports.tables.summary import summary_latex, summary_table
from tests.reports.made_up import blocks_of, entries_of
from tests.reports.test_paper import compiled, needs_latex
from tests.saved import saved_outputs

OPTIONS = ReportOptions()


def summary_of(means):
    """From [data sets, methods] mean losses, with two seeds for each."""
    losses = {
        (f"data{data}", f"method{method}"): [mean - 0.01, mean + 0.01]
        for (data, method), mean in np.ndenumerate(means)
    }
    return make_summary(blocks_of(losses), OPTIONS)


@pytest.mark.slow
def test_a_sweep_over_two_data_sets(cli):
    grid = "method=mcs,chow optimizer.lr=0.1,0.001 seed=0,1 --mend.enabled true"
    cli(f"sweep --config vehicle,yeast {grid} --trainer.max_epochs 1 --sweep_dir s").ok()
    cli("report s --against mcs").refused("fits 2 rows of vehicle", "--select")
    flags = "--select optimizer.lr --names mcs=Ours --against Ours --columns auroc,nll,coverage@40"
    assert "mean rank" in cli(f"report s {flags}").ok().out

    summary = pd.read_csv("s/report/summary.csv", index_col="method")
    assert list(summary.index) == ["Ours", "chow"]
    by_data = summary[["vehicle", "yeast"]]
    assert list(summary["mean_rank"]) == list(by_data.rank(ascending=False).mean(axis=1))
    table = pd.read_csv("s/report/table.csv", index_col=["dataset", "method"])
    rate = table.loc["yeast", "chow"]["optimizer.lr"]
    areas = []
    cross_entropies = []
    for run in map(abstain.open_run, Path("s").glob("yeast-chow-*")):
        if run.config["optimizer"]["init_args"]["lr"] == rate:
            test = saved_outputs(run, "test")
            areas.append(roc_auc_score(~test.wrong, test.acceptance))
            cross_entropies.append(nll_loss(test.log_probabilities, test.target).item())
    assert table["test_nll"]["yeast", "chow"] == pytest.approx(np.mean(cross_entropies))
    assert summary["yeast"]["chow"] == pytest.approx(np.mean(areas))
    assert summary["yeast_p_against"]["chow"] == table["test_auroc_p_against"]["yeast", "chow"]

    caption = Path("s/report/table.tex").read_text().splitlines()[2]
    assert "NLL of Ours: " in caption
    assert "temperature fitted on validation rows" in caption
    assert "critical-difference.pdf" in Path("s/report/figures.tex").read_text()
    assert Path("s/report/critical-difference.pdf").read_bytes().startswith(b"%PDF")
    assert "Over the data sets" in Path("s/report/report.html").read_text()
    assert table["published_abstention_loss"].isna().all()
    for name in ("table.md", "table.tex", "table.csv", "summary.tex"):
        text = Path("s/report", name).read_text()
        assert "entropy term added" in text
        assert "paper" not in text


def test_ranks_average_a_data_sets_costs_and_variants_and_skip_incomplete_methods():
    entries = [
        *entries_of("x", "a", [0.1], cost=0.1),
        *entries_of("x", "b", [0.2], cost=0.1),
        *entries_of("x", "a", [0.3]),
        *entries_of("x", "b", [0.1 + 0.2]),
        *entries_of("x with noise", "a", [0.1], source="x"),
        *entries_of("x with noise", "b", [0.2], source="x"),
        *entries_of("y", "a", [0.2], lr=1),
        *entries_of("y", "b", [0.1]),
        *entries_of("y", "c", [0.0]),
    ]
    blocks = make_blocks(make_rows(entries))
    summary = make_summary(blocks, OPTIONS)
    assert summary.data_sets == 2
    assert summary.mean_ranks == pytest.approx({"a": (3.5 / 3 + 2) / 2, "b": (5.5 / 3 + 1) / 2})
    table = summary_table(summary, table_tests(blocks, OPTIONS), OPTIONS)
    assert table.header[1:3] == ["x, c = 0.1", "x, c = 0.2"]
    assert table.sections[0][1][2].cells == ["c", "-", "-", "-", "0.00", "-"]
    assert make_summary(blocks[:2], OPTIONS) is None


def test_pairs_differ_only_over_enough_data_sets():
    means = np.random.default_rng(0).uniform(0.1, 0.15, (7, 3))
    means[:, 2] += 0.1
    tests = rank_tests(summary_of(means))
    assert tests.friedman_p == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    assert tests.different == {frozenset(("method2", x)) for x in ("method0", "method1")}

    too_few = summary_of(means[:6])
    assert not rank_tests(too_few).different
    assert "at least 7 data sets" in critical_difference(too_few).caption
    assert rank_tests(summary_of(np.full((7, 3), 0.1))).friedman_p == 1


@pytest.mark.slow
@needs_latex
def test_any_number_of_data_sets_and_methods_stays_on_the_page():
    Path("paper").mkdir()
    for shape, tabulars in (((3, 4), 1), ((12, 4), 1), ((12, 10), 3)):
        summary = summary_of(np.random.default_rng(0).uniform(0.1, 0.3, shape))
        table = summary_table(summary, table_tests(summary.blocks, OPTIONS), OPTIONS)
        latex = summary_latex(table, "summary")
        assert latex.count(r"\begin{tabular}") <= tabulars
        Path("paper/summary.tex").write_text(latex)
        assert compiled("summary").count("±") == np.prod(shape) + 1
