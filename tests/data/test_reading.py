"""Files as people save them give the features of the clean file, or one message."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from abstain.data.tabular.table import Table
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.tables import files, records
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of, reason_to_drop
from abstain.tables.parser import ColumnParser
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
TABLE = customers(80)


def csv(**options):
    return TABLE.to_csv(index=False, **options)


def json_lines():
    return TABLE.to_json(orient="records", lines=True, date_format="iso", force_ascii=False)


def read(content, **options):
    Path("t").write_bytes(content.encode() if isinstance(content, str) else content)
    data = Table(0, "t", options.pop("target", "label"), **options)
    data.corpus  # noqa: B018
    return data


def titled_workbook():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Read me")
        TABLE.to_excel(book, index=False, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Customers"
        for cell in book.sheets["Sheet1"]["H"]:
            cell.data_type = "s"  # not a formula
    return Path("t.xlsx").read_bytes()


VARIANTS = {
    "tabs": lambda: csv(sep="\t"),
    "german": lambda: csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "declared": lambda: "sep=|\n" + csv(sep="|"),
    "bom": lambda: csv(quoting=1).encode("utf-8-sig"),
    "utf16": lambda: csv(sep="\t").encode("utf-16"),
    "windows": lambda: csv(lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda: csv(lineterminator="\r"),
    "title": lambda: "Customers by label,,,,,,\nExported,2024-01-01\n\n" + csv(),
    "empty rows": lambda: csv().replace("\n", "\n,,,,,,\n\n"),
    "spaces": lambda: csv().replace(",", " , "),
    "spaces by quotes": lambda: csv(quoting=1).replace(",", " , "),
    "trailing delimiter": lambda: csv().replace("\n", ",\n"),
    "joined": lambda: TABLE[:40].to_csv(index=False) + TABLE[40:].to_csv(index=False),
    "capitals": lambda: TABLE.rename(columns=str.upper).to_csv(index=False),
    "index": lambda: TABLE.to_csv(),
    "gap words": lambda: csv(na_rep="N/A"),
    "dollars": lambda: TABLE.assign(amount=TABLE["amount"].map("${:,.2f}".format)).to_csv(),
    "day first": lambda: csv(date_format="%d/%m/%Y"),
    "month first": lambda: csv(date_format="%m/%d/%y"),
    "month names": lambda: csv(date_format="%d-%b-%y"),
    "long dates": lambda: csv(date_format="%B %d, %Y"),
    "zoned": lambda: csv(date_format="%Y-%m-%dT02:00:00+02:00"),
    "parquet": lambda: TABLE.astype({"region": "category"}).to_parquet(),
    "xlsx": titled_workbook,
    "json lines": json_lines,
    "json lines from PowerShell": lambda: json_lines().replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_same_features(variant, monkeypatch):
    clean = read(csv())
    monkeypatch.setattr(files, "_CHUNK_CELLS", 280)
    other = read(VARIANTS[variant]())
    assert other.corpus.schema.classes == ["007", "=risky", "NA"]
    assert torch.equal(other.corpus.targets, clean.corpus.targets)
    torch.testing.assert_close(other.features, clean.features, rtol=0, atol=0)


def cells_of(content, expected):
    Path("t").write_text(content, newline="")
    (chunk,) = files.TableFile(Path("t"), expected, Hints()).chunks()
    return chunk.to_dict("list")


@pytest.mark.parametrize(
    "messages",
    [
        ["block my card", "more money; today", "a loan, in full"],
        ["a; b", "c; d", "e; f"],
        ["yes|no", "a\tb", 'say "x"; "y"; z', "two\nlines"],
    ],
)
def test_one_column_may_hold_any_delimiter(messages):
    content = pd.DataFrame({"message": messages}).to_csv(index=False)
    assert cells_of(content, ["message", "team"]) == {"message": messages}


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("title", ["", "Label\nExported, today\n\n"])
@pytest.mark.parametrize("name", ["x", "amount, EUR", "income; gross", "two\nlines"])
def test_the_delimiter_is_found_among_others_in_the_cells(delimiter, title, name):
    for cells in (["1,5", "2,5"], ["a|b|c", "d|e|f"], ["it's", "a, 'b', c"], ["a; b", "c"]):
        table = {name: cells * 3, "n": ["1"] * 6, "label": ["x"] * 6}
        content = title + pd.DataFrame(table).to_csv(index=False, sep=delimiter)
        assert cells_of(content, ["label"]) == table


def test_the_features_are_the_values():
    data = read(csv())
    amount, age, region, joined = data.corpus.schema.columns
    features = data.features.double().numpy()
    np.testing.assert_allclose(features[:, 0] + amount["parts"][0]["fill"], TABLE["amount"], 1e-5)
    assert age["gaps"]
    assert features[:, 2].tolist() == TABLE["age"].isna().tolist()
    assert [region["categories"][n] for n in features[:, 3:6].argmax(1)] == list(TABLE["region"])
    assert [part["part"] for part in joined["parts"]] == ["days", "month", "day", "day_of_week"]
    assert list(features[:, 7] + joined["parts"][1]["offset"]) == list(TABLE["joined"].dt.month)


def typed(cells, kind, semicolons=False, **hints):
    frame = pd.DataFrame({"x": cells}, dtype="string")
    return ColumnParser("t", Hints(**hints)).typed(frame, {"x": kind}, semicolons)["x"].tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "12.5"], [1234, 12.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1 234 567,5", "−3"], [1234567.5, -3]),
        (["(12.50)", "50%", "-$3", "+1e3", ".5", "1'000"], [-12.5, 0.5, -3, 1000, 0.5, 1000]),
        (["0.5-", "2"], [-0.5, 2]),
    ],
)
def test_numbers(cells, values):
    assert typed(cells, "number") == values


def test_what_is_ambiguous_is_asked_about():
    for cells, kind, flag in [
        (["1,234", "7"], "number", "--decimal"),
        (["1.234", "7"], "number", "--decimal"),
        (["01/02/2024"], "date", "--date_order"),
    ]:
        with pytest.raises(InputError, match=f"row 0 of t, 'x' is '{cells[0]}'.*{flag}"):
            typed(cells, kind, semicolons=True)
    assert typed(["1,234"], "number", decimal=",") == [1.234]
    assert typed(["01/02/2024"], "date", date_order="mdy") == [pd.Timestamp("2024-01-02")]
    with pytest.raises(InputError, match="'01/13/2024', which is not a date"):
        typed(["13/01/2024", "01/13/2024"], "date")


def test_a_later_chunk_keeps_the_convention_of_an_earlier_one():
    parser = ColumnParser("t", Hints())
    for cells in (["0,5", "25/01/2024"], ["1,234", "01/02/2024"]):
        frame = pd.DataFrame([cells], columns=["x", "d"], dtype="string")
        row = parser.typed(frame, {"x": "number", "d": "date"}).iloc[0].tolist()
    assert row == [1.234, pd.Timestamp("2024-02-01")]


def test_kinds_and_ids():
    assert (
        kind_of(pd.Series(["007", "120"])) == kind_of(pd.Series(["2", "4", "more"])) == "category"
    )
    assert kind_of(pd.Series(["1", "NA", ""])) == "number"
    incomes = pd.Series(np.random.default_rng(0).choice(10**6, 200, replace=False), dtype=float)
    assert reason_to_drop("income", incomes, "number") is None
    assert reason_to_drop("customerId", incomes, "number")
    assert reason_to_drop("row", pd.Series(np.arange(200.0)), "number")


def spoilt(column, value):
    table = TABLE.astype(object)
    table.loc[5, column] = value
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,label\n", {}, "no row with a 'label'"),
        (b"\x89PNG\0\0\0", {}, "not a text file"),
        (b"PK\x03\x04junk", {}, "not a readable xlsx"),
        (TABLE.to_json(orient="records", date_format="iso"), {}, "line 1 of t is not a JSON obj"),
        (json_lines()[:-9], {}, "line 80 of t is not a JSON object.*JSON Lines"),
        (b"PAR1junk", {}, "not a readable Parquet"),
        (csv().encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text"),
        (csv().replace("age", "amount"), {}, "several columns named 'amount'"),
        (csv().replace("C0-00005", "C,5"), {}, "line 7 of t has 8 cells"),
        (csv().replace("C0-00005", '"C5'), {}, "quotation mark in line 7"),
        (spoilt("amount", "12..5"), {}, "row 7 of t, 'amount' is '12..5'"),
        (spoilt("amount", "1e300"), {}, "too large"),
        (spoilt("joined", "2023-02-30"), {}, "'2023-02-30', which is not a date"),
        (spoilt("region", ""), {"group_column": "region"}, "row 7 of t has none"),
        (csv(), {"target": "lable"}, "Did you mean label"),
        (csv(), {"target": "amount"}, "does not name classes"),
        (csv(), {"target": "firm"}, "only the class 'same'"),
        (csv(), {"drop": "age,label"}, "is the target"),
        (csv(), {"drop": "age,amount,region,joined"}, "no column to learn from"),
        (csv(), {"time_column": "region"}, "neither dates nor numbers"),
        (csv(), {"group_column": "region"}, "3 groups cannot fill 5 folds"),
        (",".join(map(str, range(20_001))), {}, "limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_table_that_cannot_work_says_why(content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("t").open("wb") as file:
        file.truncate(records.MOST_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        Table(0, "t", "label").load()


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (csv(), "dates in 'joined', but the split is not by time"),
        (spoilt("label", ""), "has 1 row with no 'label'; see row 7"),
        (spoilt("label", "na"), "'NA', 'na' count as different classes"),
        (spoilt("label", "rare"), "'rare' can hardly be learnt"),
        (csv() + "C9,12.5", "1 row with too few cells"),
        (TABLE.assign(code=TABLE["label"].str.len()).to_csv(), "'code' alone gives away"),
    ],
    ids=range(6),
)
def test_warnings(content, warning):
    with pytest.warns(AbstainWarning, match=warning):
        read(content)


def test_a_clean_table_split_by_time_gets_no_warning(recwarn):
    read(csv(), time_column="JOINED")
    assert [str(each.message) for each in recwarn.list] == []


def test_nothing_is_fitted_on_test_rows():
    clean, table = read(csv()).corpus, TABLE.copy()
    table.loc[clean.splits.test.numpy(), ["amount", "region"]] = 1e9, "Mars"
    assert read(table.to_csv(index=False)).corpus.schema == clean.schema
