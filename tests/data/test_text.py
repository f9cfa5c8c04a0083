import html
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer

import abstain
from abstain.data.tabular.table import Table
from abstain.networks.sentences import SentenceEncoder
from abstain.runs.run import Run
from abstain.tables.kinds import kind_of
from abstain.tables.text import WORD_MARK, ngrams
from tests.conftest import in_process_of_its_own, result_of
from tests.saved import saved_outputs
from tests.tables import fit_command
from tests.texts import messages, save_encoder
from tests.trained import fit_in

MARKUP = "<script>alert(1)</script> my card"


@pytest.fixture(scope="module")
def fitted_once(tmp_path_factory):
    return fit_in(tmp_path_factory.mktemp("text"), messages(), messages(400, seed=1))


@pytest.fixture
def fitted(fitted_once, tmp_path):
    shutil.copytree(fitted_once, tmp_path, dirs_exist_ok=True)


def assert_predicts_its_saved_outputs(model, run="run"):
    saved = saved_outputs(Run(Path(run)), "test")
    found = model.predict(pd.read_csv("past.csv").iloc[saved.index])
    assert found["score"].to_numpy() == pytest.approx(saved.acceptance.numpy(), abs=0.01)


def test_the_ngrams_are_scikit_learns():
    text = "Where is my NEW card, please"
    words = CountVectorizer(ngram_range=(1, 2)).build_analyzer()(text)
    runs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4)).build_analyzer()(text)
    assert sorted(ngrams(text)) == sorted({*(WORD_MARK + each for each in words), *runs})


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("text", "where is my {} card"),
        ("text", "我的{}信用卡在哪里"),
        ("text", "บัตรของฉันอยู่{}ที่ไหน"),
        ("category", "Anna {}"),
        ("category", "{}@example.org"),
        ("category", "AB 12 {}9 77"),
    ],
)
def test_sentences_in_any_script_are_text(kind, cell):
    values = pd.Series([cell.format(a + b) for a in "abcde" for b in "fghij"])
    assert kind_of(values) == kind
    assert (
        kind_of(values, legacy_reading=True) == kind_of(pd.concat([values[:5]] * 9)) == "category"
    )


def test_it_learns_from_text_and_columns_together_and_says_which_is_which(fitted):
    result = result_of("run")
    assert result["test"]["abstention_loss"] < 0.03  # either alone cannot get below 0.05
    told = dict(line.split(maxsplit=1) for line in result["notes"] if line.startswith("  "))
    assert told["message"].startswith("text, ")
    for name, what in (("sender", "e-mail addresses"), ("digest", "hashes"), ("ticket", "an id")):
        assert told[name].startswith(f"left out: {what}")
    assert_predicts_its_saved_outputs(abstain.load("run"))


def test_the_other_commands_take_it(fitted, cli):
    assert f"{result_of('run')['test']['abstention_loss']:.2%}" in cli("test run").ok().out
    cli("certify run new.csv --max_error 0.05").ok()
    assert "has seen 480" in cli("certify run past.csv --max_error 0.05").ok().err
    cli("monitor run new.csv").ok()
    cli("update run new.csv --run_dir rule").ok()
    cli("update run new.csv --retrain --run_dir again").ok()
    assert Run(Path("again")).model_record().data.text_columns == ["message"]
    Path("costs.yaml").write_text(
        "{review: 1, mistakes: [{truth: stolen, answer: card, cost: 50}], mistake: 9}"
    )
    assert "stolen" in cli("predict run new.csv --costs costs.yaml").ok().out


def test_another_language_goes_to_review_and_raises_an_alarm(fitted, cli):
    foreign = messages(100, 2).drop(columns="label")
    foreign["message"] = [f"Πού είναι η κάρτα μου {number}" for number in range(100)]
    found = abstain.load("run").predict(foreign, details=True)
    assert found["abstain"].all()
    assert found["reason"].str.contains("of the wording of message is new").all()
    foreign.to_csv("foreign.csv", index=False)
    outcome = cli("monitor run foreign.csv")
    assert outcome.status == 1
    assert "n-grams unknown" in outcome.out


def test_a_text_may_be_empty_but_its_column_must_be_there(fitted, cli):
    table = messages(5, 1)
    table.assign(message="").to_csv("empty.csv", index=False)
    table.drop(columns="message").to_csv("absent.csv", index=False)
    assert len(cli("predict run empty.csv").ok().out.splitlines()) == 6
    cli("predict run absent.csv").refused("lacks 'message'")


@pytest.mark.slow
def test_its_file_decides_alike_without_torch(fitted, cli):
    cli("export run --output text.onnx").ok()
    assert_predicts_its_saved_outputs(abstain.load("text.onnx"))
    code = "import abstain, sys; abstain.load('text.onnx').predict('new.csv'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn", "scipy"} & set(modules)


def test_odd_cells_work_and_the_report_shows_them_as_text(cli):
    table = messages()[["message", "label"]].replace("stolen", "card")
    table.loc[:3, "message"] = ["", "🙂🙂", "card\r\n" * 200_000, "بطاقة\u200f card\u0301"]
    table.to_csv("past.csv", index=False)
    messages(9, 1).assign(message=MARKUP, label="loan").to_csv("test.csv", index=False)
    said = cli(fit_command(more="--model.linear true --data.test_path test.csv")).ok().err
    assert "test.csv, 'message' is cut short" in said
    assert "model.trees 5 has no effect where all columns are text" in said
    outcome = cli("predict run past.csv").ok()
    assert len(outcome.out.splitlines()) == 1 + len(table)
    assert "in 1 row of past.csv, 'message' is cut short" in outcome.err
    cli("report run --output page --samples").ok()
    (page,) = (each.read_text(encoding="utf-8") for each in Path("page").glob("*.html"))
    assert html.escape(MARKUP) in page
    assert MARKUP not in page


