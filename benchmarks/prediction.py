"""Predictions and reasons for a million rows, beside a pipeline with the unpruned MLP."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from harness import get_data_path, measure_call, print_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from secateur import PrunedMLPClassifier, save
from secateur.cli.main import main as command
from secateur.data.csv_writer import write_csv
from secateur.data.table import read_table
from secateur.inspection.attributions import reasons

ROWS, TRAINING_ROWS = 1_000_000, 10_000


def fit_baseline(hidden_layer_sizes, X, y):
    """Few epochs, since the weights' values do not change the time to predict."""
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    network = MLPClassifier(hidden_layer_sizes, max_iter=2, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(encoder, network).fit(X, y)


def run_baseline_script(pipeline, source, output_path):
    probabilities = pipeline.predict_proba(pd.read_csv(source))
    labels = pipeline.classes_[probabilities.argmax(axis=1)]
    pd.DataFrame(probabilities).assign(prediction=labels).to_csv(output_path, index=False)


def measure_prediction(directory):
    table = read_table(get_data_path("adult.csv"))
    y = table.pop(table.columns[-1])
    training = table[:TRAINING_ROWS], y[:TRAINING_ROWS]
    model = PrunedMLPClassifier(alpha=1.0, cv=2).fit(*training).at(150)
    pipeline = fit_baseline(model.hidden_layer_sizes, *training)
    X = table.sample(ROWS, replace=True, random_state=0, ignore_index=True)
    saved, source, output_path = (
        str(directory / name) for name in ("m.safetensors", "in.csv", "out.csv")
    )
    save(model, saved)
    write_csv(X, source)
    print(f"The network has {model.n_weights_} weights, on {len(model.used_features_)} columns.")
    jobs = {
        "`predict_proba`": (partial(model.predict_proba, X), partial(pipeline.predict_proba, X)),
        "CSV to CSV": (
            partial(command, ["predict", saved, source, "--out", output_path]),
            partial(run_baseline_script, pipeline, source, output_path),
        ),
    }
    for title, functions in jobs.items():
        pruned, baseline = (measure_call(function, repeats=2) for function in functions)
        ratio = f"{baseline.cpu_seconds / pruned.cpu_seconds:.1f}×"
        yield title, pruned.format_times(), baseline.format_times(), ratio
    yield (
        "`reasons`, three per row",
        measure_call(lambda: reasons(model, X, 3)).format_times(),
        "",
        "",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        header = ["Job", "Secateur", "scikit-learn", "CPU ratio"]
        title = "A million rows of Adult: wall-clock / CPU seconds"
        print_table(title, header, list(measure_prediction(Path(name))))
