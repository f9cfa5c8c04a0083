"""Nothing that would flatter a figure passes in silence."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from abstain.data.tabular.table import Table
from abstain.runs.run import Run
from abstain.runtime.errors import AbstainWarning
from abstain.tables.copies import find_copies
from tests.conftest import result_of
from tests.saved import saved_outputs
from tests.tables import CASES, customers, fit_command

REPEATED = pd.read_csv(CASES / "repeated.csv")


def shared_rows(table, splits):
    train, val, test = (set(map(tuple, table.iloc[rows.numpy()].values)) for rows in splits)
    return train & val | train & test | val & test


def test_noise_in_repeated_rows_gets_honest_figures_and_no_certificate(cli):
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    flags = "--model.backbone.hidden [128] --trainer.max_epochs 5"
    assert "stay on one side" in cli(fit_command("repeated.csv", flags)).ok().err
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] > 0.3
    refusal = cli("certify run --max_error 0.1").ok()
    assert "none" in refusal.out
    assert "unlikely to help" in refusal.out
    distinct = len(REPEATED.iloc[saved_outputs(Run(Path("run")), "test").index].drop_duplicates())
    assert f"The {distinct} samples" in refusal.out

    REPEATED[::-1].to_csv("again.csv", index=False)
    assert f"The {distinct} samples" in cli("certify run again.csv --max_error 0.1").ok().out
    assert "has seen" in cli("test run repeated.csv").ok().err
    assert "has seen" not in cli("test run repeated_fresh.csv").ok().err


@pytest.mark.parametrize("group", [None, "site"])
def test_equal_rows_stay_on_one_side_of_every_fold(group):
    REPEATED.assign(id=range(len(REPEATED)), site=np.arange(len(REPEATED)) // 2 % 900).to_csv("t")
    corpus = Table(0, "t", "label", group_column=group, drop=None if group else "site").corpus
    assert not any(shared_rows(REPEATED, fold) for fold in corpus.folds)


def test_a_stored_run_keeps_its_split_and_still_knows_its_rows(cli):
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    command = fit_command("repeated.csv", "--data.group_copies false")
    table = cli(command).ok().out
    record = json.loads(Path("run/run.json").read_text())
    as_in_0_1_0 = {"format": 1} | {key: record[key] for key in ("id", "data", "sources")}
    Path("run/run.json").write_text(json.dumps(as_in_0_1_0))
    Path("run/split.safetensors").unlink()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("    group_copies: false\n", ""))
    assert table.startswith(cli("test run").ok().out)
    assert "finished already" in cli(fit_command("repeated.csv")).ok().err
    REPEATED[::-1].to_csv("again.csv", index=False)
    assert "has seen" in cli("certify run again.csv --max_error 0.1").err


def test_repeats_that_few_values_explain_are_no_copies():
    random = np.random.default_rng(0)
    grid = pd.DataFrame(random.integers(0, 4, (2000, 4)))
    assert find_copies(grid, (grid.sum(axis=1) > 6).to_numpy()) is None
    city = random.integers(0, 100, 2000)
    assert find_copies(pd.DataFrame({"a": city, "b": -city}), random.random(2000) < 0.5) is None
    sparse = pd.DataFrame(random.random((2000, 3)) * (random.random((2000, 1)) < 0.5))
    assert find_copies(sparse, sparse[0].to_numpy() > 0.5) is None


def test_an_oversampled_class_is_found_and_its_ids_are_still_ids():
    table = customers()
    pd.concat([table, *[table[table["label"] == "007"]] * 3]).to_csv("t", index=False)
    data = Table(0, "t", "label", drop="joined")
    assert int(data.corpus.repeat.sum()) == 3 * (table["label"] == "007").sum()
    assert "id" not in [column["name"] for column in data.corpus.schema.columns]


@pytest.mark.parametrize(("numbers", "drop"), [(False, None), (True, None), (False, "patient")])
def test_patients_are_to_be_grouped_and_not_dropped(numbers, drop, recwarn):
    table = pd.read_csv(CASES / "patients.csv")
    table.assign(patient=table["patient"].str[int(numbers) :]).to_csv("t", index=False)
    Table(0, "t", "label", drop=drop).load()
    (warning,) = (str(each.message) for each in recwarn.list)
    assert warning.endswith("--data.group_column patient")
    recwarn.clear()
    Table(0, "t", "label", group_column="patient").load()
    assert not recwarn.list


@pytest.mark.parametrize(("step", "is_id"), [(1, True), (0.125, False)])
def test_a_measurement_with_fractions_is_not_taken_for_a_group_id(step, is_id, recwarn):
    random = np.random.default_rng(0)
    level = random.integers(100, size=600)
    label = random.integers(2, size=100)[level]
    table = pd.DataFrame({"level": step * level, "noise": random.random(600), "label": label})
    table.to_csv("t", index=False)
    Table(0, "t", "label").load()
    assert any("--data.group_column" in str(each.message) for each in recwarn.list) == is_id


def test_a_test_file_neither_adds_classes_nor_loses_them_to_a_stop(cli):
    customers().to_csv("past.csv", index=False)
    new = customers(100, seed=1)
    new.assign(label=(new["label"] + ".").mask(new.index < 10, "Aardvark")).to_csv("new.csv")
    outcome = cli(fit_command(more="--data.test_path new.csv")).ok()
    assert "'NA.'" in outcome.err
    assert "only the test rows have 'Aardvark'" in outcome.err
    run = Run(Path("run"))
    assert run.model_record().data.classes == ["007", "=risky", "NA"]
    outputs, classes = saved_outputs(run, "test"), run.result()["classes"]
    assert [classes[n] for n in outputs.target] == ["Aardvark"] * 10 + list(new["label"][10:])
    assert torch.all(outputs.wrong[:10])
    assert "Aardvark" in cli("report run").ok().out
    cli("certify run --max_rejection 0.5").ok()


@pytest.mark.parametrize(
    ("labels", "alike"),
    [
        (["<=50K", "<=50K.", ">50K"], True),
        (["non-smoker", "Non smoker", "smoker"], True),
        (["<=50K", ">50K", "A", "A-", "A+", "-1", "1", "1.5", "15"], False),
    ],
)
def test_labels_that_differ_in_punctuation_alone_get_a_warning(labels, alike, recwarn):
    pd.DataFrame({"x": np.random.default_rng(0).random(180), "y": np.resize(labels, 180)}).to_csv(
        "t"
    )
    assert Table(0, "t", "y").corpus.schema.classes == sorted(labels)
    ours = [each for each in recwarn.list if each.category is AbstainWarning]
    assert any("count as different classes" in str(each.message) for each in ours) == alike


def test_a_test_file_of_training_rows_earns_no_certificate(cli):
    customers().to_csv("past.csv", index=False)
    customers()[::2].to_csv("half.csv", index=False)
    assert "Copies found: 200" in cli(fit_command(more="--data.test_path half.csv")).ok().err
    cli("certify run --max_error 0.3").refused("copies of training rows")


def test_a_rare_class_does_not_make_every_column_a_group(recwarn):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 400, (300, 30))).assign(y=np.arange(300) < 8)
    table.to_csv("t", index=False)
    Table(0, "t", "y").load()
    assert not recwarn.list