@pytest.mark.parametrize("more", ["--data.folds 1", "--method mcs --model.linear true"])
def test_two_text_columns_under_other_settings(cli, more):
    table = messages().assign(subject=messages(seed=3)["message"], other="")
    table.loc[::7, "subject"] = None
    table.to_csv("past.csv", index=False)
    cli(fit_command(more=more)).ok()
    assert_predicts_its_saved_outputs(abstain.load("run"))


def test_a_column_with_nothing_in_common_does_no_harm(cli):
    table = messages(200).assign(message=[chr(0x4E00 + number) for number in range(200)])
    table.to_csv("past.csv", index=False)
    cli(fit_command(more="--model.linear true"), "--data.types={message: text}").ok()
    assert_predicts_its_saved_outputs(abstain.load("run"))


def test_copies_of_a_message_stay_on_one_side():
    pd.concat([messages(200)[["message", "label"]]] * 2).to_csv("past.csv", index=False)
    splits = Table(0, "past.csv", "label").corpus.splits
    assert not torch.isin(splits.test % 200, splits.train % 200).any()


def test_the_estimator_takes_text():
    past, new = (messages(seed=n).replace("stolen", "card") for n in (0, 1))
    model = abstain.AbstainingClassifier(settings={"trainer.max_epochs": 1, "data.folds": 2})
    assert model.fit(past[["message"]], past["label"]).score(new[["message"]], new["label"]) > 0.98
    assert model.out_of_fold_["never_abstain"]["abstention_loss"] == 0
    mixed = pd.DataFrame(
        {
            "message": [
                f"please help my {a} {b} is not" for a in ("card", "pin") for b in ("loan", "login")
            ]
        }
    )
    assert model.predict_proba(mixed).max(1).min() < 0.9


def test_an_encoder_is_run_once_and_kept_with_the_model(cli, monkeypatch):
    save_encoder()
    table = messages()
    table.loc[0, "message"] = "card " * 200
    table.to_csv("past.csv", index=False)
    command = fit_command(more="--data.encoder tiny --model.linear true").replace(
        "g table", "g text"
    )
    assert "and the encoder 128 tokens" in cli(command).ok().err
    with monkeypatch.context() as patched:
        patched.setattr(SentenceEncoder, "forward", None)
        cli(command.replace("--run_dir run", "--run_dir other --seed 1")).ok()

    from transformers import AutoModel, AutoTokenizer

    texts, theirs = table["message"][1:4].tolist(), AutoModel.from_pretrained("tiny")
    tokens = (AutoTokenizer.from_pretrained("tiny")(each, return_tensors="pt") for each in texts)
    means = torch.cat([theirs(**each).last_hidden_state.mean(1) for each in tokens]).detach()
    ours = Table(0, "past.csv", "label", encoder="tiny")
    assert ours.corpus.schema.encoder == "tiny"
    torch.testing.assert_close(ours.features[1:4, -16:], torch.nn.functional.normalize(means))
    shutil.rmtree("tiny")
    assert_predicts_its_saved_outputs(abstain.load("run"))


def test_what_an_encoder_lacks_is_named(cli, monkeypatch):
    messages().to_csv("past.csv", index=False)
    command = fit_command().replace("g table", "g text")
    cli(f"{command} --data.drop message").refused("no column holds free text")
    Path("other").mkdir()
    Path("other/config.json").write_text('{"model_type": "gpt2"}')
    cli(f"{command} --data.encoder other").refused("'gpt2'")
    monkeypatch.setitem(sys.modules, "transformers", None)
    cli(command).refused("transformers", "[text]")


@pytest.mark.slow
def test_with_no_network_and_no_cached_encoder_one_message_says_what_to_do(monkeypatch, tmp_path):
    messages().to_csv("past.csv", index=False)
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    outcome = in_process_of_its_own(fit_command().replace("g table", "g text"))
    outcome.refused("could not load the encoder", "--config table")
    assert len(outcome.err.splitlines()) == 1


@pytest.mark.slow
def test_the_pinned_encoder_knows_words_that_training_lacks_also_in_onnx(cli):
    things = {
        "animal": "dog cat horse rabbit sheep goat tiger lion monkey donkey wolf fox",
        "drink": "tea coffee beer wine juice milk cola water whisky lemonade vodka cider",
    }
    frames = (
        "tell me about the {}",
        "i have seen a {}",
        "what is this {} called",
        "that is my {} there",
    )
    rows = [
        (frame.format(word), label, number)
        for label, words in things.items()
        for number, word in enumerate(words.split())
        for frame in frames
    ]
    table = pd.DataFrame(rows, columns=["message", "label", "word"])
    table[table["word"] < 9].to_csv("past.csv", index=False)
    more = "--model.linear true --data.group_column word --model.guard false"
    cli(fit_command(more=more).replace("g table", "g text")).ok()
    new = table[table["word"] >= 9]
    assert np.mean(abstain.load("run").predict(new)["best_guess"] == new["label"]) > 0.9
    cli("export run --output text.onnx").ok()
    assert_predicts_its_saved_outputs(abstain.load("text.onnx"))
