"""Models from `transformers` as backbones, and data from `datasets`."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from PIL import Image

import abstain
from abstain.networks.hugging_face import as_backbone
from abstain.runtime.errors import InputError
from tests.conftest import assert_same_numbers, result_of
from tests.texts import messages
from tests.training.test_resume import Crash, crash_at

datasets = pytest.importorskip("datasets")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
SIZES["num_hidden_layers"] = 1
SHORT = {"trainer.max_epochs": 1, "trainer.precision": 32, "data.batch_size": 32}
TINY_TABLE = {"trainer.max_epochs": 2, "data.folds": 1}


def bert():
    config = transformers.BertConfig(vocab_size=12, **SIZES)
    return transformers.BertForSequenceClassification(config).eval()


def tokenized(rows, seed=0):
    """Texts of several lengths, of which one token gives the class away."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    texts = [[1 + label, *random.integers(4, 12, random.integers(1, 7))] for label in labels]
    dataset = datasets.Dataset.from_dict({"input_ids": texts, "label": labels, "idx": range(rows)})
    return dataset.cast_column("label", datasets.ClassLabel(names=["red", "green", "blue"]))


def splits():
    sizes = {"train": 128, "validation": 40, "test": 70}
    return datasets.DatasetDict({name: tokenized(rows, rows) for name, rows in sizes.items()})


def tickets(rows, seed=0):
    frame = messages(rows, seed)[["message", "urgent", "label"]]
    return datasets.Dataset.from_pandas(frame).class_encode_column("label")


def test_the_features_are_the_mean_state_of_each_text_without_its_padding():
    t5 = transformers.T5Config(vocab_size=12, d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2)
    whole = bert()
    translator = transformers.T5ForConditionalGeneration(t5).eval()
    ids = torch.tensor([[3, 4, 5, 6], [7, 8, 0, 0]])
    for model, encoder in ((whole, whole.bert), (translator, translator.encoder)):
        alone = [encoder(text[text > 0][None]).last_hidden_state.mean(1) for text in ids]
        named = {"input_ids": ids, "attention_mask": (ids > 0).long(), "idx": torch.arange(2)}
        for inputs in (ids, named, (ids, named["attention_mask"])):
            torch.testing.assert_close(as_backbone(model)(inputs), torch.cat(alone))


def test_a_model_and_a_dataset_dict_train_predict_and_certify():
    data = splits()
    longer = SHORT | {"trainer.max_epochs": 6, "optimizer.lr": 0.02}
    run = abstain.fit(method="chow", backbone=bert(), data=data, cost=0.2, overrides=longer)
    assert run.result["test"]["never_abstain"]["abstention_loss"] < 0.05
    assert isinstance(run.model.backbone.model, transformers.BertModel)
    for ours, theirs in (("val", "validation"), ("test", "test")):
        names = data[theirs].features["label"].int2str(list(data[theirs]["label"]))
        assert run.outputs[ours]["target"].tolist() == names

    said = run.model.predict(data["test"].remove_columns("label"))
    assert said["score"].tolist() == pytest.approx(run.outputs["test"]["score"].tolist(), abs=1e-3)
    assert abstain.certify(run, max_error=0.2)
    with pytest.raises(InputError, match="whose split 'test' holds"):
        abstain.certify(run, data["test"], max_error=0.2)
    with pytest.raises(InputError, match="not one tensor of a fixed shape"):
        abstain.export(run)
    with pytest.raises(InputError, match="Give one of them"):
        run.model.predict(data)


@pytest.mark.parametrize("method", ["two_stage", "sat"])
def test_a_script_that_builds_both_anew_resumes(method, monkeypatch):
    def fit(folder):
        torch.manual_seed(0)
        settings = SHORT | {"trainer.max_epochs": 2, "optimizer.backbone_lr": 1e-4}
        parts = {"method": method, "backbone": bert(), "data": splits()}
        return abstain.fit(**parts, cost=0.2, run_dir=folder, overrides=settings)

    with monkeypatch.context() as patched:
        crash_at(patched, "save_checkpoint", 1, after=True)
        with pytest.raises(Crash):
            fit("broken")
    assert_same_numbers(fit("whole"), fit("broken"))


def test_one_other_label_makes_another_run():
    data = tokenized(60)
    edited = data.map(lambda row: {"label": (row["label"] + (row["idx"] == 17)) % 3})
    runs = [abstain.fit(backbone=bert, data=x, cost=0.2, overrides=SHORT) for x in (data, edited)]
    assert runs[0].folder != runs[1].folder


