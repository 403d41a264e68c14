"""Turns arrays, frames and sparse matrices into the files that the worker reads, and its answers back into arrays."""

import csv
import io
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from tmclient.errors import BadInputError

_BLOCK_BYTES = 256 << 10


@dataclass(frozen=True)
class DataFile:
    content: bytes | memoryview
    reading: dict[str, Any] = field(default_factory=dict)  # options for every job that reads the file
    fitting: dict[str, Any] = field(default_factory=dict)  # and for the one that fits a booleanizer to it


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and hasattr(data, "to_csv")


def encode(data: Any) -> DataFile:
    if is_frame(data):
        return _encode_frame(data)
    if scipy.sparse.issparse(data):
        return _encode_sparse(data)
    return DataFile(encode_array(data))


def encode_array(array: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.ascontiguousarray(array), allow_pickle=False)
    return stream.getvalue()


def _holds_only_bits(block: NDArray[Any]) -> bool:
    if block.dtype.kind in "iu":  # one pass: without its sign, a negative number is a large one
        return bool(block.view(block.dtype.str.replace("i", "u")).max(initial=0) <= 1)
    return np.array_equal(block.astype(bool), block)


def encode_bits(array: NDArray[Any]) -> memoryview:
    """A byte for each value. Scripts hold their bits in 64-bit integers, so a block is copied while it is in cache."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": array.shape})
    content = np.empty(header.tell() + array.size, np.uint8)
    content.data[: header.tell()] = header.getvalue()
    bits = content[header.tell() :].reshape(array.shape)
    rows = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    for first in range(0, len(array), rows):
        block = array[first : first + rows]
        if not _holds_only_bits(block):
            row, *place = np.argwhere(block.astype(bool) != block)[0]
            raise BadInputError(f"X must hold only 0 and 1, but row {first + row} has {block[(row, *place)]}")
        bits[first : first + rows] = block
    return content.data


def encode_labels(flags: NDArray[np.bool_], names: list[str]) -> bytes:
    """A table with a column for each label, which unlike an array can name them."""
    stream = io.StringIO()
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows([names, *flags.astype(int).tolist()])
    return stream.getvalue().encode()


def _spell_column(column: Any) -> Any:
    """A column that prints as what it is, since the reader goes by the text."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if column.dtype.name.startswith("period"):
        return column.dt.to_timestamp()
    if column.dtype.kind in "biufM":
        return column
    # The reader passes over rows that hold nothing, so a blank cell is spelled out as a missing one.
    return column.astype(object).mask(column.astype(str).str.strip() == "")


def _encode_frame(frame: Any) -> DataFile:
    spelled = frame.set_axis(list(map(str, frame.columns)), axis=1).reset_index(drop=True)
    for place in range(spelled.shape[1]):
        spelled.isetitem(place, _spell_column(spelled.iloc[:, place]))
    categories = [str(name) for name, kind in frame.dtypes.items() if kind.name == "category"]
    return DataFile(
        spelled.to_csv(index=False, na_rep="NA", lineterminator="\r\n").encode(),
        reading={"header": True, "separator": "comma", "decimal": "point"},
        fitting={"categorical": categories or None},
    )


def _encode_sparse(matrix: Any) -> DataFile:
    """LIBSVM, with a label that nothing reads, so that a row of zeros is still a line."""
    rows = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    stream = io.BytesIO()
    for start, end in itertools.pairwise(rows.indptr.tolist()):
        pairs = zip((rows.indices[start:end] + 1).tolist(), rows.data[start:end].tolist(), strict=True)
        stream.write(b"0 %b\n" % (b" ".join([b"%d:%r" % pair for pair in pairs]) or b"1:0"))
    return DataFile(stream.getvalue(), fitting={"features": rows.shape[1]})


def decode_last_columns(table: bytes, count: int) -> NDArray[np.float64]:
    """The numbers at the end of each row of predictions."""
    stream = io.StringIO(table.decode(), newline="")
    next(csv.reader(stream))
    return np.loadtxt(stream, delimiter=",", quotechar='"', comments=None, usecols=range(-count, 0), ndmin=2)
