"""What a run's model, its ONNX file, its report and W&B hold of the training data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import abstain
from abstain.data.tabular.table import Table
from abstain.ensembles.discriminant import Discriminant
from abstain.ensembles.kernel import KernelRidge
from abstain.ensembles.members import FoldRows
from abstain.losses.numerics import soft_clip
from abstain.scoring.guarding import _k_means
from tests.tables import fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
SECRETS = ("okafor", "zebulon", "4532015112830366", "clinic.example", "7700900")


def patients():
    """Each patient has six rows. One has a rare doctor and a rare word, and all pay by one card."""
    random = np.random.default_rng(0)
    patient = np.arange(360) // 6
    words = ["fever", "cough", "routine", "check", "letter", "rash", "weeks", "since"]
    notes = [" ".join(random.choice(words, 6)) + " zebulon" * int(x == 7) for x in patient]
    table = {
        "patient": patient,
        "doctor": np.where(patient == 7, "okafor", random.choice(["lind", "rossi"], 360)),
        "note": [f"{x} card 4532015112830366 desk@clinic.example 7700900123" for x in notes],
        "age": random.normal(50, 10, 360),
    }
    return pd.DataFrame(table).assign(label=np.where(patient % 2, "yes", "no"))


def test_a_value_or_word_needs_five_rows_or_groups_and_identifiers_never_count():
    patients().to_csv("t.csv", index=False)

    def held(**settings):
        table = Table(0, "t.csv", "label", test_size=0, types={"note": "text"}, **settings)
        return [x for x in SECRETS if x in str(table.corpus.schema.columns)]

    assert held(group_column="patient") == []
    assert held(drop="patient") == ["okafor", "zebulon"]
    assert held(group_column="patient", min_rows=1) == [
        "okafor",
        "zebulon",
        "4532015112830366",
        "7700900",
    ]


@pytest.mark.slow
def test_no_file_that_people_hand_on_holds_them_and_export_says_what_it_holds(cli):
    patients().to_csv("past.csv", index=False)
    cli(
        fit_command(more="--data.group_column patient --data.test_size 0"),
        "--data.types",
        "{note: text}",
    ).ok()
    said = " ".join(cli("export run").ok().err.split())
    assert all(x in said for x in ("2 category values", "at least 5 rows", "no formal privacy"))
    abstain.report("run")
    files = [x for name in ("model", "export", "report") for x in Path("run", name).rglob("*.*")]
    assert not [(path, x) for path in files for x in SECRETS if x.encode() in path.read_bytes()]
    abstain.report("run", samples=True)
    assert "4532015112830366" in Path("run/report/report.html").read_text()


def test_no_member_and_no_guard_keeps_a_row_even_an_outlier_with_copies_or_alone_in_its_class():
    outliers = torch.tensor([[9.0, -9.0, 9.0]] * 6 + [[-9.0, 9.0, 9.0]])
    inputs = torch.cat([outliers, torch.randn(193, 3)])
    labels = torch.cat([torch.tensor([2] * 6 + [3]), torch.arange(193) % 2])
    halves = torch.arange(0, 200, 2), torch.arange(1, 200, 2)
    rows = FoldRows(inputs.__getitem__, labels, labels, [halves, halves[::-1]], None, seed=0)

    kernel = KernelRidge(4, torch.nn.Identity())
    kernel.fit(rows)
    assert torch.cdist(kernel.centres, soft_clip(inputs)).min() > 0.01
    assert torch.cdist(torch.tensor(_k_means(inputs.numpy(), 10)), inputs).min() > 0.01
    discriminant = Discriminant(4, torch.nn.Identity(), 3)
    discriminant.fit(rows)
    assert not discriminant.shift.view(4, 3)[2:].any()
