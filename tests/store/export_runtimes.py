"""The programs that run an export.

Each `run_` function takes the model, {column: cells}, the number of rows and a directory. It
returns a DataFrame with the columns of the SQL query.
"""

import ctypes
import io
import os
import pickle
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from secateur import export
from secateur.store.export.sql_syntax import quote_identifier
from tests.store.postgresql import get_psql_command

GCC = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"]
ONNXRUNTIME_PYTHON = os.environ.get("ONNXRUNTIME_PYTHON")  # set by .ci/onnxruntime
ONNXRUNTIME_SCRIPT = """
import pickle, sys, numpy, onnxruntime
feeds = {name: numpy.array(*cells) for name, cells in pickle.load(sys.stdin.buffer).items()}
results = onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)
pickle.dump([result.tolist() for result in results], sys.stdout.buffer)
"""
SQL_TYPES = {"O": "TEXT", "f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}


def make_result(model, predictions, probabilities=None, points=None):
    result = pd.DataFrame({"prediction": predictions})
    for index, label in enumerate(getattr(model, "classes_", [])):
        result[f"probability_{label}"] = probabilities[:, index]
    return result if points is None else result.assign(points=points)


def run_onnx_reference(model, columns, n_rows, directory):
    reference = pytest.importorskip("onnx.reference")

    def run_session(path, feeds):
        return reference.ReferenceEvaluator(path).run(None, feeds)

    return _run_onnx(model, columns, n_rows, directory, run_session)


def run_onnxruntime(model, columns, n_rows, directory):
    def run_session(path, feeds):
        request = pickle.dumps({name: (c.tolist(), c.dtype.str) for name, c in feeds.items()})
        command = [ONNXRUNTIME_PYTHON, "-c", ONNXRUNTIME_SCRIPT, path]
        return pickle.loads(subprocess.check_output(command, input=request))

    return _run_onnx(model, columns, n_rows, directory, run_session)


def _run_onnx(model, columns, n_rows, directory, run_session):
    onnx = pytest.importorskip("onnx")
    path = directory / "model.onnx"
    export(model, path)
    onnx.checker.check_model(path, full_check=True)
    feeds = {name + "_" * (name == "prediction"): cells for name, cells in columns.items()}
    outputs = run_session(str(path), feeds)
    return make_result(model, *(np.repeat(x, 1 if feeds else n_rows, axis=0) for x in outputs))


def run_c(model, columns, n_rows, directory, **options):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not on PATH")
    export(model, directory / "model.c", prefix="risk", **options)
    library_path = directory / f"model{len(list(directory.iterdir()))}.so"  # dlopen caches by path
    command = [*GCC, "-shared", "-fPIC", "model.c", "-lm", "-o", library_path]
    subprocess.run(command, cwd=directory, check=True)
    library = ctypes.CDLL(library_path)
    classes = getattr(model, "classes_", None)
    if classes is None:
        library.risk_predict.restype = ctypes.c_double
    else:
        assert _read_c_names(library, "class") == list(map(str, classes))
    rows = []
    for row in range(n_rows):
        numbers = [columns[name][row] for name in _read_c_names(library, "number")]
        texts = [columns[name][row].encode() or None for name in _read_c_names(library, "category")]
        inputs = (ctypes.c_double * len(numbers))(*numbers), (ctypes.c_char_p * len(texts))(*texts)
        rows.append(_call_c(library, inputs, classes, options.get("reasons", 0)))
    return pd.DataFrame(rows)


def _read_c_names(library, group):
    entries = ctypes.pointer(ctypes.c_char_p.in_dll(library, f"risk_{group}_names"))
    names = []
    while (name := entries[len(names)]) is not None:
        names.append(name.decode())
    return names


def _call_c(library, inputs, classes, n_reasons):
    if classes is None:
        result = {"prediction": library.risk_predict(*inputs)}
    else:
        probabilities = (ctypes.c_double * len(classes))()
        result = {"prediction": classes[library.risk_predict(*inputs, probabilities)]}
        result |= {f"probability_{c}": p for c, p in zip(classes, probabilities, strict=True)}
    if hasattr(library, "risk_points"):
        result["points"] = library.risk_points(*inputs)
    if n_reasons:
        names, contributions = (ctypes.c_char_p * n_reasons)(), (ctypes.c_double * n_reasons)()
        count = library.risk_reasons(*inputs, names, contributions)
        for rank in range(n_reasons):
            result[f"reason_{rank + 1}"] = names[rank].decode() if rank < count else None
            result[f"contribution_{rank + 1}"] = contributions[rank] if rank < count else None
    return result


def format_table(columns, n_rows, table):
    """Return the SQL statements that create a table of the columns' own types, with a `row id`."""
    columns = {"row id": np.arange(n_rows)} | columns
    fields = [f"{quote_identifier(name)} {SQL_TYPES[c.dtype.kind]}" for name, c in columns.items()]
    rows = [", ".join(map(_format_cell, row)) for row in zip(*columns.values(), strict=True)]
    name = quote_identifier(table)
    return (
        f"CREATE TEMPORARY TABLE {name} ({', '.join(fields)});\n"
        f"INSERT INTO {name} VALUES ({'), ('.join(rows)});\n"
    )


def _format_cell(cell):
    if isinstance(cell, np.bool_):
        return str(cell)
    return "NULL" if pd.isna(cell) else "'" + str(cell).replace("'", "''") + "'"


def format_query(model, directory, **options):
    export(model, directory / "model.sql", **options)
    return (directory / "model.sql").read_bytes().decode()


def run_sqlite(model, columns, n_rows, directory, table="data", **options):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(format_table(columns, n_rows, table))
        return fetch_result(connection, format_query(model, directory, table=table, **options))


def run_duckdb(model, columns, n_rows, directory, table="data", **options):
    with pytest.importorskip("duckdb").connect(config={"threads": 1}) as connection:
        connection.execute(format_table(columns, n_rows, table))
        return fetch_result(connection, format_query(model, directory, table=table, **options))


def run_postgresql(model, columns, n_rows, directory, table="data", **options):
    query = format_query(model, directory, table=table, dialect="postgresql", **options)
    script = format_table(columns, n_rows, table) + query
    output = subprocess.check_output(get_psql_command(), input=script.encode())
    result = pd.read_csv(io.BytesIO(output), skip_blank_lines=False)
    if getattr(model, "classes_", np.empty(0)).dtype == bool:
        result["prediction"] = result["prediction"] == "t"
    return result


def fetch_result(connection, query):
    cursor = connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[field[0] for field in cursor.description])


DATABASES = [run_sqlite, run_duckdb, run_postgresql]
ONNX_RUNTIMES = [run_onnx_reference, *([run_onnxruntime] if ONNXRUNTIME_PYTHON else [])]
RUNTIMES = [*ONNX_RUNTIMES, run_c, *DATABASES]
