"""What `make gpu` runs, the most valuable first, and the files that it leaves."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from abstain.data.public.cifar_files import read_records
from abstain.reports.entries import read_entries
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.errors import InputError, RunError
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info
from benchmarks.cases import COMPILING, on_gpu
from reproduce.images import image_rows
from reproduce.recipes import fit_step
from reproduce.steps import ROOT, Journal, Step
from reproduce.table1 import cifar_files

SUMMARY = "gpu.json"
_SECONDS_TO_REPORT, _TRIALS_A_GPU, _LOG_LINES = 25, 4, 40
_FIRST_BENCHMARKS = ("resnet", COMPILING)
_WORTH_COMPILING = 1.2  # times as quick a step; the trials share the cost of compiling in its cache
_SMALL = [
    "--model.backbone.width=2",
    "--data.batch_size=64",
    "--data.val_size=0.01",
    "--trainer.max_epochs=1",
    "--trainer.limit_train_batches=2",
]


def work(folder: Path, out: Path, deadline: float | None, small: bool) -> None:
    if not (small or torch.cuda.is_available()):
        raise InputError("torch finds no CUDA GPU. To rehearse without one: make gpu-small")
    if deadline and deadline < time.monotonic() + 2 * _SECONDS_TO_REPORT:
        raise InputError("the time limit leaves no room to work. Give at least 2 MINUTES.")
    journal = Journal(folder.resolve())
    if (out / SUMMARY).is_file() and _read(out)["id"] != journal.content["id"]:
        raise InputError(f"{out} holds results that are not from {folder}. Give another OUT.")
    os.environ.setdefault("WANDB_MODE", "disabled")
    try:
        read_records(timeout=10)
    except InputError as error:
        info(f"The steps on CIFAR-10 will fail: {error}")

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a CPU"
    journal.content |= {"hardware": f"{device}, torch {torch.__version__}", "small": small}
    try:
        journal.run(_steps(journal, small), deadline and deadline - _SECONDS_TO_REPORT)
    finally:
        statuses = _report(journal, out, small)
    if statuses["failed"]:
        raise RunError(f"some steps failed; see {out / 'log.txt'}.")


def _steps(journal: Journal, small: bool) -> Iterator[Step]:
    """A generator, since the last steps depend on what the benchmarks have measured."""
    more = _SMALL * small
    tests = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if _needs_gpu(path)]
    parallel = torch.cuda.is_available() and find_spec("xdist")
    workers = ["--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"] if parallel else []
    pytest = ["pytest", "-q", "--tb=short", "-m", "gpu", *workers, *map(str, tests)]
    yield Step("tests", pytest, lambda printed: {"tests": printed.splitlines()[-1]}, resumes=False)

    def fit(config: str, method: str) -> Step:
        # In half precision, which cifar_fast leaves off for a CPU's sake.
        return fit_step(journal.folder, config, method, 0, ["--trainer.precision=auto", *more])

    def benchmark(name: str) -> Step:
        pair = ["benchmarks.pair", name, *["--small"] * small]
        return Step(f"benchmark {name}", pair, json.loads, resumes=False)

    yield fit("cifar_fast", "chow")
    yield fit("cifar_gpu", "chow")
    yield from map(benchmark, _FIRST_BENCHMARKS)

    journal.content.setdefault("compile", not small and _compiling_pays(journal))
    sweep = ["abstain", "sweep", f"--sweep_dir={journal.folder / 'paper'}", *more]
    sweep += ["--trainer.compile=true"] * journal.content["compile"]
    sweep += ["--model.backbone.depth=8"] * small
    if gpus := torch.cuda.device_count():  # one ResNet-32 leaves most of a GPU idle
        sweep.append(f"--workers={_TRIALS_A_GPU * gpus}")
    yield Step("paper mcs", [*sweep, "--config=paper_cifar_mcs"])
    yield Step("paper one seed", [*sweep, "--config=paper_cifar", "seed=0"])
    yield from (benchmark(name) for name in on_gpu(small) if name not in _FIRST_BENCHMARKS)
    if not small:
        yield fit("cifar_fast", "mcs")
        yield fit("cifar_fast", "acs")
        yield Step("paper three seeds", [*sweep, "--config=paper_cifar"])


def _needs_gpu(path: Path) -> bool:
    """Other test files are not even imported, as they need further packages."""
    return "mark.gpu(" in path.read_text(encoding="utf-8")


def _compiling_pays(journal: Journal) -> bool:
    name = f"benchmark {COMPILING}"
    if journal.status(name) != "done":
        return False
    compiled, eager = journal.steps[name]["figures"]["costs"]
    return bool(eager["seconds"] > _WORTH_COMPILING * compiled["seconds"])


def _report(journal: Journal, out: Path, small: bool) -> Counter[str]:
    """At most ten small files. The first two need nothing that could fail."""
    journal.save()
    write_atomically(out / SUMMARY, json.dumps(journal.content, indent=1) + "\n")
    write_atomically(out / "log.txt", "".join(_tails(journal)))
    if (paper := SweepFolder(journal.folder / "paper")).started:
        rows = image_rows(read_entries(paper.path))
        for name, content in cifar_files(rows).items() if any(r.finished for r in rows) else ():
            if not name.endswith(".pdf"):
                write_atomically(out / name, content)

    plan = Journal(journal.folder)  # a copy, so that listing the steps settles nothing
    statuses = Counter(plan.status(step.name) for step in _steps(plan, small))
    info(f"Steps: {', '.join(f'{number} {status}' for status, number in statuses.items())}.")
    if set(statuses) != {"done"}:
        info("Run the same command again to go on.")
    info(f"To write the docs from these results: make results OUT={out}")
    return statuses


def _tails(journal: Journal) -> Iterator[str]:
    """The end of each step's log, and a longer one of a step that failed."""
    for name in journal.steps:
        lines = journal.log(name).read_text("utf-8", errors="replace").splitlines(keepends=True)
        kept = _LOG_LINES * (10 if journal.status(name) == "failed" else 1)
        yield from (f"==> {name}: {journal.status(name)}\n", *lines[-kept:], "\n")


def _read(out: Path) -> dict[str, Any]:
    return dict(json.loads((out / SUMMARY).read_bytes()))
