"""What we take for granted of other libraries, beyond their documentation."""

import codecs
import random
import warnings
from pathlib import Path

import pytest

from abstain.tables import text_file
from abstain.tables.delimited import Delimited
from abstain.tables.text_file import TextFile

WORDS = {
    "western": [
        "Zürich",
        "São Paulo",
        "é",
        "£5",
        "€",
        "naïve",
        "Ñ",
        "½",
        "“so”",
        "ß",
        "°",
        "plain",
    ],
    "any": ["東京", "Привет", "🙂", "ą", "שלום", "Ã©", "\u200b", "ĊȊ", "x"],
}


@pytest.mark.parametrize("sample", [2**20, 64])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", b""),
        ("utf-8", codecs.BOM_UTF8),
        ("utf-16-le", codecs.BOM_UTF16_LE),
        ("utf-16-be", codecs.BOM_UTF16_BE),
        ("utf-32-le", codecs.BOM_UTF32_LE),
        ("cp1252", b""),
    ],
)
def test_the_detected_encoding_gives_back_any_text(monkeypatch, encoding, mark, sample):
    """However few or odd its letters, and however late the first of them comes."""
    monkeypatch.setattr(text_file, "_SAMPLE", sample)
    draw, words = random.Random(0), WORDS["western"] + WORDS["any"] * (encoding != "cp1252")
    for _ in range(150):
        rows = [["a", "b"]] * draw.choice([1, 50])
        rows += [draw.choices(words, k=2) for _ in range(draw.choice([1, 3, 40]))]
        text = "".join(",".join(row) + "\r\n" for row in rows)
        Path("table.csv").write_bytes(mark + text.encode(encoding))
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            file = TextFile(Path("table.csv"), None, "--")
            assert [row for _, row in Delimited(file, ["a"]).rows()] == rows
        assert bool(warned) == (encoding == "cp1252" and not text.isascii())


def test_the_fork_server_can_be_started_ahead_of_its_first_job():
    """`sweeps/executors/forkserver.py` calls this, which the standard library exports only."""
    forkserver = pytest.importorskip("multiprocessing.forkserver")
    assert "ensure_running" in forkserver.__all__
