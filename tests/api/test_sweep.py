"""`abstain.sweep`, and the notebook."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import abstain
from abstain.runs.run import Run
from tests.api.conftest import OWN, as_notebook, epochs
from tests.conftest import assert_same_numbers


@pytest.mark.slow
def test_a_trial_of_live_parts_is_the_lone_run_and_each_seed_has_its_own_weights(own, capsys):
    parts = {"backbone": own.net, "data": own.Blobs()}
    methods = [own.Squared, partial(own.Squared, gap=2.0), "chow"]
    sweep = partial(abstain.sweep, "vehicle", {"seed": range(2)}, **parts, overrides=epochs(2))
    done = sweep(method=methods)
    results = done.results
    assert list(results["method"]) == ["Squared"] * 4 + ["chow"] * 2
    assert list(results["method.gap"][:4]) == [1, 1, 2, 2]
    alone = abstain.fit(
        "vehicle", method=own.Squared(0.2, 2.0), **parts, overrides=epochs(2, seed=1)
    )
    assert_same_numbers(done.folder / results["trial"][3], alone)
    assert list(abstain.report(done)["seeds"]) == [2, 2, 2]
    sweep(method=methods)
    assert "6 finished, 0 to run" in capsys.readouterr().err

    edited = as_notebook(OWN.replace("4 * (1", "3 * (1"))
    names = set(abstain.report(sweep(method=edited.Squared))["method"]) - {"chow"}
    assert len(names) == 2
    assert all(name.startswith("Squared (") for name in names)


def test_live_classes_stack_and_can_be_extended(own, capsys):
    sweep = partial(abstain.sweep, method=own.Squared)
    grid = {"seed": range(3), "cost": [0.1, 0.3]}
    short = sweep("vehicle", grid, overrides=epochs(2))
    assert "6 of them in 1 stack" in capsys.readouterr().err
    longer = sweep(extend=short, overrides=epochs(4))
    whole = sweep("vehicle", grid, sweep_dir="whole", overrides=epochs(4))
    for one, other in zip(longer.results["trial"], whole.results["trial"], strict=True):
        assert_same_numbers(longer.folder / one, whole.folder / other)


def test_a_diverged_trial_spares_the_others_and_bad_input_is_refused(own):
    grid = {"optimizer.lr": [1e30, 0.01]}
    with pytest.raises(RuntimeError, match="1 of 2 trials failed"):
        abstain.sweep("vehicle", grid, method=own.Squared, sweep_dir="s", overrides=epochs(2))
    assert sum(Run(each).finished for each in Path("s").iterdir()) == 1
    for given, phrase in (
        ({"backbone": own.net(18)}, "its own initial weights"),
        ({"method": own.Squared(0.2), "grid": {"cost": [0.1, 0.3]}}, "give the method's class"),
        ({"method": own.Squared, "executor": "slurm"}, "cannot go to Slurm"),
        ({"method": own.Squared, "overrides": {"trainer.devices": 2}}, "on one device"),
        ({"grid": {"seed": []}}, "one value or more"),
    ):
        with pytest.raises(ValueError, match=phrase):
            abstain.sweep("vehicle", **given)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_script_with_no_main_guard_sweeps_importable_classes_in_other_processes():
    Path("lib").mkdir()
    Path("lib/own.py").write_text(OWN + "\nopen(f'imported-{os.getpid()}', 'w').close()\n")
    Path("script.py").write_text(
        "import sys; sys.path.insert(0, 'lib')\nimport abstain, own\nprint('script')\n"
        "class Live(own.Squared): ...\n"
        "done = abstain.sweep('vehicle', {'seed': [0, 1]}, method=[own.Squared, Live],\n"
        "                     overrides={'trainer.max_epochs': 2}, workers=1)\n"
        "print(*done.results['method'])\n"
        "print(done.results.groupby('seed')['test_aurc'].nunique().max())\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "script\nown.Squared own.Squared Live Live\n1\n", done.stderr
    assert len(list(Path().glob("imported-*"))) == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex; see docs/development.md")
def test_the_notebook():
    import nbclient
    import nbformat

    notebook = nbformat.read(Path(__file__).parents[2] / "examples/own_code.ipynb", as_version=4)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line.strip()) for source in code for line in source.splitlines()) < 60
    os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = str(Path("jupyter").absolute())
    nbclient.execute(notebook, cwd=str(Path.cwd()), timeout=900)

    text = subprocess.check_output(["pdftotext", "-layout", "paper/paper.pdf", "-"], text=True)
    table = abstain.report("runs/digits").set_index("method")
    for method, name in (("chow", "Softmax"), ("mcs", "MCS"), ("Centred", "Ours")):
        cell = f"{100 * table['test_abstention_loss'][method]:.2f}"
        assert any(name in line and cell in line for line in text.splitlines())
    assert table["test_abstention_loss"]["Centred"] < 0.06  # always abstaining costs 0.1
    assert "Overfull" not in Path("paper/paper.log").read_text(errors="replace")
