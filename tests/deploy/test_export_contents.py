"""What `export` says of a file, against what the file holds."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from tests.data.test_uci import put
from tests.tables import fit_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning"),
]
SCORES = "fit --config scores --data.path past.csv --data.target label --cost 0.2 --run_dir run"
UCI = "fit --config vehicle --data.name 7 --data.target label --trainer.max_epochs 1 --run_dir run"


def patients():
    """Each patient has six rows. The first has the highest chance, and some have a rare doctor."""
    random = np.random.default_rng(0)
    patient = np.arange(300) // 6
    chance = np.where(patient == 0, 0.987654, random.uniform(0.1, 0.9, 300))
    doctor = random.choice(["lind", "rossi"], 300).astype(object)
    doctor[::30] = [f"rare{number}" for number in range(10)]
    label = np.where(random.random(300) < chance, "yes", "no")
    return pd.DataFrame({"patient": patient, "p_yes": chance, "doctor": doctor, "label": label})


@pytest.mark.parametrize(
    ("command", "has_exact_ends", "has_rare_values"),
    [
        (f"{SCORES} --data.scores p_ --data.group_column patient --data.test_size 0", False, False),
        (UCI, False, True),
        (fit_command(more="--data.group_column patient --data.test_size 0"), False, False),
        (fit_command(more="--data.drop patient --data.min_rows 1"), True, True),
    ],
    ids=["scores", "uci", "table", "table with rare values"],
)
def test_each_sentence_is_true_of_the_file(cli, command, has_exact_ends, has_rare_values):
    table = patients()
    table.to_csv("past.csv", index=False)
    put(table.drop(columns="patient")[6:])
    cli(command).ok()
    outcome = cli("export run").ok()
    said = " ".join(outcome.err.split())
    (metadata,) = onnx.load(Path(outcome.out.strip())).metadata_props
    held = json.loads(metadata.value)

    (column,) = (x for x in held["columns"] if x["name"] == "p_yes")
    edges = held["baseline"]["reference"]["columns"]["p_yes"]["edges"]
    ends = np.add([edges[0], edges[-1]], column["parts"][0]["offset"])
    is_exact = [np.isclose(table["p_yes"], end, rtol=0, atol=1e-6).any() for end in ends]
    assert is_exact == [has_exact_ends] * 2
    assert ("exact least and greatest" in said) == has_exact_ends
    assert ("values are rounded" in said) != has_exact_ends

    values = [value for x in held["columns"] for value in x.get("categories", ())]
    assert any(value.startswith("rare") for value in values) == has_rare_values
    assert ("from a single row" in said) == has_rare_values
    assert ("from at least 5 rows" in said) == (bool(values) and not has_rare_values)
    assert (f"{len(values)} category values" in said) == bool(values)
    scores = held["baseline"]["scores"]
    assert (f"exact scores of {len(scores)} held-out row" in said) == bool(scores)
    assert "earlier release" not in said
