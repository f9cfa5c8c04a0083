"""Converting pandas, polars, pyarrow and Hugging Face tables to DataFrames that we can read."""

from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.hugging_face import arrow_table, is_dataset


def is_frame(data: Any) -> bool:
    is_arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    return isinstance(data, pd.DataFrame) or is_arrow or is_dataset(data)


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas DataFrame.

    Periods become their start times, sparse columns dense, and Arrow's lists and structs objects.
    """
    if not isinstance(data, pd.DataFrame):
        import pyarrow

        if is_dataset(data):
            data = arrow_table(data)
        elif hasattr(data, "to_arrow"):
            # pyarrow cannot convert the lists of text in polars' stream.
            data = data.to_arrow()
        data = pyarrow.table(data).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame: pd.DataFrame = data.copy(deep=False)
    for number, dtype in enumerate(data.dtypes.tolist()):
        if dtype.kind == "c":
            name = data.columns[number]
            raise InputError(f"Complex data not supported: give the parts of {name!r} apart.")
        if isinstance(dtype, pd.PeriodDtype):
            frame.isetitem(number, data.iloc[:, number].dt.to_timestamp())
        elif isinstance(dtype, pd.SparseDtype):
            frame.isetitem(number, data.iloc[:, number].sparse.to_dense())
        elif isinstance(dtype, pd.ArrowDtype) and dtype.type in (list, dict):
            frame.isetitem(number, data.iloc[:, number].astype(object))
    return frame
