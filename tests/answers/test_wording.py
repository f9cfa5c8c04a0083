"""What the commands print for a run from answers, which has no classes."""

import re
from pathlib import Path

import numpy as np
import pytest

import abstain
from tests.answers.made_up import fit_chain, replies


def with_topics(rows, seed):
    """On law, all models are often wrong, and no less sure."""
    table = replies(rows, seed)
    table["topic"] = np.where(table["id"] % 2, "maps", "law")
    table.loc[::6, "truth"] = "no city"
    return table


@pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
def test_a_chain_has_one_name_and_no_classes(cli):
    fit_chain(Path(), with_topics(1200, seed=0))
    with_topics(600, seed=1).to_csv("new.csv", index=False)
    commands = [
        "fit --config run/config.yaml --run_dir run",
        "certify run new.csv --max_error 0.6 --by topic",
        "test run new.csv --certified",
        "monitor run new.csv",
        "report run --by topic",
    ]
    outcomes = [cli(command).ok() for command in commands]
    texts = [outcome.out + outcome.err for outcome in outcomes]
    pages = [path.read_text(encoding="utf-8") for path in Path("run").rglob("report.html")]
    assert len(pages) == 2
    for text in (*texts, *pages):
        prose = re.sub(r"<[^>]*>", "", text)
        assert not re.findall(r"(?im)^answers  |(?:this|the|same)\smodel\b|\bclass|softmax", prose)
    fitted, certified, tested, _, report = texts
    assert all(re.search(r"(?m)^this chain ", text) for text in (fitted, tested, report))
    assert re.search(r"(?m)^chain ", report)
    assert "By 'topic'" in certified
    assert re.search(r"Where 'topic' is 'law', [\d.]+% of the cases get a wrong answer", report)
    cli("fit --config run/config.yaml --cost 0.2 --run_dir plain").ok()
    assert "Rule: the chain's own" in cli("predict plain new.csv").ok().err
    assert "classes" not in abstain.load("run", certified=True).certificate.assumption
