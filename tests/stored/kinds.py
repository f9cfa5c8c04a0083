"""One tiny run of each kind, and the program that has a release store them.

    cd EMPTY_FOLDER && PYTHONPATH=CHECKOUT_OF_THE_RELEASE python PATH_TO/kinds.py

That writes kinds.zip, with each run both finished and cut short, and golden.json, with the
figures of the finished ones. All train in float64, so that other processors reach the same.
"""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

# A config holds its data's absolute path, and on Linux this one is right in any folder.
HERE = "/proc/self/cwd"
SHORT = "--trainer.max_epochs 3 --trainer.precision 64-true --trainer.accelerator cpu"
VEHICLE = "--config vehicle --model.backbone.hidden [8] --data.test_size 0.1 --data.val_size 0.1"
TABLE = (
    f"--config table --data.path {HERE}/past.csv --data.target label --cost 0.2 --data.folds 2 "
    "--model.trees 2 --model.backbone.hidden [4]"
)
PICTURES = "--data own.pictures --data.batch_size 16 --model.backbone.width 2"
RUNS = {
    "lone": f"{VEHICLE} --method acs",
    "two_stages": f"{VEHICLE} --method two_stage",
    "warm_up": f"{VEHICLE} --method gamblers --method.warm_up 0.5 --cost 0.4",
    "faded_mend": f"{VEHICLE} --mend.enabled true --mend.fade true --cost 0.4",
    "plateau": f"{VEHICLE} --method margin --lr_scheduler ReduceLROnPlateau "
    "--lr_scheduler.patience 0 --lr_scheduler.threshold 0.9",
    "clipped": f"{VEHICLE} --method auto --trainer.gradient_clip_val 0.1 "
    "--trainer.accumulate_grad_batches 2",
    "pu": f"{VEHICLE} --method margin --pu.positive bus --pu.prior 0.26 --pu.labelled 100",
    "ensemble": TABLE,
    "pu_ensemble": f"{TABLE} --pu.positive high --pu.prior 0.5",
    "resnet": f"--config cifar_quick {PICTURES} --cost 0.4",
    "convnet": f"--config cifar_best {PICTURES}",
    "long_paths": "--config vehicle --method abstain.losses.baselines.Chow --data own.Blobs "
    "--model.backbone abstain.models.backbones.MLP --model.backbone.hidden [4]",
    "images": f"--config images --data.path {HERE}/pics --cost 0.2 --data.folds 2 --data.size 32 "
    "--data.encoder test_efficientnet.r160_in1k --model.backbone.hidden [2]",
}
SWEEPS = {
    "stack": f"{VEHICLE} method=mcs cost=0.2,0.4 seed=0,1 --workers 1 {SHORT} "
    "--method.phi logistic --method.psi logistic --trainer.max_epochs 8 --data.batch_size 8",
    "tables": f"{TABLE} seed=0,1 --workers 1 {SHORT}",
    "convnets": f"--config cifar_best {PICTURES} seed=0,1 --workers 1 {SHORT}",
}
OWN_CODE = '''
import numpy as np
import torch

from abstain.data.module import Corpus, DataModule
from abstain.data.schema import Schema
from abstain.data.splits import split_rows


def pictures():
    """Three brightnesses in noise."""
    target = np.arange(120) % 3
    pixels = np.random.default_rng(0).integers(0, 100, (120, 3, 8, 8))
    pixels += 30 * target[:, None, None, None]
    return torch.utils.data.TensorDataset(torch.tensor(pixels).byte(), torch.tensor(target))


class Blobs(DataModule):
    small = True

    def __init__(self, seed: int):
        super().__init__(seed, batch_size=16)

    def load(self):
        target = torch.arange(120) % 2
        self.features = torch.tensor(np.random.default_rng(0).normal(size=(120, 3))).float()
        self.features += 2 * target[:, None]
        schema = Schema(["a", "b"], [3], "float32", [0.0] * 3, [1.0] * 3)
        return Corpus("blobs", target, split_rows(120, self.seed, 0.2, 0.2), schema, "blobs")

    def read(self, batches, training):
        return (self.features[rows] for rows in batches)
'''