def test_images_of_several_modes_reach_a_convolutional_model():
    def resnet():
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
        return transformers.ResNetModel(config)

    pixels = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype="uint8")
    images = [Image.fromarray(x).convert("L" if n % 3 else "RGB") for n, x in enumerate(pixels)]
    data = datasets.Dataset.from_dict({"image": images, "label": ["a", "b"] * 20})
    run = abstain.fit(backbone=resnet, data=data, cost=0.2, overrides=SHORT)
    tested = run.outputs["test"]
    said = run.model.predict(data).iloc[tested.index]
    assert said["score"].tolist() == pytest.approx(tested["score"].tolist(), abs=1e-4)


def test_a_processors_values_are_not_scaled_again():
    values = np.random.default_rng(0).normal(5, 1, (30, 4)).tolist()
    for column, is_scaled in (("pixel_values", False), ("embedding", True)):
        data = datasets.Dataset.from_dict({column: values, "label": [0, 1] * 15})
        run = abstain.fit(data=data, cost=0.2, overrides=SHORT)
        assert (run.model.schema.mean is not None) == is_scaled


def test_the_table_recipe_reads_it_as_it_reads_the_same_rows_in_files(cli):
    data = datasets.DatasetDict(train=tickets(200), test=tickets(100, seed=1))
    run = abstain.fit("table", data=data, cost=0.2, overrides=TINY_TABLE)
    for name, rows, seed in (("past.csv", 200, 0), ("new.csv", 100, 1)):
        messages(rows, seed)[["message", "urgent", "label"]].to_csv(name, index=False)
    files = {"data.path": "past.csv", "data.test_path": "new.csv", "data.target": "label"}
    assert_same_numbers(run, abstain.fit("table", cost=0.2, overrides=TINY_TABLE | files))

    assert abstain.fit("table", data=data, cost=0.2, overrides=TINY_TABLE).folder == run.folder
    pd.testing.assert_frame_equal(run.model.predict(data["test"]), run.model.predict("new.csv"))
    assert (
        abstain.test(run, data["test"]).result["test"]
        == abstain.test(run, "new.csv").result["test"]
    )
    cli(f"test {run.folder}").ok()  # which needs no live object


def test_a_test_split_without_labels_is_left_out():
    hidden = tokenized(20).map(lambda _: {"label": -1})
    data = datasets.DatasetDict(train=tokenized(50), validation=tokenized(9, 1), test=hidden)
    with pytest.warns(UserWarning, match="'test' has no labels"):
        run = abstain.fit(backbone=bert, data=data, cost=0.2, overrides=SHORT)
    assert [len(run.outputs[split]) for split in ("val", "test")] == [9, 10]


@pytest.mark.parametrize(
    ("config", "make", "message"),
    [
        ("plain", lambda: tickets(30), "Apply its tokenizer"),
        ("plain", lambda: tokenized(30).remove_columns("label"), "has the labels"),
        ("plain", lambda: tokenized(30).to_iterable_dataset(), "streamed"),
        ("plain", lambda: datasets.DatasetDict(all=tokenized(30)), "named 'train'"),
        ("plain", lambda: tokenized(30).map(lambda x: {"label": x["label"] - 1}), "has no label"),
        ("plain", lambda: tokenized(30).map(lambda _: {"input_ids": [99]}), "cannot take"),
        ("images", lambda: tokenized(30), "reads a folder"),
        ("table", lambda: tickets(30).with_transform(dict), "its transform"),
    ],
)
def test_bad_data_is_named(config, make, message):
    with pytest.raises(InputError, match=message):
        abstain.fit(config, backbone=bert, data=make(), cost=0.2)
    assert not Path("runs").exists()


SCRIPT = """
import abstain
from tests.api.test_hugging_face import SHORT, bert, splits

settings = SHORT | {"trainer.devices": 2, "trainer.accelerator": "cpu"}
abstain.fit(backbone=bert, data=splits(), cost=0.2, run_dir="run", overrides=settings)
"""


@pytest.mark.slow
def test_two_processes_train_a_model_with_unused_weights():
    Path("script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "script.py"], env=environment, check=True, timeout=600)
    assert result_of("run")["hardware"]["devices"] == 2
    assert result_of("run")["test"]["samples"] == 70


def test_the_lightning_module_takes_a_model_too():
    module = abstain.AbstentionModule(bert(), abstain.Chow(0.2), num_classes=3, num_features=16)
    ids = torch.randint(1, 12, (4, 5))
    batch = {"input_ids": ids, "attention_mask": ids.sign(), "labels": ids[:, 0] % 3}
    before = module.network.predictor.backbone.model.embeddings.word_embeddings.weight.clone()
    with warnings.catch_warnings(action="ignore"):
        Trainer(max_steps=1, barebones=True, accelerator="cpu").fit(module, iter([batch]))
    after = module.network.predictor.backbone.model.embeddings.word_embeddings.weight
    assert not torch.equal(before, after)
