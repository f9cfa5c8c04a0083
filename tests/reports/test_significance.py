"""The tests behind a table's marks: their p-values, and how often they claim what is false."""

import numpy as np
import pytest
from scipy import stats

from abstain.reports.options import ReportOptions
from abstain.reports.significance import table_tests
from abstain.reports.statistics import LEVEL, holm
from abstain.reports.tables.printed import printed_table
from abstain.runtime.errors import InputError
from tests.reports.made_up import blocks_of, entries_of, make_blocks, make_rows

LOSS = "abstention_loss"
AGAINST = ReportOptions(columns=[LOSS], against="a")
DEFAULT = ReportOptions(columns=[LOSS])
NOISE = np.array([-2, -1, 0, 1, 2]) / 1000
SPLITS = np.array([0.1, 0.3, 0.2, 0.4, 0.25])


def raw_p(gaps):
    t = np.mean(gaps) / (np.std(gaps, ddof=1) * np.sqrt(1 / len(gaps) + 20 / 80))
    return 2 * stats.t.sf(abs(t), len(gaps) - 1)


def test_holm_rejects_what_closed_testing_with_bonferroni_does():
    p_values = np.random.default_rng(0).uniform(0, 0.3, 6) ** 2
    subsets = [[n for n in range(6) if mask >> n & 1] for mask in range(1, 64)]
    closed = [max(len(x) * p_values[x].min() for x in subsets if n in x) for n in range(6)]
    assert holm(list(p_values)) == pytest.approx(closed)
    assert holm(list(p_values), 9) == pytest.approx(holm([*p_values, 1, 1, 1])[:6])


def test_one_correction_covers_all_data_sets_and_marks_both_directions():
    gaps = {("x", "b"): 0.02, ("x", "c"): -0.01, ("y", "b"): 0.0035, ("y", "c"): 0.001}
    losses = {("x", "a"): SPLITS, ("y", "a"): SPLITS}
    blocks = blocks_of(losses | {key: SPLITS + gap + NOISE for key, gap in gaps.items()})
    raw = [raw_p(gap + NOISE) for gap in gaps.values()]
    assert raw[2] < LEVEL

    tests = table_tests(blocks, AGAINST)
    rivals = [row for block in blocks for row in block.rows[1:]]
    assert [tests.p(row, LOSS) for row in rivals] == pytest.approx(np.multiply(raw, [4, 3, 2, 1]))
    table = printed_table(blocks, AGAINST)
    marks = [line.cells[1].lstrip("0123456789. ±") for _, x in table.sections for line in x]
    assert marks == ["", "•", "◦", "", "", ""]
    assert "Holm's correction for 4 comparisons" in table.notes[0]

    # The lowest row is picked by the test figures, so all six pairs count.
    tests = table_tests(blocks, DEFAULT)
    assert tests.p(blocks[1].rows[1], LOSS) == pytest.approx(5 * raw[2])


def test_against_needs_one_row_in_each_data_set_and_names_what_it_cannot_test():
    entries = [
        *entries_of("x", "a", SPLITS, lr=1),
        *entries_of("x", "a", SPLITS + 0.1 + NOISE, lr=2),
        *entries_of("y", "b", SPLITS),
    ]
    blocks = make_blocks(make_rows(entries))
    with pytest.raises(InputError, match=r"fits 2 rows of x.*--select.*'a lr=1'"):
        table_tests(blocks, AGAINST)
    caption = printed_table(blocks, ReportOptions(columns=[LOSS], against="a lr=1")).notes[0]
    assert "better than a lr=1," in caption
    assert "Not tested, for lack of two shared splits: b on y." in caption


def equal_methods(random, methods=4, rows=300, seeds=10):
    """Return [methods, seeds] test losses on random splits of one data set.

    Each method sees its own copy of the features, with independent noise, so none is better. It
    fits the class means on the training rows, and abstains near the boundary at a cost of 0.2.
    """
    sign = random.choice([-1, 1], rows)
    shared = 0.5 * sign[:, None] + random.normal(size=(rows, 4))
    features = shared + 0.5 * random.normal(size=(methods, rows, 4))
    losses = np.empty((methods, seeds))
    for seed in range(seeds):
        train, _, test = np.split(random.permutation(rows), [rows * 3 // 5, rows * 4 // 5])
        direction = (features[:, train] * sign[train, None]).mean(1)
        score = np.einsum("mnf,mf->mn", features[:, test], direction)
        losses[:, seed] = np.where(abs(score) < 0.5, 0.2, score * sign[test] < 0).mean(1)
    return losses


def false_claims(tables, data_sets=3, **sizes):
    """Return the shares of tables with a false claim: by --against, by default, and uncorrected."""
    random = np.random.default_rng(0)
    uncorrected = ReportOptions(columns=[LOSS], corrected=False)
    claims = []
    for _ in range(tables):
        losses = {}
        for data in map(str, range(data_sets)):
            for method, values in zip("abcdef", equal_methods(random, **sizes), strict=False):
                losses[data, method] = values
        blocks = blocks_of(losses)
        rows = [row for block in blocks for row in block.rows]
        all_tests = (table_tests(blocks, x) for x in (AGAINST, DEFAULT, uncorrected))
        claims.append([any(tests.mark(row, LOSS) for row in rows) for tests in all_tests])
    return np.mean(claims, axis=0)


@pytest.mark.slow
def test_among_equal_methods_at_most_one_table_in_twenty_makes_a_claim():
    against, default, uncorrected = false_claims(500)
    assert 0 < against <= LEVEL
    assert 0 < default <= LEVEL
    assert uncorrected > 0.2
