"""These fetch a small pretrained network from the model hub."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from abstain.data.images import embeddings
from abstain.data.images.folder import Images
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.tables.image_files import read_images
from tests.conftest import result_of
from tests.pictures import save_folder
from tests.saved import saved_outputs

FIT = "fit --config images --data.path pics --cost 0.2 --run_dir run"
SMALL = "--data.encoder resnet18.a1_in1k --data.size 32 --trainer.max_epochs 2"


def test_all_ways_to_save_an_image_give_its_pixels():
    grey = np.kron([[0, 80], [160, 255]], np.ones((8, 8))).astype(np.uint8)
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    image.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    image.save("grey.bmp")
    image.convert("P").save("palette.gif")
    image.convert("CMYK").save("cmyk.tif")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.float32(grey / 255)).save("unit.tif")
    Image.fromarray(np.float32(grey)).save("float.tif")
    Image.fromarray(np.int32(grey)).save("whole.tif")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.pgm")
    clear = np.where(grey == 255, 0, grey), np.where(grey == 255, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack(clear)).save("clear.png")
    for path in Path().glob("*.???"):
        assert (read_images([path], 16)[0] == grey).all(), path
    Image.fromarray(np.float32(grey) - 1000).save("signed.tif")
    with pytest.raises(InputError, match=r"signed\.tif .* run from -1000"):
        read_images([Path("signed.tif")], 16)


@pytest.fixture
def _pictures():
    save_folder()
    for stray in ("notes.txt", "upright/Thumbs.db", "upright/._0.jpg"):
        Path("pics", stray).write_text("not an image")


@pytest.mark.slow
@pytest.mark.usefixtures("_pictures")
@pytest.mark.parametrize(
    "flags", ["--data.folds 2", "--finetune true --data.batch_size 8 --data.size 64"]
)
def test_from_a_folder_to_decisions(cli, flags, monkeypatch):
    assert "skipped 3 files" in cli(f"{FIT} {SMALL} {flags}").ok().err
    saved = saved_outputs(Run(Path("run")), "test")
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] < 0.3
    said = pd.read_csv(io.StringIO(cli("predict run pics").ok().out))
    assert said["file"][0] == "<b>level/1.JPG"
    tested = said["score"][saved.index.numpy()]
    assert list(tested) == pytest.approx(saved.acceptance.tolist(), abs=0.01, rel=1e-3)
    assert "has seen 48" in cli("certify run pics --max_error 0.2").ok().err

    monkeypatch.setattr(embeddings, "read_images", None)  # embeddings are computed once
    cli("test run").ok()
    shutil.rmtree("pics")
    cli("report run --samples").ok()
    page = Path("run/report/report.html").read_text()
    assert page.count("data:image/jpeg") >= 12
    assert "<b>level" not in page


@pytest.mark.usefixtures("_pictures")
def test_bad_input_is_named(cli):
    cli(f"{FIT} --data.encoder hf-hub:someone/model").refused("unknown pretrained timm model")
    cli(f"{FIT} --data.path pics/upright").refused("a subfolder for each class")
    whole = Path("pics/upright/2.JPG").read_bytes()
    Path("pics/upright/2.JPG").write_bytes(whole[: len(whole) // 2])
    cli(f"{FIT} {SMALL}").refused("upright/2.JPG is not a readable image")
    assert not Path("run").exists()
    Path("pics/upright").rename("pics/train")
    Path("pics/<b>level").rename("pics/test")
    with pytest.raises(InputError, match="splits, not classes"), pytest.warns(match="skipped"):
        Images(0, "pics").load()
