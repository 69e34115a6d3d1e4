"""Converts the values of pydantic, numpy and pandas, without importing a library that the user has not."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from typing import Any


def is_instance(value: Any, module: str, *names: str) -> bool:
    """A value cannot be of a class whose module was never imported."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names))


def is_model(value: Any) -> bool:
    return is_instance(value, "pydantic.main", "BaseModel")


def as_builtin(value: Any) -> Any:
    """Gives what stands for the value in JSON, or NotImplemented. The parts of that may need converting in turn."""
    if is_model(value):
        return value.model_dump(mode="json")
    if is_instance(value, "numpy", "ndarray", "generic"):
        return _array_as_builtin(value)
    if is_frame(value):
        return rows_of(value)
    if is_instance(value, "sqlite3", "Row"):
        return dict(value)
    if (pandas := sys.modules.get("pandas")) is None:
        return NotImplemented
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        return value.isoformat()
    if isinstance(value, pandas.Series) and not pandas.api.types.is_integer_dtype(value.index):
        return {str(label): entry for label, entry in value.items()}
    is_array = isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)
    return value.tolist() if is_array else NotImplemented


def _array_as_builtin(value: Any) -> Any:
    if value.dtype.kind not in "mM":
        return value.tolist()
    if value.ndim:
        return list(value)
    return None if value != value else str(value)  # `tolist` would give a count of nanoseconds.


def is_frame(value: Any) -> bool:
    return (
        is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pyarrow", "Table", "RecordBatch")
    )


def rows_of(frame: Any) -> list[dict[Any, Any]]:
    """Gives a dict for each row of a data frame. A pandas index is among the columns if it has a name.

    A missing value is None, as in Polars and Arrow. pandas marks one by NaN, even in a column of text.
    """
    if not is_instance(frame, "pandas", "DataFrame"):
        rows: list[dict[Any, Any]] = frame.to_pylist() if hasattr(frame, "to_pylist") else frame.to_dicts()
        return rows
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    if frame.columns.has_duplicates:
        raise ValueError(f"the data frame has two columns called {frame.columns[frame.columns.duplicated()][0]!r}")
    rows = frame.to_dict("records") if len(frame.columns) else [{} for _ in frame.index]
    names = list(frame.columns)
    for row, column in zip(*frame.isna().to_numpy().nonzero(), strict=True):
        rows[row][names[column]] = None
    return rows


def from_builtin(kind: type, value: Any) -> Any:
    """Makes an instance of a library's class from JSON. Raises TypeError or ValueError, as msgspec wants of a hook."""
    library = kind.__module__.partition(".")[0]
    if isinstance(value, kind):
        return value
    if hasattr(kind, "model_validate"):
        return _validated(kind, value)
    if library == "numpy" and kind.__name__ == "ndarray":
        return sys.modules["numpy"].array(value)
    if library in ("numpy", "pandas"):
        return kind(value)
    raise TypeError(f"Expected `{kind.__name__}`, got `{type(value).__name__}`")


def _validated(model: Any, value: Any) -> Any:
    try:
        return model.model_validate(value)
    except sys.modules["pydantic_core"].ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc'])) or model.__name__}: {each['msg']}" for each in error.errors())
        raise ValueError(f"Not a `{model.__name__}`: {'; '.join(faults)}") from None


def taken_apart(value: Any) -> tuple[str, Iterable[Any]] | None:
    """Gives a kind and parts from which `put_together` makes the same numpy or pandas value. None for any other."""
    if is_instance(value, "numpy", "ndarray", "generic") and not is_instance(value, "numpy.ma", "MaskedArray"):
        if value.dtype == object:
            return "numpy objects", [value.shape, list(value.flat)]
        sys.modules["numpy"].save(file := io.BytesIO(), value, allow_pickle=False)
        return "numpy scalar" if is_instance(value, "numpy", "generic") else "numpy array", [file.getvalue()]
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if value is pandas.NA or value is pandas.NaT:
        return "pandas missing", ["NA" if value is pandas.NA else "NaT"]
    if isinstance(value, pandas.Timestamp):
        return "pandas timestamp", [value.to_datetime64(), value.tz and str(value.tz)]
    if isinstance(value, pandas.Timedelta):
        return "pandas timedelta", [value.to_timedelta64()]
    if isinstance(value, pandas.DataFrame):
        return "pandas frame", [[_cells(column) for _, column in value.items()], value.index, value.columns]
    if isinstance(value, pandas.Series):
        return "pandas series", [_cells(value), value.index, value.name]
    if isinstance(value, pandas.Index):
        return "pandas index", [_cells(value), list(value.names)]
    return None


def _cells(column: Any) -> tuple[Any, Any]:
    """Gives the values of a series or an index, and their dtype."""
    dtype = column.dtype
    if is_instance(dtype, "pandas", "CategoricalDtype"):
        return column.tolist(), [dtype.categories, dtype.ordered]
    return column.to_numpy() if is_instance(dtype, "numpy", "dtype") else column.tolist(), str(dtype)


def put_together(kind: str, parts: list[Any]) -> Any:
    """Raises ImportError if the library is not installed."""
    import numpy

    if kind == "numpy objects":
        return numpy.fromiter(parts[1], object, len(parts[1])).reshape(parts[0])
    if kind.startswith("numpy"):
        array = numpy.load(io.BytesIO(parts[0]), allow_pickle=False)
        return array[()] if kind == "numpy scalar" else array
    return _pandas_value(kind, parts)


def _pandas_value(kind: str, parts: list[Any]) -> Any:
    import pandas

    def series(values: Any, dtype: Any) -> Any:
        return pandas.Series(values, dtype=pandas.CategoricalDtype(*dtype) if isinstance(dtype, list) else dtype)

    match kind, parts:
        case "pandas missing", [name]:
            return getattr(pandas, name)
        case "pandas timestamp", [moment, zone]:
            return pandas.Timestamp(moment).tz_localize("UTC").tz_convert(zone)
        case "pandas timedelta", [length]:
            return pandas.Timedelta(length)
        case "pandas frame", [columns, index, names]:
            cells = {at: series(*column) for at, column in enumerate(columns)}
            return pandas.DataFrame(cells, range(len(index))).set_axis(index).set_axis(names, axis=1)
        case "pandas series", [cells, index, name]:
            return pandas.Series(series(*cells), name=name).set_axis(index)
        case "pandas index", [cells, [name]]:
            return pandas.Index(series(*cells), name=name)
    return pandas.MultiIndex.from_tuples(parts[0][0], names=parts[1])
