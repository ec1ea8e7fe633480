"""The size of the C export, and the time that it takes to score a row."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import get_data_path, print_table

from secateur import PrunedMLPClassifier
from secateur.data.table import read_table
from secateur.store.export import export, export_inputs

ROWS, ROUNDS, REPEATS = 1000, 200, 5
# A file of its own, so that the compiler cannot fold the rows into the model.
DRIVER = """
#include <math.h>
#include <stdio.h>
#include <time.h>
int secateur_predict(const double *, const char *const *, double *);
static const double numbers[][%(n_numbers)d] = {%(numbers)s};
static const char *const categories[][%(n_categories)d] = {%(categories)s};
int main(void) {
    double p[2], total = 0;
    const clock_t start = clock();
    for (int round = 0; round < %(rounds)d; round++)
        for (int row = 0; row < %(rows)d; row++) {
            secateur_predict(numbers[row], categories[row], p);
            total += p[1];
        }
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    printf("%%.9f %%.15f", seconds, total / %(rounds)d / %(rows)d);
}
"""


def format_c_rows(columns, padding):
    rows = zip(*(column.tolist() for column in columns), [padding] * ROWS, strict=True)
    cells = ([json.dumps(cell).replace("NaN", "NAN") for cell in row] for row in rows)
    return ",\n".join(f"{{{', '.join(row)}}}" for row in cells)


def measure_export(title, model, X, directory):
    export(model, directory / "model.c")
    columns = export_inputs(model, X).values()
    numbers, categories = ([c for c in columns if c.dtype.kind == kind] for kind in "fO")
    fields = {"n_numbers": len(numbers) + 1, "numbers": format_c_rows(numbers, 0.0)}
    fields |= {"n_categories": len(categories) + 1, "categories": format_c_rows(categories, "")}
    (directory / "main.c").write_text(DRIVER % (fields | {"rounds": ROUNDS, "rows": ROWS}))
    subprocess.run(
        ["gcc", "-std=c99", "-O2", "main.c", "model.c", "-lm"], cwd=directory, check=True
    )
    runs = np.array([subprocess.check_output(directory / "a.out").split() for _ in range(REPEATS)])
    seconds, mean = runs.astype(float).min(axis=0)
    np.testing.assert_allclose(mean, model.predict_proba(X)[:, 1].mean(), atol=1e-9)
    size, nanoseconds = (directory / "model.c").stat().st_size, 1e9 * seconds / ROUNDS / ROWS
    return title, model.n_weights_, len(columns), f"{size:,}", f"{nanoseconds:.0f}"


def main():
    X = read_table(get_data_path("credit-g.csv"))
    y = X.pop("class")
    model = PrunedMLPClassifier(costs={"bad": 5}).fit(X, y)
    models = {"Default": model, "At most 150 weights": model.at(150)}
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            "German Credit in C",
            ["Model", "Weights", "Columns", "Bytes of source", "Nanoseconds a row"],
            (
                measure_export(title, each, X[:ROWS], Path(directory))
                for title, each in models.items()
            ),
        )


if __name__ == "__main__":
    main()
