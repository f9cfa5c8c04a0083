"""Converting pandas, polars and pyarrow tables to DataFrames with column types that we read."""

from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    )


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas DataFrame, with periods as their start times and sparse columns dense."""
    if not isinstance(data, pd.DataFrame):
        import pyarrow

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
    return frame
