"""The layout of a queue's workbook."""

import io

import openpyxl
import pandas as pd

from abstain.tables.queue_file import as_workbook


def test_a_row_is_high_enough_for_its_wrapped_text():
    reasons = ["short", "word " * 40, "word " * 2000]
    content = as_workbook(pd.DataFrame({"label": "", "reason": reasons}), "label", ["a", "b"])
    rows = openpyxl.load_workbook(io.BytesIO(content))["queue"].row_dimensions
    assert [rows[number].height for number in (2, 3, 4)] == [None, 45, 405]
