"""A column is read at prediction as it was in training, however it is spelt or typed."""

import datetime
import io
import shutil
import warnings
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch

import abstain
from abstain.data.tabular.table import Table
from abstain.deploy.inputs import InputReader
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.tables import numbers
from abstain.tables.delimited import Hints
from abstain.tables.parser import ColumnParser
from tests.tables import CASES, fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
RANDOM = np.random.default_rng(0)
WHOLE = RANDOM.integers(1000, 10_000, 60)


def trained_on(cells, **options):
    table = pd.DataFrame({"x": cells, "noise": np.arange(len(cells)) % 7})
    table.assign(label=np.resize(["a", "b"], len(cells))).to_csv("t", sep="\t", index=False)
    return Table(0, "t", "label", **options).corpus.schema


def read(schema, data, **hints):
    """The values of the first column, which is a number."""
    inputs = np.concatenate(
        [part.inputs for part in InputReader(schema, Hints(**hints)).batches(data)]
    )
    return (inputs[:, 0].astype(float) + schema.columns[0]["parts"][0]["offset"]).tolist()


def frame(*cells):
    return pd.DataFrame({"x": cells, "noise": 1})


def case(name, **options):
    return Table(0, str(CASES / name), "label", **options)


def test_thousands_are_read_as_in_training_and_an_older_model_asks():
    schema = case("comma.tsv").corpus.schema
    assert read(schema, CASES / "comma_new.tsv") == pytest.approx([8500, 7250])
    assert read(schema, CASES / "comma_new.tsv", decimal=".") == pytest.approx([8.5, 7.25], 1e-3)
    mixed = pd.DataFrame({"amount": [8.125, "8.125", Decimal("8.125")], "n": 1})
    assert read(schema, mixed) == pytest.approx([8.125, 8125, 8.125], 1e-3)

    older = replace(schema, columns=[dict(each) for each in schema.columns])
    for column in older.columns:
        del column["spelling"]
    with pytest.raises(InputError, match=r"'amount' is '8.500'.*--decimal"):
        read(older, CASES / "comma_new.tsv")


@pytest.mark.parametrize(
    ("form", "cell", "value"),
    [
        (lambda n: f"{n:,}.5", "8,500", 8500),
        (lambda n: f"{n / 1000:.2f}".replace(".", ","), "8,500", 8.5),
        (lambda n: f"{n / 1000:.2f}".replace(".", ","), "8.500", 8.5),
        (lambda n: f"{n / 1000:.2f}", "8,500", None),
        (lambda n: f"{n:06}", "000012", 12),
        (lambda n: f"{n} kg", "12KG", 12),
        (lambda n: f"{n} kg", "12", 12),
        (lambda n: f"{n} kg", "12 lb", None),
        (lambda n: f"EUR {n},5", "EUR 3,25", 3.25),
        (lambda n: f"{n % 24}:{n % 60:02}", "1:30 PM", 48_600),
        (lambda n: f"{n % 24}:{n % 60:02}", "12:05 am", 300),
        (lambda n: f"{n % 24}:{n % 60:02}", datetime.time(1, 2, 3), 3723),
        (lambda n: str(pd.Timedelta(minutes=n)), pd.Timedelta(hours=-1), -3600),
        (lambda n: str(pd.Timedelta(minutes=n)), "PT1H30M", 5400),
        (lambda n: f"{n % 9}h {n % 60}min", "2 days", 172_800),
        (lambda n: f"{n % 9}h {n % 60}min", "90", None),
    ],
)
def test_a_new_cell_has_the_meaning_of_training_or_is_named(form, cell, value):
    schema = trained_on(list(map(form, WHOLE)))
    if value is None:
        with pytest.raises(InputError, match=f"'x' is '{cell}'"):
            read(schema, frame(cell))
    else:
        assert read(schema, frame(cell)) == pytest.approx([value], abs=0.05)


@pytest.mark.parametrize("as_given", [str, float])
def test_percent_signs_that_new_data_lacks_are_reported(as_given):
    schema = trained_on([f"{n / 100}%" for n in WHOLE])
    with warnings.catch_warnings(action="error"):
        assert read(schema, frame("12%", "0")) == pytest.approx([0.12, 0], abs=1e-6)
    with pytest.warns(AbstainWarning, match="'x' lacks the % signs"):
        assert read(schema, frame(as_given(0.12))) == pytest.approx([0.12], abs=1e-6)
    with pytest.raises(InputError, match=r"row 1 .* 'x' is '12.5', without the % sign"):
        read(schema, frame(as_given(0.5), as_given(12.5)))

    growth = trained_on([f"{n / 10}%" for n in WHOLE])
    with pytest.warns(AbstainWarning, match="'x' lacks the % signs"):
        assert read(growth, frame(as_given(2.5))) == pytest.approx([2.5])