def write_inputs():
    random = np.random.default_rng(0)
    amount, region = random.normal(size=200).round(2), random.choice(["north", "south"], 200)
    high = amount + (region == "north") + 0.5 * random.normal(size=200) > 0.8
    table = {"amount": amount, "region": region, "label": np.where(high, "high", "low")}
    pd.DataFrame(table).to_csv("past.csv", index=False)
    for number in range(30):
        Path("pics", name := ["dark", "light"][number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 120, (4, 4)) + 100 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(f"pics/{name}/{number}.png")
    Path("own.py").write_text(OWN_CODE)


def no_download():
    """The encoder gets random weights, the same each time."""
    import timm
    import torch

    def create(name, pretrained, create=timm.create_model, **options):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return create(name, False, **options)

    return patch.object(timm, "create_model", create)


def figures(run):
    """The loss curve and the final metrics."""
    with Path(run, "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    result = json.loads(Path(run, "result.json").read_text())
    curves = {key: [float(row[key]) if row[key] else None for row in rows] for key in rows[0]}
    final = {
        f"{split} {key}": result[split][key]
        for split in ("val", "test")
        for key in ("abstention_loss", "rejection_ratio", "aurc", "augrc")
    }
    final["threshold"] = result["test"]["best_threshold"]["abstention_loss"]
    return {"curves": curves, "final": final, "kept": result["selected_epochs"]}


def _fit(name, folder=None):
    from abstain.cli.main import main

    where = ["--run_dir", folder] if folder else []
    with no_download(), redirect_stdout(sys.stderr):
        return main(["fit", *f"{RUNS[name]} {SHORT}".split(), *where])


def cut_short(name):
    """After the first checkpoint of its last stage."""
    from lightning import Trainer

    save, last = (
        Trainer.save_checkpoint,
        "stage2" if name in ("two_stages", "warm_up") else "stage1",
    )

    def save_and_stop(trainer, path, **options):
        save(trainer, path, **options)
        if last in str(path):
            raise InterruptedError

    with patch.object(Trainer, "save_checkpoint", save_and_stop):
        try:
            _fit(name, f"unfinished/{name}")
        except InterruptedError:
            return
    raise AssertionError(name)


def _sweep(arguments, folder):
    command = [sys.executable, "-m", "abstain", "sweep", *arguments.split()]
    return subprocess.Popen([*command, "--sweep_dir", folder])


def cut_sweep_short(arguments, folder):
    """Start a sweep, and stop it after its first stack's first checkpoint."""
    process = _sweep(arguments, folder)
    while not list(Path(folder, "stacks").rglob("last.ckpt")):
        time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert not list(Path(folder).glob("*/result.json"))


def _store():
    os.environ |= {"WANDB_MODE": "disabled", "ABSTAIN_DATA": "data", "OMP_NUM_THREADS": "1"}
    write_inputs()
    golden, folders = {}, {}
    for name in RUNS:
        before = set(Path("runs").glob("*"))
        assert _fit(name) == 0
        (folder,) = set(Path("runs").glob("*")) - before
        shutil.rmtree(folder / "checkpoints")
        golden[name], folders[name] = figures(folder), str(folder)
        cut_short(name)
    for name in SWEEPS:
        assert _sweep(SWEEPS[name], f"sweeps/{name}").wait() == 0
        for result in sorted(Path("sweeps", name).glob("*/result.json")):
            golden[f"{name}/{result.parent.name}"] = figures(result.parent)
            shutil.rmtree(result.parent / "checkpoints", ignore_errors=True)

    cut_sweep_short(SWEEPS["stack"], "unfinished/stack")

    Path("folders.json").write_text(json.dumps(folders, indent=1))
    with zipfile.ZipFile("kinds.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_file() and not {"kinds.zip", "__pycache__", "logs"} & set(path.parts):
                archive.write(path)
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in golden.items())
    Path("golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _store()
