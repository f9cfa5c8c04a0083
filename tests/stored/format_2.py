"""The program with which release 0.3.0 stored format-2.zip.

    cd EMPTY_FOLDER && PYTHONPATH=CHECKOUT_OF_THE_RELEASE python -m tests.stored.format_2

The archive holds what test_stored.py expects of every format, the runs of deployed.py, and the
kinds that were new in that release. In expected/ is what the release printed for `COMMANDS`.
"""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from abstain.config.slots import METHOD
from tests.stored import deployed, kinds
from tests.stored.deployed import BLEND, COLUMNS, HERE, LONE, expected_path, printed

LOG = f"fit --config answers --data.path {HERE}/past_log.csv --cost 0.2"
RUNS = deployed.RUNS | {
    "table": f"{BLEND} --cost 0.15",
    "scorecard": f"fit --config scorecard --data.path {HERE}/past.csv --data.target label "
    f"{COLUMNS} --cost 0.2 --trainer.max_epochs 3",
    "confidnet": f"{LONE} --cost 0.2 --method confidnet --method.hidden [4]",
    "one_model": f"{LOG} --data.correct small_right --data.signals small_sure",
    "chain": f"{LOG} --data.models {HERE}/models.yaml --data.group_column question",
}
STORING = [
    *deployed.STORING,
    "certify table --max_rejection 0.5",
    "certify answers --by region --max_error 0.45",
    "certify chain --max_error 0.3",
    "export scorecard --output scorecard.onnx",
    "monitor blend.onnx new.csv",
    "monitor chain new_log.csv --id case",
    "predict table unlabelled.csv --certified --audit 0.5 --seed 1 --queue queue.csv",
]
COMMANDS = [
    *(f"predict {name} later.csv --details" for name in [*deployed.RUNS, *deployed.EXPORTED]),
    *(f"predict {name} later.csv --certified" for name in [*deployed.CERTIFIED, "answers"]),
    *(f"predict {name} later.csv" for name in ("confidnet", "scorecard", "scorecard.onnx")),
    "predict one_model later_log.csv",
    "predict chain later_log.csv --certified",
    *(f"test {name}" for name in ("scores", "priced_blend", "scorecard", "one_model", "chain")),
    "test answers later.csv --certified",
    "test table queue.csv --certified",
    *(f"monitor {name} later.csv" for name in ("scores", "blend", "blend.onnx")),
    "monitor chain later_log.csv --id case",
    "report scorecard",
]
SEARCH = (
    f"{kinds.VEHICLE} {kinds.SHORT} method=mcs seed=0,1 --search 3 --workers 1 "
    "--method.phi logistic --method.psi logistic --builtin_ranges false "
    "optimizer.lr=log:0.003..0.03 --trainer.max_epochs 8 --data.batch_size 8 --cost 0.4"
)
CUT_SHORT = "two_stages"
MODELS = """
small: {correct: small_right, signals: [small_sure], price: 0.001}
large: {correct: large_right, signals: [large_sure], price: 0.03}
"""


def answer_log(rows, seed):
    """Return the graded answers of two language models, with two rows for each question."""
    random = np.random.default_rng(seed)
    cases = 1000 * seed + np.arange(rows)
    log = {"case": cases, "question": cases // 2}
    for name, skill in (("small", 0.5), ("large", 2.5)):
        odds = random.normal(skill, 2, rows)
        log[f"{name}_sure"] = odds.round(2)
        log[f"{name}_right"] = np.where(random.logistic(size=rows) < odds, "yes", "no")
    return pd.DataFrame(log)


def _write_inputs():
    deployed.write_inputs()
    deployed.cases(200, seed=3).drop(columns="label").to_csv("unlabelled.csv", index=False)
    for seed, (name, rows) in enumerate({"past": 600, "new": 300, "later": 80}.items()):
        answer_log(rows, seed).to_csv(f"{name}_log.csv", index=False)
    Path("models.yaml").write_text(MODELS)


def _label_the_queue():
    queue = pd.read_csv("queue.csv", dtype=str)
    labels = deployed.cases(200, seed=3).set_index("note")["label"]
    queue.assign(label=queue["note"].map(labels)).to_csv("queue.csv", index=False)


def _store_sweeps():
    # `RUNS` has these two: the one needs an expert, and the other's default head is large.
    methods = [name for name in METHOD.builtin if not name.startswith(("defer_", "confidnet"))]
    printed(
        f"sweep --config vehicle --sweep_dir sweep method={','.join(methods)} --workers 1"
        " --model.backbone.hidden [4] --trainer.max_epochs 3 --data.test_size 0.05"
        " --data.val_size 0.05 --wandb.enabled false"
    )
    printed(f"sweep {SEARCH} --sweep_dir search")
    kinds.cut_sweep_short(SEARCH, "unfinished/search")


def _store():
    os.environ |= {"WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1"}
    _write_inputs()
    for name, command in RUNS.items():
        printed(f"{command} --run_dir {name}")
    for command in STORING:
        printed(command)
    _label_the_queue()
    Path("decisions.csv").write_bytes(printed("predict table new.csv"))
    Path("certified.csv").write_bytes(printed("predict table new.csv --certified"))
    _store_sweeps()
    kinds.cut_short(CUT_SHORT)
    for result in list(Path().rglob("result.json")):
        shutil.rmtree(result.parent / "checkpoints", ignore_errors=True)

    stored = [path for path in sorted(Path().rglob("*")) if path.is_file()]
    with zipfile.ZipFile("format-2.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in stored:
            if "logs" not in path.parts:
                archive.write(path)
        for command in COMMANDS:  # after the runs are stored, since some commands change them
            archive.writestr(str(expected_path(command)), printed(command))


if __name__ == "__main__":
    _store()