def test_percent_signs_that_training_lacked_are_reported():
    with pytest.warns(AbstainWarning, match="'x' has % signs"):
        read(trained_on(WHOLE / 100), frame("12%"))
    fractions = trained_on(WHOLE / 10_000)
    with warnings.catch_warnings(action="error"):
        assert read(fractions, frame("12%")) == pytest.approx([0.12], abs=1e-6)


def test_a_wide_table_is_parsed_in_as_few_calls_as_a_narrow_one(monkeypatch):
    values = np.random.default_rng(0).integers(1, 10**6, (5, 300)) / 100
    cells = pd.DataFrame(values).add_prefix("x").map("{:,.2f}".format).astype("string")
    cells["x7"] = cells["x7"].str.translate(str.maketrans(".,", ",."))
    cells.loc[2, "x9"] = "n/a"
    values[2, 9] = np.nan
    to_numbers = Mock(wraps=numbers.to_numbers)
    monkeypatch.setattr(numbers, "to_numbers", to_numbers)
    parsed = ColumnParser("t", Hints()).typed(cells, dict.fromkeys(cells, "number"))
    np.testing.assert_array_equal(parsed, values)
    assert to_numbers.call_count == 2  # once for each decimal mark

    cells.loc[3, "x200"] = "many"
    with pytest.raises(InputError, match="row 3 of t, 'x200' is 'many'"):
        ColumnParser("t", Hints()).typed(cells, dict.fromkeys(cells, "number"))


def test_padded_amounts_are_numbers_and_codes_stay_codes():
    padded, plain = case("padded.csv"), case("plain.csv")
    assert padded.corpus.schema.columns[0]["kind"] == plain.corpus.schema.columns[0]["kind"]
    assert torch.equal(padded.features[:, 0], plain.features[:, 0])
    with pytest.raises(InputError, match="lacks 'amount'"):
        read(padded.corpus.schema, pd.DataFrame({"n": [1]}))
    assert trained_on(["007", "012", "130"] * 20).columns[0]["kind"] == "category"
    assert [c["name"] for c in trained_on([f"{n:05}" for n in range(60)]).columns] == ["noise"]


def days(schema, cells, **hints):
    return [str(np.datetime64(round(day), "D")) for day in read(schema, frame(*cells), **hints)]


def test_dates_with_the_year_first():
    cells = pd.read_csv(CASES / "year_first.csv")["when"]
    schema = trained_on(cells)
    assert days(schema, cells) == list("20" + cells)
    assert days(schema, ["12-11-10"]) == ["2012-11-10"]
    assert days(schema, ["28/07/2023"]) == ["2023-07-28"]
    assert days(trained_on(pd.to_datetime("20" + cells).dt.strftime("%d-%m-%y")), ["13-11-10"]) == [
        "2010-11-13"
    ]

    doubtful = ["23-07-21", "21-07-23", "22-01-22"] * 20
    with pytest.raises(InputError, match=r"year first or year last.*--data.date_order"):
        trained_on(doubtful)
    assert days(trained_on(doubtful, date_order="ymd"), doubtful[:1]) == ["2023-07-21"]


def test_a_stray_word_is_named_and_a_common_one_is_a_category():
    with pytest.raises(InputError, match=r"row 7 .* 'n' is 'unknown'.*\{n: category\}"):
        case("stray.csv").load()
    assert case("stray.csv", types={"n": "category"}).corpus.schema.columns[1]["kind"] == "category"
    assert trained_on(["2", "4", "more"] * 20).columns[0]["kind"] == "category"


@pytest.mark.parametrize(
    ("trained", "new"), [(["007", "012"], [7, 12]), (["True", "False"], [1, 0])]
)
def test_a_category_is_found_after_pandas_has_retyped_it(trained, new):
    reader = InputReader(trained_on(trained * 30), Hints())
    spelt, retyped = (next(reader.batches(frame(*cells))).inputs for cells in (trained, new))
    assert np.array_equal(spelt, retyped)
    assert spelt[:, :2].sum() == 2


