"""The logs of OpenAI's batches and of lm-evaluation-harness, and real models through Python."""

import json
from itertools import product
from math import log
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

import abstain
from abstain.runtime.errors import AbstainWarning
from tests.answers.made_up import fit_chain

FIT = "fit --config answers --data.path log.jsonl --cost 0.2 --run_dir run"


def write(records):
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def token(text, chance, **rivals):
    top = [{"token": x, "logprob": log(p)} for x, p in ({text: chance} | rivals).items()]
    return {"token": text, "logprob": log(chance), "top_logprobs": top}


def result(number, text, tokens):
    choice = {"message": {"content": text}, "logprobs": tokens and {"content": tokens}}
    response = {"status_code": 200, "body": {"choices": [choice], "usage": {}}}
    return {"id": "batch_req", "custom_id": f"q{number}", "response": response, "error": None}


def test_the_signals_of_a_batch_result():
    tokens = [token('"', 0.5, x=0.5), token("Yes", 0.6, **{" yes": 0.1, "No": 0.2})]
    outside = [token("A", 0.5) | {"logprob": -9999}]
    failed = {"custom_id": "q2", "response": None, "error": {"code": "timeout"}}
    write([result(0, '"Yes', tokens), result(1, "A", outside), failed])
    table = abstain.read_log("log.jsonl", "m")
    signals = ["m_logprob", "m_mean_logprob", "m_min_logprob", "m_margin", "m_entropy"]
    expected = [log(0.3), log(0.3) / 2, log(0.5), 0.5, entropy([0.7, 0.2, 0.1])]
    assert table.loc["q0", signals].tolist() == pytest.approx(expected)
    assert table.loc["q1", "m_logprob"] == -100
    assert table["m_failure"].notna().tolist() == [False, False, True]


def test_a_batch_is_fitted_and_queued_as_it_is(cli):
    random = np.random.default_rng(0)
    chances = random.uniform(0.5, 1, 300)
    records = [result(n, "Yes", [token("Yes", p, No=1 - p)]) for n, p in enumerate(chances)]
    write([*records[:-1], {"custom_id": "q299", "response": None, "error": {"code": "timeout"}}])
    truth = np.where(random.random(300) < chances, "yes", "no")
    labels = pd.DataFrame({"custom_id": [f"q{n}" for n in range(300)], "truth": truth})
    labels[::-1].to_csv("truth.csv", index=False)
    cli(f"{FIT} --data.labels truth.csv --data.target truth").ok()
    decisions = abstain.load("run").predict("log.jsonl", queue="queue.csv")
    assert decisions["prediction"][:-1][chances[:-1] > 0.95].tolist().count("Yes") > 20
    assert decisions["abstain"][chances < 0.6].all()
    assert decisions["abstain"].iloc[-1]
    assert {"custom_id", "answer", "margin"} <= set(pd.read_csv("queue.csv"))


def test_a_log_without_log_probabilities_is_refused(cli):
    write([result(number, "Yes", None) for number in range(3)])
    cli(f"{FIT} --data.correct right").refused("log.jsonl has no log-probabilities", "line 1")
    write([{"doc_id": 0, "filtered_resps": ["18"], "exact_match": 1.0}])
    cli(f"{FIT} --data.correct exact_match").refused("no log-probabilities")


def test_a_harness_log(cli):
    random = np.random.default_rng(0)
    options = [random.normal(-9, 2, 3 + number % 2) for number in range(200)]
    write(
        {
            "doc_id": number,
            "doc": {"question": "Why?"},
            "filter": name,
            "filtered_resps": [[str(value), "False"] for value in values],
            "acc": float(random.random() < softmax(values).max()),
        }
        for name in ("none", "strict")
        for number, values in enumerate(options)
    )
    with pytest.warns(AbstainWarning, match="only 'none' is read"):
        table = abstain.read_log("log.jsonl")
    assert table["answer"].tolist() == [str(values.argmax()) for values in options]
    assert table["entropy"].tolist() == pytest.approx([entropy(softmax(x)) for x in options])
    assert "200 labelled rows" in cli(f"{FIT} --data.correct acc").ok().err


@pytest.mark.slow
def test_two_real_models_through_python(tmp_path):
    transformers = pytest.importorskip("transformers")

    def judge(name, path, prompt):
        tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        network = transformers.AutoModelForSeq2SeqLM.from_pretrained(path)

        def ask_all(texts):
            inputs = tokenizer([prompt.format(x) for x in texts], padding=True, return_tensors="pt")
            start = torch.zeros(len(texts), 1, dtype=torch.long)
            with torch.no_grad():
                logprobs = network(**inputs, decoder_input_ids=start).logits[:, 0].log_softmax(1)
            best = logprobs.max(1)
            answers = tokenizer.batch_decode(best.indices[:, None])
            return pd.DataFrame(
                {f"{name}_answer": answers, f"{name}_logprob": best.values.tolist()}
            )

        return ask_all

    judges = {
        "t5": judge("t5", "google-t5/t5-small", "sst2 sentence: {}"),
        "flan": judge("flan", "google/flan-t5-small", "{} Is this review positive or negative?"),
    }
    words = {"good": 1, "superb": 1, "fun": 1, "moving": 1, "bad": -1, "dull": -1, "awful": -1}
    forms = {"It is {}.": 1, "It is not {}.": -1, "Far from {}.": -1, "I found it {}.": 1}
    forms |= {"It is never {}.": -1, "Anything but {}.": -1, "Truly {}.": 1, "Hardly {}.": -1}
    cases = pd.DataFrame(
        (form.format(word), "positive" if words[word] == forms[form] else "negative")
        for word, form in product(words, forms)
    ).set_axis(["text", "truth"], axis=1)
    table = pd.concat([cases, *(ask(cases["text"]) for ask in judges.values())], axis=1)
    models = {
        name: {"answer": f"{name}_answer", "signals": [f"{name}_logprob"], "price": 0.001}
        for name in judges
    }
    model = abstain.load(fit_chain(tmp_path, table, models, test_size=0.2))
    calls = []

    def function_of(name):
        def ask(case):
            calls.append(name)
            return judges[name]([case["text"]]).iloc[0].to_dict()

        return ask

    decisions = model.predict(cases[["text"]][::5], ask={x: function_of(x) for x in judges})
    expected = model.predict(table[::5])
    assert decisions[["prediction", "asked"]].equals(expected[["prediction", "asked"]])
    assert sorted(calls) == sorted(expected["asked"].str.split(",").explode())
    assert decisions.filter(like="_failure").isna().all(axis=None)
    assert decisions["best_guess"].notna().all()
