import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import ucimlrepo.fetch
from sklearn.preprocessing import StandardScaler

from abstain.data.cache import data_folder
from abstain.data.public.uci import UCI
from abstain.runtime.errors import AbstainWarning, InputError


@pytest.mark.parametrize(
    ("name", "uci_id", "rows", "features", "classes"),
    [("vehicle", 149, 846, 18, 4), ("satimage", 146, 6435, 36, 6), ("yeast", 110, 1484, 8, 10)],
)
def test_the_shipped_tables(name, uci_id, rows, features, classes):
    data = UCI(0, name)
    schema = data.corpus.schema
    assert data.features.shape == (rows, features)
    assert data.corpus.targets.unique().tolist() == list(range(classes))
    assert UCI(0, uci_id).corpus.checksum == data.corpus.checksum
    scaler = StandardScaler().fit(data.features[data.corpus.splits.train].double())
    np.testing.assert_allclose([schema.mean, schema.std], [scaler.mean_, scaler.scale_], rtol=1e-6)


def table():
    rng = np.random.default_rng(0)
    size = rng.normal(size=100).round(3)
    return pd.DataFrame(
        {
            "id": range(100),
            "size": np.where(rng.random(100) < 0.1, np.nan, size),
            "colour": rng.choice(["red", "green", None], 100),
            "kind": np.where(size > 0, "big", "small"),
        }
    )


@pytest.fixture
def repository(server, monkeypatch):
    """The real client, against a server that offers `table` as data set 7."""
    roles = {"id": "ID", "size": "Feature", "colour": "Feature", "kind": "Target"}
    metadata = {
        "uci_id": 7,
        "name": "Things",
        "data_url": f"{server.url}/data.csv",
        "num_instances": 100,
        "variables": [{"name": name, "role": role} for name, role in roles.items()],
        "additional_info": None,
        "intro_paper": None,
    }
    server.pages["/api?id=7"] = json.dumps({"status": 200, "data": metadata}).encode()
    server.pages["/data.csv"] = table().to_csv(index=False).encode()
    monkeypatch.setattr(ucimlrepo.fetch, "API_BASE_URL", f"{server.url}/api")
    return server


def put(frame):
    path = data_folder() / "uci" / "7.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)
    return path


def test_another_id_is_fetched_once_by_several_at_a_time(repository):
    with ThreadPoolExecutor(3) as pool:
        corpora = list(pool.map(lambda seed: UCI(seed, 7).corpus, range(3)))
    assert repository.requests == ["/api?id=7", "/data.csv"]
    assert corpora[0].schema.classes == ["big", "small"]
    assert [column["name"] for column in corpora[0].schema.columns] == ["size", "colour"]
    assert corpora[0].schema.input_shape == [4]  # a gap is a colour too


def test_a_fetched_table_trains(repository, cli):
    assert "uci7" in cli("fit --config vehicle --data.name 7 --trainer.max_epochs 2").ok().out


@pytest.mark.parametrize(
    ("path", "page", "cause"),
    [
        ("/data.csv", table()[:60].to_csv(index=False).encode(), "only 60 of 100 rows"),
        ("/data.csv", None, "Error reading"),
        ("/data.csv", "hang", "no answer within"),
        ("/api?id=7", "hang", "no answer within"),
        ("/api?id=7", b'{"status": 404, "message": "not found"}', "not found"),
        ("/api?id=7", b"<html>", "Expecting value"),
    ],
    ids=["cut", "missing", "slow data", "slow API", "unknown id", "not JSON"],
)
def test_a_failed_fetch_says_what_to_put_where_and_caches_nothing(repository, path, page, cause):
    repository.pages[path] = repository.hang if page == "hang" else page
    with pytest.raises(InputError, match=cause) as refusal:
        UCI(0, 7, timeout=0.5 if page == "hang" else 60).load()
    assert f"7/data.csv at {data_folder() / 'uci' / '7.csv'}" in str(refusal.value)
    assert not (data_folder() / "uci").exists()


def test_nothing_is_fitted_on_held_out_rows():
    put(table().drop(columns="id"))
    clean = UCI(0, 7, target="kind").corpus
    spoilt = table().drop(columns="id")
    held_out = [*clean.splits.val.tolist(), *clean.splits.test.tolist()]
    spoilt.loc[held_out, ["size", "colour"]] = 1e6, "blue"
    put(spoilt)
    other = UCI(0, 7, target="kind").corpus
    assert other.schema == clean.schema
    assert other.checksum != clean.checksum


def test_rows_with_no_label_are_left_out_with_a_warning():
    put(table())
    with pytest.warns(AbstainWarning, match="because colour is empty"):
        corpus = UCI(0, 7, target="colour").corpus
    assert len(corpus.targets) == table()["colour"].notna().sum()


@pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
@pytest.mark.parametrize(
    ("frame", "target", "message"),
    [
        (table(), None, "--data.target: id, size"),
        (table(), "kin", "Did you mean kind"),
        (table(), "size", "names no classes"),
        (table().assign(kind="same"), "kind", "two classes"),
        (table().assign(size=np.inf), "kind", "too large"),
        (pd.DataFrame(), "kind", "corrupt"),
    ],
)
def test_a_table_that_cannot_work_says_why(frame, target, message):
    put(frame)
    with pytest.raises(InputError, match=message):
        UCI(0, 7, target).load()
