import hashlib
import io
import os
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from abstain.data.cache import data_folder
from abstain.data.public import cifar_files
from abstain.data.public.cifar import CIFAR10
from abstain.runtime.errors import InputError
from tests.conftest import result_of


@pytest.fixture
def records(monkeypatch, server):
    """Noise in CIFAR-10's layout, with its checksums and address taken for the publisher's."""
    noise = np.random.default_rng(0).integers(0, 256, (6, 20, 3073), dtype=np.uint8)
    noise[:, :, 0] %= 10
    batches = dict(zip(cifar_files.MD5, noise, strict=True))
    sums = {name: hashlib.md5(batch.tobytes()).hexdigest() for name, batch in batches.items()}
    monkeypatch.setattr(cifar_files, "MD5", sums)
    monkeypatch.setattr(cifar_files, "URL", f"{server.url}/cifar.tar.gz")
    return batches


def binary(batches):
    return {f"cifar-10-batches-bin/{name}.bin": each.tobytes() for name, each in batches.items()}


def python(batches):
    """Pickled under the module name of the NumPy that the publisher used."""
    return {
        f"cifar-10-batches-py/{name}": pickle.dumps(
            {b"labels": each[:, 0].tolist(), b"data": each[:, 1:]}, protocol=3
        ).replace(b"numpy._core", b"numpy.core")
        for name, each in batches.items()
    }


def packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def put(files):
    for name, content in files.items():
        (data_folder() / name).parent.mkdir(parents=True, exist_ok=True)
        (data_folder() / name).write_bytes(content)


@pytest.mark.parametrize("in_archive", [False, True])
@pytest.mark.parametrize("version", [binary, python])
def test_either_version_is_found_packed_or_not(records, server, version, in_archive):
    files = version(records)
    put({f"cifar-10-{version.__name__}.tar.gz": packed(files)} if in_archive else files)
    assert np.array_equal(cifar_files.read_records(5), np.concatenate(list(records.values())))
    assert not server.requests


def test_several_at_a_time_download_it_once(records, server, monkeypatch):
    server.pages["/cifar.tar.gz"] = archive = packed(binary(records))
    monkeypatch.setattr(cifar_files, "ARCHIVE_MD5", hashlib.md5(archive).hexdigest())
    with ThreadPoolExecutor(3) as pool:
        assert [len(each) for each in pool.map(cifar_files.read_records, [30] * 3)] == [120] * 3
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", ["missing", "cut", "slow", "other"])
def test_a_failed_download_says_what_to_put_where(records, server, cli, fault):
    pages = {"cut": lambda request: request.reply(b"part", length=99), "slow": server.hang}
    server.pages["/cifar.tar.gz"] = (pages | {"other": b"some other file"}).get(fault)
    archive = data_folder() / "cifar-10-binary.tar.gz"
    cli("fit --config cifar_mcs --data.timeout 0.5").refused(
        f"{cifar_files.URL} and put it at {archive}"
    )
    assert not list(data_folder().glob("*.tar.gz*"))
    assert not Path("runs").exists()


def test_a_missing_file_is_named(records, cli):
    put({name: content for name, content in binary(records).items() if "batch_3" not in name})
    cli("fit --config cifar_mcs").refused("data_batch_3.bin is missing")


@pytest.mark.parametrize(
    "version", [binary, python, lambda r: {"cifar-10-binary.tar.gz": packed(binary(r))}]
)
def test_a_corrupt_file_is_named_and_kept(records, cli, version):
    files = version(records)
    name = list(files)[-1]
    put(files | {name: files[name][:-999]})
    cli("fit --config cifar_mcs").refused(f"{name} is corrupt")
    assert (data_folder() / name).exists()


def test_the_python_version_cannot_run_code(records):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    put(python(records) | {"cifar-10-batches-py/test_batch": pickle.dumps(Trap())})
    with pytest.raises(InputError, match="corrupt"):
        cifar_files.read_records(5)
    assert not Path("sprung").exists()


def test_on_a_cpu_the_papers_config_says_how_long_it_takes(records, cli):
    put(binary(records))
    flags = "--data.batch_size 16 --trainer.max_epochs 1 --trainer.accelerator cpu"
    outcome = cli(f"fit --config configs/cifar_mcs.yaml {flags}").ok()
    assert "training will take about" in outcome.err
    assert "--config cifar_fast" in outcome.err
    at_the_start = outcome.err.partition("training will take")[0]
    assert "a floor of 1" in at_the_start
    assert "--method.floor 0 --method.soft_margin 0 --mend.enabled false" in at_the_start
    assert "The margin is soft for the first 80%" in outcome.out
    assert "cross-entropy term" not in outcome.out


def test_the_real_images(real_data):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    data = CIFAR10(seed=0)
    corpus = data.corpus
    assert list(map(len, corpus.splits)) == [40_000, 10_000, 10_000]
    assert corpus.targets[corpus.splits.test].bincount().tolist() == [1000] * 10
    assert corpus.targets[50_000:50_004].tolist() == [3, 8, 8, 0]  # cat, ship, ship, airplane
    np.testing.assert_allclose(
        np.divide(corpus.schema.mean, 255), [0.4914, 0.4822, 0.4465], atol=2e-3
    )
    np.testing.assert_allclose(
        np.divide(corpus.schema.std, 255), [0.2470, 0.2435, 0.2616], atol=2e-3
    )
    for loader, as_stored in ((data.train_dataloader(), False), (data.val_dataloader(), True)):
        batch = next(iter(loader))
        assert batch.inputs.equal(data.images[batch.index]) == as_stored


@pytest.mark.slow
def test_the_mended_predictor_learns_from_the_real_images(real_data, cli):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    flags = "--trainer.max_epochs 1 --trainer.limit_train_batches 120 --data.val_size 0.02"
    cli(f"fit --config cifar_quick {flags} --run_dir run").ok()
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] < 0.7
