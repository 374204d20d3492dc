"""Stores tables in an SQLite or HDF5 file. The arguments are `sqlite3` or `hdf5`, and the file.

Each line of the input is JSON. An object starts a table, with its name and its columns' names and kinds, and a list is a row.
"""

import itertools
import json
import sys
from typing import Iterator, List, Tuple, Union

Row = List[Union[int, str, bool]]
Table = Tuple[str, List[Tuple[str, str]], Iterator[Row]]

ROWS_AT_ONCE = 4096
# By this, database.rs knows a file that it may replace.
MARK = b"BYFT"


def read_tables() -> Iterator[Table]:
    number = 0

    def number_of_table(line: bytes) -> int:
        nonlocal number
        number += line.startswith(b"{")
        return number

    for _, lines in itertools.groupby(sys.stdin.buffer, number_of_table):
        heading = json.loads(next(lines))
        # Neither format has tables without columns.
        if heading["columns"]:
            yield heading["name"], heading["columns"], map(json.loads, lines)


def unique(name: str, taken: List[str]) -> str:
    """Adds a number to a name that differs from an earlier one only in its case, which SQL does not tell apart."""
    candidates = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    found = next(candidate for candidate in candidates if candidate.lower() not in taken)
    taken.append(found.lower())
    return found


def write_sqlite(path: str) -> None:
    import sqlite3

    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def fitted(row: Row) -> List[Union[int, str, float]]:
        return [float(value) if isinstance(value, int) and value >= 2**63 else value for value in row]

    tables: List[str] = []
    with sqlite3.connect(path) as database:
        database.execute(f"PRAGMA application_id = {int.from_bytes(MARK, 'big')}")
        for name, columns, rows in read_tables():
            table = quoted(unique(name, tables))
            names: List[str] = []
            declared = [quoted(unique(column, names)) + (" TEXT" if kind == "Text" else " INTEGER") for column, kind in columns]
            database.execute(f"CREATE TABLE {table} ({', '.join(declared)})")
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", map(fitted, rows))


def write_hdf5(path: str) -> None:
    try:
        import h5py
        import numpy
    except ImportError as error:
        sys.exit(f"{error}: install h5py, by `pip install h5py` or as Debian's python3-h5py")

    types = {"Number": numpy.uint64, "Text": h5py.string_dtype(), "Truth": numpy.bool_}
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, columns, rows in read_tables():
            record = numpy.dtype([(column, types[kind]) for column, kind in columns])
            dataset = file.create_dataset(name.replace("/", "_"), (0,), record, maxshape=(None,))
            for batch in iter(lambda: list(itertools.islice(rows, ROWS_AT_ONCE)), []):
                start = len(dataset)
                dataset.resize((start + len(batch),))
                dataset[start:] = numpy.array([tuple(row) for row in batch], record)
    with open(path, "r+b") as written:
        written.write(MARK)


{"sqlite3": write_sqlite, "hdf5": write_hdf5}[sys.argv[1]](sys.argv[2])
