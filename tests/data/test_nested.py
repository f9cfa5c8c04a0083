"""Dicts and lists in cells give the features of the same table written with plain columns."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch

import abstain
from abstain.data.tabular.table import Table
from abstain.deploy.inputs import InputReader
from abstain.runtime.errors import InputError
from abstain.tables import json_lines
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from tests.tables import fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(60, 3))
FLAT = pd.DataFrame(
    {
        "user.age": RANDOM.integers(18, 80, 60),
        "user.home.city": RANDOM.choice(["Zürich", "Lyon"], 60),
        **{f"vector.{number}": VECTORS[:, number] for number in range(3)},
        "tags": RANDOM.choice(["['a']", "['a', 'b']"], 60),
        "gold.label": np.where(VECTORS[:, 0] > 0, "yes", "no"),
    }
)
FLAT.iloc[5, 2:5] = np.nan
FLAT.iloc[7, :2] = np.nan
RECORDS = [
    {
        "user": None if row == 7 else {"age": int(age), "home": {"city": city}},
        "vector": None if row == 5 else vector,
        "tags": ["a", "b"] if "b" in tags else ["a"],
        "gold": {"label": label},
    }
    for row, age, city, *vector, tags, label in FLAT.itertuples()
]


def write_lines(records, path="t.jsonl"):
    """Write JSON Lines that leave out the missing fields."""
    present = ({k: v for k, v in record.items() if v is not None} for record in records)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in present))
    return path


def write_parquet(records):
    pd.DataFrame(records).to_parquet("t.parquet")
    return "t.parquet"


def load(path, **options):
    data = Table(0, path, "gold.label", **options)
    data.corpus  # noqa: B018
    return data


def names(data):
    return [column["name"] for column in data.corpus.schema.columns]


def features(schema, data):
    return np.concatenate([batch.inputs for batch in InputReader(schema, Hints()).batches(data)])


@pytest.fixture
def flat():
    FLAT.to_csv("flat.csv", index=False)
    return load("flat.csv")


@pytest.mark.parametrize("write", [write_lines, write_parquet])
def test_nested_cells_are_learnt_as_plain_columns(write, flat):
    nested = load(write(RECORDS))
    assert names(nested) == list(FLAT.columns[:-1])
    assert torch.equal(nested.features, flat.features)
    assert torch.equal(nested.corpus.targets, flat.corpus.targets)


def test_new_data_may_be_nested_in_any_format(flat, monkeypatch):
    schema = load(write_lines(RECORDS)).corpus.schema
    table = pyarrow.Table.from_pylist(RECORDS)
    for data in (
        write_lines(RECORDS),
        write_parquet(RECORDS),
        pd.DataFrame(RECORDS, index=[0] * 60),
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        polars.from_arrow(table),
        FLAT,
    ):
        np.testing.assert_array_equal(features(schema, data), flat.features)

    monkeypatch.setattr(json_lines, "_CHUNK_CHARACTERS", 1)  # so some chunks have no list or dict
    np.testing.assert_array_equal(features(schema, write_lines(RECORDS[4:9])), flat.features[4:9])


def test_dropping_a_column_drops_all_its_parts():
    assert names(load(write_parquet(RECORDS), drop="vector,tags,User.home")) == ["user.age"]
    FLAT.assign(vector=VECTORS.sum(1)).to_csv("flat.csv", index=False)
    assert names(load("flat.csv", drop="vector")) == list(FLAT.columns[:-1])


def test_lists_of_numbers_that_differ_in_length_are_left_out():
    records = [record | {"tokens": [1] * (1 + row % 3)} for row, record in enumerate(RECORDS)]
    notes = "\n".join(load(write_parquet(records)).corpus.notes)
    assert "left out: its lists differ in length" in notes


def test_a_list_of_another_length_is_refused():
    schema = load(write_lines(RECORDS)).corpus.schema
    longer = write_lines([record | {"vector": [1, 2, 3, 4]} for record in RECORDS], "new.jsonl")
    message = "new.jsonl, 'vector' is a list of length 4, and in training its length was 3"
    with pytest.raises(InputError, match=f"row 1 of {message}"):
        features(schema, longer)
    with pytest.raises(InputError, match=message):
        load("t.jsonl", test_path=longer)
    with pytest.raises(InputError, match=r"lacks 'vector\.0'"):
        features(schema, pd.DataFrame(RECORDS).assign(vector="[1, 2, 3]"))


def test_a_frame_of_lists_has_a_checksum_of_their_numbers():
    frames = (pd.DataFrame({"x": [[1, 2], [3, last]]}) for last in (4, 4, 5))
    first, same, other = (FrameTable(frame, "X", Hints()).checksum() for frame in frames)
    assert first == same != other


def test_commands_read_a_models_json_lines(cli):
    chances = 1 / (1 + np.exp(-3 * VECTORS[:, 0]))
    records = [
        {"meta": {"id": 2**60 + row, "note": "cut \ud83d"}, "p": {"yes": p, "no": 1 - p}} | record
        for row, (p, record) in enumerate(zip(chances, RECORDS, strict=True))
    ]
    write_lines(records)
    flags = "--data.path t.jsonl --data.target gold.label --data.scores p. --cost 0.2"
    cli(f"fit --config scores {flags} --run_dir run").ok()
    output = pd.read_csv(io.StringIO(cli("predict run t.jsonl --id meta.id").ok().out))
    assert list(output["meta.id"]) == [2**60 + row for row in range(60)]
    plain = abstain.load("run").predict(pd.DataFrame({"p.yes": chances, "p.no": 1 - chances}))
    assert list(output["score"]) == pytest.approx(list(plain["score"]), abs=1e-4)
    cli("test run t.jsonl").ok()


def test_a_run_learns_from_an_embedding(cli):
    vectors = np.random.default_rng(1).normal(size=(300, 3))
    table = pd.DataFrame({"vector": list(vectors), "label": np.where(vectors[:, 1] > 0, "a", "b")})
    table[:200].to_parquet("past.parquet")
    cli(fit_command("past.parquet")).ok()
    guesses = abstain.load("run").predict(table[200:])["best_guess"]
    assert (guesses == table["label"][200:]).mean() > 0.9


def test_the_estimator_learns_from_an_embedding():
    vectors = np.random.default_rng(1).normal(size=(200, 3))
    table = pd.DataFrame({"vector": list(vectors), "tags": [["a"], ["b", "c"]] * 100})
    labels = (vectors[:, 1] > 0).astype(int)
    quick = {"trainer.max_epochs": 2, "data.folds": 2, "model.trees": 5, "model.boosting": 0}
    classifier = abstain.AbstainingClassifier(cost=0.2, settings=quick).fit(table, labels)
    assert (classifier.predict_proba(table).argmax(1) == labels).mean() > 0.9
