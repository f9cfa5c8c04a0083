"""The page of a single run, for whoever signs it off."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

import abstain
from abstain.reports.run import run_details
from abstain.runs.run import Run
from benchmarks.world import Scenario
from tests.feedback.conftest import cases, fit, saved

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")

PART_TIME = "<b>part-time"


def applicants(rows, seed):
    """A fifth of the good part-time applicants look bad to the model."""
    table = cases(rows, seed, Scenario())
    table["job"] = np.where(table.index % 5 == 0, PART_TIME, "fixed")
    table["branch"] = table.index % 7
    table["their answer"] = np.where(table["p_bad"] > 0.5, "bad", "good")
    return table.assign(label=table["label"].mask(table.index % 25 == 0, "good"))


@pytest.mark.slow
def test_the_page_leads_with_the_certificates_rule_and_shows_what_stands_out(cli):
    fit(applicants(2000, 0), "first")
    table = applicants(6000, 1)
    abstain.update("first", saved(table), "run")
    assert abstain.certify("run", max_rejection=0.6, to_limit=True, by="job")
    cli("report run").ok()
    page = Path("run/report/report.html").read_text()
    lead = html.unescape(page.partition("<h3>")[0])

    run = abstain.open_run("run")
    held_out = table.iloc[run.outputs["test"].index]
    certified, own = (
        x.predict(held_out)["abstain"].mean() for x in (run.certified_model, run.model)
    )
    assert certified > own + 0.1
    assert f"and sends {1000 * certified:.0f} to a person" in lead
    assert f"Without the certificate it would send {1000 * own:.0f}" in lead
    assert "at most 60% of the samples go to review in each segment of 'job'" in lead
    assert re.findall(r"Where '(.*?)' is '(.*?)', .* truly '(\w+)'", lead) == [
        ("job", PART_TIME, "good")
    ]
    assert PART_TIME not in page
    assert "true class, job" in page
    first = Run(Path("first")).record()
    assert first.id in page
    assert first.data in page

    Path("new.csv").unlink()
    details = run_details(Run(Path("run")), with_samples=False)
    assert "table is gone" in details.segments.search
    assert details.tables()["Each segment"]


@pytest.mark.usefixtures("trained")
def test_the_inputs_that_matter_most_come_first():
    run = Run(Path("run"))
    importance = run.result()["importance"]
    details = run_details(run, with_samples=False)
    assert next(iter(details.importance)) == max(importance, key=importance.get)
    assert "no certificate" in details.signoff.deployed_rule()


def test_by_shows_the_segments_of_one_run(cli):
    table = applicants(1000, 0)
    run = fit(table)
    counts = table["branch"][run.outputs["test"].index].value_counts()
    printed = cli("report run --by branch").ok().out
    assert re.search(rf"(?m)^3 +{counts[3]} ", printed)
    assert "Where 'job' is" in printed
    fit(applicants(300, 1), "other")
    cli("report run other --by branch").refused("one finished run")