def test_output_rows_line_up_with_the_inputs(cli):
    warnings.simplefilter("default")
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    cli(fit_command("plain.csv")).ok()
    table = pd.read_csv("plain_new.csv")
    table.to_excel("new.xlsx", index=False)
    expected = abstain.load("run").predict(table)["score"].tolist()
    assert len(expected) == 3
    for name in ("plain_new.csv", "new.xlsx"):
        outcome = cli("predict run", name).ok()
        assert pd.read_csv(io.StringIO(outcome.out))["score"].tolist() == pytest.approx(expected)
        assert "1 row with nothing to decide by" in outcome.err

    cli(fit_command("plain.csv", "--data.drop n", run="lone")).ok()
    Path("lone.csv").write_text("amount\n8000\n\n1200\n\n")
    assert len(cli("predict lone lone.csv").ok().out.splitlines()) == 4


def random_table(seed, rows):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "amount": random.lognormal(8, 1, rows).round(2),
            "count": pd.Series(random.integers(0, 50, rows), dtype="Int64"),
            "weight": random.integers(1, 9000, rows),
            "place": random.choice(["Zürich", "São Paulo", "a, b", 'say "no"'], rows),
            "member": random.random(rows) < 0.5,
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
            "wait": pd.to_timedelta(random.integers(1, 80_000, rows), "s"),
        }
    )
    table.loc[random.random(rows) < 0.1, "count"] = None
    signal = np.log(table["amount"]) + table["member"] + table["weight"] / 4000
    return table.assign(label=np.where(signal + random.normal(0, 0.5, rows) > 9.5, "yes", "no"))


def save(table, random, path, units):
    """Write the table in a random format and spelling."""
    table, pick = table.copy(), lambda *options: options[random.integers(len(options))]
    form = pick("csv", "csv", "csv", "parquet", "xlsx")
    if form == "parquet":
        return table.to_parquet(path)
    table["wait"] = table["wait"].astype(str).str.removeprefix(pick("", "0 days "))
    table["weight"] = table["weight"].map(pick("{}", "{:06}", *["{} kg"] * units).format)
    if form == "xlsx":
        with Path(path).open("wb") as file:
            return table.to_excel(file, index=False, startrow=pick(0, 2))
    marks = pick({}, str.maketrans(".,", ",."), str.maketrans(".,", ", "))
    amount = pick("{:.2f}", "{:,.2f}", "${:,.2f}")
    table["amount"] = table["amount"].map(lambda value: amount.format(value).translate(marks))
    table["member"] = table["member"].astype(str).map(pick(str, str.upper, str.lower))
    table.rename(columns=pick(str, str.upper)).to_csv(
        path,
        index=False,
        sep=pick(*",;\t|"),
        na_rep=pick("", "NA", "null"),
        quoting=pick(0, 1),
        lineterminator=pick("\n", "\r\n"),
        encoding=pick("utf-8", "utf-8-sig", "utf-16", "cp1252"),
        date_format=pick("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%y-%m-%d", "%d/%m/%y", "%d %b %Y"),
    )
    return None


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_give_the_same_decisions_in_every_format_and_spelling(cli, seed):
    random, past, new = np.random.default_rng(seed), random_table(seed, 200), random_table(9, 120)
    past.to_parquet("clean")
    cli(fit_command("clean", run="clean_run")).ok()
    expected = abstain.load("clean_run").predict(new)
    assert set(expected["prediction"].fillna("")) == {"yes", "no", ""}

    clean = Table(0, "clean", "label")
    for _ in range(8):
        save(past, random, "past", units=True)
        other = Table(0, "past", "label")
        assert torch.equal(other.corpus.targets, clean.corpus.targets)
        assert torch.equal(other.features, clean.features)

    cli(fit_command("past")).ok()
    model = abstain.load("run")
    units = model.schema.columns[2]["spelling"]["unit"] == "kg"
    for data in (
        new,
        polars.from_pandas(new),
        pyarrow.table(new),
        new.convert_dtypes(dtype_backend="pyarrow"),
    ):
        pd.testing.assert_frame_equal(model.predict(data), expected)
    for _ in range(12):
        save(new, random, "new", units)
        pd.testing.assert_frame_equal(model.predict("new"), expected)


@pytest.mark.parametrize(
    "date", ["2023-11-25", "25.11.23", pd.Timestamp("2023-11-25"), datetime.date(2023, 11, 25)]
)
def test_a_date_is_refused_where_training_had_a_spreadsheets_serial_numbers(date):
    schema = trained_on(45_000 + np.arange(60) % 30)
    with pytest.raises(InputError, match="is a date, but the model was trained on numbers"):
        read(schema, frame(date))


def test_a_serial_number_is_refused_where_training_had_dates():
    schema = trained_on(pd.date_range("2023-01-01", periods=60))
    with pytest.raises(InputError, match=r"'45255', which is not a date.*as that serial number"):
        read(schema, frame(45_255))
