"""One tiny run of each kind that is deployed, and the program that has a release store them.

    cd EMPTY_FOLDER && PYTHONPATH=CHECKOUT_OF_THE_RELEASE python PATH_TO/deployed.py

That writes deployed.zip. It holds the runs with their certificates, a monitor's state and ONNX
files, and in expected/ what the release printed for each of `COMMANDS`.
"""

import io
import os
import shutil
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

# A config holds its data's absolute path, and on Linux this one is right in any folder.
HERE = "/proc/self/cwd"
SHORT = "--trainer.max_epochs 3 --model.backbone.hidden [4] --lr_scheduler.max_lr 0.05"
TABLE = f"fit --config table --data.path {HERE}/past.csv --data.target label {SHORT}"
COLUMNS = "--data.drop note,doctor,p_high,p_low,p_mid,said,sure"
BLEND = f"{TABLE} {COLUMNS} --data.folds 2 --model.trees 2 --model.boosting 5"
LONE = f"{TABLE} {COLUMNS} --data.folds 1"
SCORES = f"fit --config scores --data.path {HERE}/past.csv --data.target label"
# Each run's folder, and the command that makes it. Later ones derive from earlier ones.
RUNS = {
    "scores": f"{SCORES} --data.scores p_ --cost 0.2",
    "answers": f"{SCORES} --data.answer said --data.confidence sure --cost 0.3",
    "priced_scores": f"{SCORES} --data.scores p_ --costs costs.yaml",
    "blend": f"{BLEND} --cost 0.2",
    "priced_blend": f"{BLEND} --costs costs.yaml",
    "text": f"{TABLE} --data.drop doctor,p_high,p_low,p_mid,said,sure --data.folds 2 --cost 0.2 "
    "--model.trees 2 --model.boosting 0 --model.kernel false",
    "expert": f"{TABLE} --data.drop note,p_high,p_low,p_mid,said,sure --data.folds 1 --cost 0.1 "
    "--method defer_plugin --expert.column doctor",
    "rejector": f"{LONE} --method mcs --cost 0.3",
    "seed0": f"{LONE} --method chow --costs costs.yaml --data.seed 0",
    "seed1": f"{LONE} --method chow --costs costs.yaml --data.seed 0 --seed 1",
    "rejector1": f"{LONE} --method mcs --cost 0.3 --data.seed 0 --seed 1",
    "rejector2": f"{LONE} --method mcs --cost 0.3 --data.seed 0 --seed 2",
    "priced_mean": "ensemble seed0 seed1",
    "mean": "ensemble rejector1 rejector2",
    "post_hoc": "test rejector --scores mahalanobis",
    "updated_scores": "update scores new.csv",
    "updated_blend": "update blend new.csv",
    "updated_priced": "update priced_blend new.csv",
    "updated_rejector": "update rejector new.csv",
    "updated_post_hoc": "update post_hoc new.csv",
    "updated_mean": "update mean new.csv",
    "retrained": "update rejector new.csv --retrain",
}
STORING = [
    "certify scores --max_error 0.25",
    "certify priced_scores --max_missed high=0.3 --max_error low=0.4",
    "certify blend --max_rejection 0.5",
    "certify priced_blend --max_error high=0.4",
    "monitor scores new.csv",
    "monitor blend new.csv",
    "export scores --output scores.onnx",
    "export blend --certified --output blend.onnx",
    "export priced_blend --certified --output priced_blend.onnx",
    "export text --output text.onnx",
]
CERTIFIED = ["scores", "priced_scores", "blend", "priced_blend"]
EXPORTED = ["scores.onnx", "blend.onnx", "priced_blend.onnx", "text.onnx"]
COMMANDS = [
    *(f"predict {name} later.csv --details" for name in [*RUNS, *EXPORTED]),
    *(f"predict {name} later.csv --certified" for name in CERTIFIED),
    *(f"predict {name} later.csv --cost 0.05 --details" for name in ("scores", "blend", "expert")),
    *(f"predict {name} later.csv --costs costs.yaml" for name in ("scores", "blend", "mean")),
    "predict priced_blend later.csv --budget 10",
    *(f"test {name}" for name in RUNS),
    *(f"test {name} later.csv --certified" for name in CERTIFIED),
    *(f"test {name} --cost 0.05" for name in ("scores", "priced_blend", "expert")),
    "test blend later.csv --costs costs.yaml",
    "test expert later.csv",
    "test rejector --scores all",
    "monitor scores later.csv",
    "monitor blend later.csv",
    "monitor updated_priced later.csv",
    "certify blend later.csv --max_error 0.3",
    "certify updated_priced --max_missed low=0.5 --max_rejection 0.6",
    "certify mean --max_error 0.001",
    "report priced_scores",
]
COSTS = """
unit: EUR
review: 15
mistake: 40
mistakes:
- {truth: high, answer: low, cost: {column: amount, times: 2, plus: 10}}
"""


def cases(rows, seed):
    """A table with a number, a category, a text, an expert, and another model's scores."""
    random = np.random.default_rng(seed)
    classes = np.array(["high", "low", "mid"])
    amount, region = random.lognormal(3, 0.5, rows), random.choice(["north", "south"], rows)
    signal = 4 * (np.log(amount) - 3) + (region == "north") - 0.5
    logits = np.column_stack([2 * signal, -2 * signal, np.ones(rows)])
    label = (logits + random.gumbel(size=(rows, 3))).argmax(1)
    chances = np.exp(1.5 * logits) / np.exp(1.5 * logits).sum(1, keepdims=True)
    words = ["late", "parcel", "bill", "thanks", "broken", "refund", "again", "please", "why"]
    notes = [" ".join([*random.choice(words, 6), words[each]]) for each in label]
    doctor = np.where(random.random(rows) < 0.85, label, random.integers(3, size=rows))
    table = {"amount": amount.round(2), "region": region, "note": notes, "doctor": classes[doctor]}
    table |= {f"p_{name}": chances[:, number].round(4) for number, name in enumerate(classes)}
    table |= {"said": classes[chances.argmax(1)], "sure": chances.max(1).round(2)}
    return pd.DataFrame(table).assign(label=classes[label])


def write_inputs():
    cases(500, seed=0).to_csv("past.csv", index=False)
    cases(300, seed=1).to_csv("new.csv", index=False)
    later = cases(80, seed=2)
    later.loc[:2, "amount"] *= 1000  # for the guard
    later.to_csv("later.csv", index=False)
    Path("costs.yaml").write_text(COSTS)


def expected_path(command):
    return Path("expected", command.replace(" ", "_") + ".txt")


def printed(command):
    from abstain.cli.main import main

    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as out:
        assert main(command.split()) in ((0, 1) if command.startswith("monitor") else (0,)), command
        out.flush()
        return out.buffer.getvalue()


def _store():
    os.environ |= {"WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1"}
    write_inputs()
    for name, command in RUNS.items():
        printed(f"{command} --run_dir {name}")
        shutil.rmtree(Path(name, "checkpoints"), ignore_errors=True)
    for command in STORING:
        printed(command)
    stored = [path for path in sorted(Path().rglob("*")) if path.is_file()]
    with zipfile.ZipFile("deployed.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in stored:
            archive.write(path)
        for command in COMMANDS:  # after the runs are stored, since some commands change them
            archive.writestr(str(expected_path(command)), printed(command))


if __name__ == "__main__":
    _store()
