"""Further test sets, for a run and for a sweep."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

import abstain
from abstain.data.images.corruptions import CORRUPTIONS, STRENGTHS, corrupt
from abstain.data.public.cifar import CIFAR10
from abstain.data.public.uci import UCI
from abstain.runs.run import Run
from tests import pictures
from tests.conftest import contents, result_of
from tests.saved import saved_outputs
from tests.tables import customers, fit_command

RUN = Run(Path("run"))


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_each_strength_changes_more_and_no_batch_changes_an_image(kind, channels):
    smooth = gaussian_filter(np.random.default_rng(0).random((6, channels, 32, 28)), (0, 0, 1, 1))
    images, rows = torch.tensor(smooth).float(), torch.arange(6)
    made = [corrupt(images, kind, strength, rows) for strength in STRENGTHS]
    changes = [float((each - images).square().mean()) for each in made]
    assert 0 < changes[0] < changes[1] < changes[2] < changes[3] < changes[4]
    torch.testing.assert_close(corrupt(images[4:], kind, 3, rows[4:]), made[2][4:])


def test_blur_and_jpeg_are_those_of_other_libraries():
    images, rows = torch.rand(1, 3, 40, 40), torch.arange(1)
    expected = gaussian_filter(images, (0, 0, 2, 2))[..., 9:-9, 9:-9]
    assert corrupt(images, "blur", 5, rows)[..., 9:-9, 9:-9] == pytest.approx(expected, abs=1e-3)
    pixels = (255 * images[0]).round().byte().permute(1, 2, 0).numpy()
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=25)
    ours = 255 * corrupt(images, "jpeg", 3, rows)[0].permute(1, 2, 0)
    assert ours == pytest.approx(np.asarray(Image.open(file)), abs=1e-3)


def test_a_run_on_images_is_tested_on_corruptions_arrays_and_a_dataset(cli):
    pictures.save_dataset()
    cli(f"{pictures.FAST} --cost 0.3 --trainer.max_epochs 6 --run_dir run").ok()
    inputs, target = runpy.run_path("pictures.py")["stripes"]()[saved_outputs(RUN, "test").index]
    np.savez("same.npz", inputs=inputs, target=target)
    np.savez("novel.npz", inputs=inputs, target=target + 7)
    np.savez("small.npz", inputs=inputs[:, :, :9], target=target)
    sets = (
        "blur-1,blur-5 --shift same=same.npz --shift novel=novel.npz --shift all=pictures.stripes"
    )
    assert (
        "not the published CIFAR-10-C" in cli(f"test run --trust pictures --shift {sets}").ok().out
    )
    found = {name: each["metrics"] for name, each in RUN.shifts().items()}
    clean = result_of("run")["test"]
    assert found["same"]["abstention_loss"] == pytest.approx(clean["abstention_loss"])
    assert found["novel"]["never_abstain"]["abstention_loss"] == 1
    assert found["all"]["samples"] == 300
    low, high = (x.view(3, 1, 1) for x in inputs.transpose(0, 1).flatten(1).aminmax(dim=1))
    blurred = low + (high - low) * corrupt((inputs - low) / (high - low), "blur", 5, target)
    score = abstain.load("run").predict(blurred)["score"]
    assert saved_outputs(RUN, "blur-5").acceptance == pytest.approx(score, abs=1e-3)

    scores = abstain.evaluate("run", scores="knn", shift={"same": "same.npz"}, trust="pictures")
    aurc = scores.set_index(["test_set", "score"])["aurc"]
    assert aurc["same", "knn"] == pytest.approx(aurc["test", "knn"], abs=1e-4)
    before = contents("run")
    for flags, phrases in {
        "small=small.npz": ("small.npz", "[60, 3, 9, 12]", "['N', 3, 12, 12]"),
        "same=novel.npz": ("another test set named same",),
        "../up=same.npz": ("one word",),
        "mine=absent.npz": ("absent.npz",),
        "blur-6": ("from 1 to 5",),
        "nosie": ("Did you mean noise",),
        "held_out": ("--data.held_out",),
        "cifar10c-fog-1": ("cifar10",),
    }.items():
        cli(f"test run --trust pictures --shift {flags}").refused(*phrases)
    assert contents("run") == before


def test_held_out_classes_reach_no_split_and_have_a_column_in_a_sweeps_report(cli):
    grid = "--config vehicle method=chow,ce seed=0,1 --data.held_out saab,van"
    cli(f"sweep {grid} --trainer.max_epochs 5 --workers 1 --sweep_dir s").ok()
    assert "held_out" in cli("test s --shift held_out").ok().out
    losses = []
    for run in map(Run, sorted(Path("s").glob("vehicle-chow*"))):
        corpus = UCI(run.result()["seed"], "vehicle").corpus
        novel = corpus.targets >= 2
        assert run.result()["classes"] == ["bus", "opel"]
        assert run.result()["train"]["samples"] == (~novel[corpus.splits.train]).sum()
        assert not novel[torch.cat([saved_outputs(run, x).index for x in ("val", "test")])].any()
        shifted = saved_outputs(run, "held_out")
        assert shifted.index.equal(corpus.splits.test[novel[corpus.splits.test]])
        losses.append(np.where(shifted.acceptance > 0, 1, 0.2).mean())
    table = abstain.report("s").set_index("method")["test_held_out/abstention_loss"]
    assert table.to_dict() == pytest.approx({"chow": np.mean(losses), "ce": 1})
    for name in ("table.tex", "table.md", "report.html"):
        assert "held_out" in Path("s/report", name).read_text().replace("\\_", "_")
    assert "held_out error@50" in cli("report s --columns held_out/error@50").ok().out
    cli("report s --columns noise-1/aurc").refused("noise-1", "--shift")
    cli("test s --shift noise-1").refused("noise-1", "is for images")
    cli("test s --scores all").refused("sweep")
    cli("fit --config vehicle --data.held_out bus,van,saab").refused("leave two")
    cli("fit --config vehicle --data.held_out buss").refused("Did you mean bus")


def test_a_table_as_a_test_set_has_the_figures_that_test_gives(cli):
    customers().to_csv("past.csv", index=False)
    (later := customers(seed=1)).to_csv("later.csv", index=False)
    later.drop(columns="amount").to_csv("narrow.csv", index=False)
    cli(fit_command()).ok()
    loss = abstain.evaluate("run", shift={"later": "later.csv"})["abstention_loss"][1]
    assert f"{loss:.2%}" in cli("test run later.csv").ok().out.splitlines()[3]
    cli("test run --shift narrow=narrow.csv").refused("narrow.csv", "amount")
    assert pd.Series(RUN.shifts()).index.tolist() == ["later"]


@pytest.mark.slow
def test_cifar10c_is_read_in_its_published_layout(cli, real_data, monkeypatch):
    source, folder = real_data("cifar-10-batches-bin"), Path("data/CIFAR-10-C")
    folder.mkdir(parents=True)
    Path("data/cifar-10-batches-bin").symlink_to(source / "cifar-10-batches-bin")
    monkeypatch.setenv("ABSTAIN_DATA", str(Path("data").absolute()))
    flags = "--model.backbone.width 2 --trainer.max_epochs 1 --trainer.limit_train_batches 9"
    cli(f"fit --config cifar_fast {flags} --data.val_size 0.01 --run_dir run").ok()
    cli("test run --shift cifar10c-fog-2").refused("fog.npy", "CIFAR-10-C.tar")
    labels = (data := CIFAR10(0)).corpus.targets[50_000:]
    images = np.lib.format.open_memmap(folder / "fog.npy", "w+", np.uint8, (50_000, 32, 32, 3))
    images[10_000:20_000] = data.images[50_000:].permute(0, 2, 3, 1)
    np.save(folder / "labels.npy", labels.repeat(5).byte())
    cli("test run --shift cifar10c-fog-2").ok()
    found = RUN.shifts()["cifar10c-fog-2"]["metrics"]
    assert found["aurc"] == pytest.approx(result_of("run")["test"]["aurc"], abs=1e-3)
