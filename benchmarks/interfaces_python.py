"""CPU seconds on one thread for every public function and method, on a small and a large input.

Arguments select the tables, as in `interfaces_python.py time_tables`. `time_variants` runs only by
name or with `--full`, and on the large input only with `--full`.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from harness import IS_FULL_RUN, measure_call, print_table, select_benchmarks
from sklearn.neural_network import MLPClassifier
from synthetic import make_claims, make_orders, make_strokes, write_language_model
from threadpoolctl import threadpool_limits
lazy import torch

import secateur
from secateur.data.csv_writer import write_csv
from secateur.data.formats.fasta import read_fasta
from secateur.data.table import read_table
from secateur.report import figures, rbm_figures, selection_figures
from secateur.report.written_model import written_model
from secateur.store.export import export_inputs
lazy from secateur.torch import apply_masks, load_pretrained, prune, recover_masks, restore, shrink

type Jobs = Iterator[tuple[str, Callable[[], object]]]


def bind_plot(function: Callable, *arguments: object) -> tuple[str, Callable[[], None]]:
    """Return a job that calls a plotting function and renders its figure."""

    def draw_figure() -> None:
        function(*arguments).figure.canvas.draw()
        plt.close("all")

    return f"`{function.__name__}`", draw_figure


def time_tables(directory: Path, n_rows: int, n_numbers: int) -> Jobs:
    table = make_orders(n_rows, n_numbers)
    write_csv(table, directory / "orders.csv")
    yield "`read_table`", lambda: read_table(directory / "orders.csv")
    X, y = table.drop(columns=["spend", "size"]), table["size"]
    model = secateur.PrunedMLPClassifier()
    yield "`PrunedMLPClassifier.fit`", lambda: model.fit(X, y)
    yield "`predict`", lambda: model.predict(X)
    yield "`predict_proba`", lambda: model.predict_proba(X)
    yield "`predict_proba`, one row", lambda: model.predict_proba(X[:1])
    yield "`score`", lambda: model.score(X, y)
    yield "`evaluate_terms`", lambda: model.evaluate_terms(X)
    yield "`at`", lambda: model.at(20)
    yield "`cuts_`", lambda: model.cuts_
    yield "`reasons`", lambda: secateur.reasons(model, X, 3)
    yield "`reasons`, adverse", lambda: secateur.reasons(model, X, 4, label="S", adverse_only=True)
    yield "`contributions`", lambda: secateur.contributions(model, X)
    yield "`evaluate_model`", lambda: secateur.evaluate_model(model, X, y)
    test = make_orders(n_rows, n_numbers, seed=2)
    write_report = partial(secateur.write_report, model, test[X.columns], test["size"])
    yield (
        "`write_report`, `held_out=True`",
        lambda: write_report(directory / "report.html", held_out=True),
    )
    yield "`written_model`", lambda: written_model(model, X)
    yield "`save`", lambda: secateur.save(model, directory / "model.safetensors")
    yield "`load`", lambda: secateur.load(directory / "model.safetensors")
    for suffix in ".onnx", ".c", ".sql":
        yield f"`export`, {suffix}", partial(secateur.export, model, directory / f"model{suffix}")
    yield "`export_inputs`", lambda: export_inputs(model, X)
    for plot in figures.plot_network, figures.plot_path, figures.plot_importance:
        yield bind_plot(plot, model)
    for plot in figures.plot_terms, figures.plot_term_importance:
        yield bind_plot(plot, model, X)
    for plot in figures.plot_term, figures.plot_effect:
        yield bind_plot(plot, model, X, "measure 2")
    yield bind_plot(figures.plot_confusion, model, y, model.predict_proba(X))

    regressor = secateur.PrunedMLPRegressor()
    yield "`PrunedMLPRegressor.fit`", lambda: regressor.fit(X, table["spend"])
    for plot in figures.plot_predictions, figures.plot_residuals:
        yield bind_plot(plot, table["spend"], regressor.predict(X))

    card, is_small = secateur.ScorecardClassifier(), y == "S"
    yield "`ScorecardClassifier.fit`", lambda: card.fit(X, is_small)
    yield "`predict_points`", lambda: card.predict_points(X)
    yield "`table_`", lambda: card.table_
    yield (
        "`export`, SQL with reasons",
        lambda: secateur.export(card, directory / "card.sql", dialect="duckdb", reasons=4),
    )
    yield bind_plot(figures.plot_scorecard, card)
    for plot in figures.plot_roc, figures.plot_calibration, figures.plot_cost:
        yield bind_plot(plot, card, is_small, card.predict_proba(X))

    selector = secateur.SaliencySelector()
    yield "`SaliencySelector.fit`", lambda: selector.fit(X, y)
    yield "`SaliencySelector.transform`", lambda: selector.transform(X)
    for plot in selection_figures.plot_ranking, selection_figures.plot_selection_path:
        yield bind_plot(plot, selector)


def time_variants(directory: Path, n_rows: int, n_numbers: int) -> Jobs:
    table = make_claims(n_rows, n_numbers)
    X, y = table.drop(columns=["id", "exposure", "claims", "risk"]), table["risk"]
    for name, value in (
        ("max_interaction_order", "auto"),
        ("max_interaction_order", 1),
        ("max_interaction_order", 2),
        ("max_interaction_order", None),
        ("max_features", 5),
        ("required_features", ["measure 5"]),
        ("monotonic_cst", {"measure 0": 1}),
    ):
        classifier = secateur.PrunedMLPClassifier(**{name: value})
        yield f"`fit`, `{name}={value!r}`", partial(classifier.fit, X, y)
    model = secateur.PrunedMLPClassifier().fit(X, y)
    yield "`write_report`", lambda: secateur.write_report(model, X, y, directory / "report.html")
    for loss in "huber", "poisson", "gamma", "tweedie":
        regressor = secateur.PrunedMLPRegressor(loss=loss)
        target = table["claims"] + 1 if loss == "gamma" else table["claims"]
        yield f"`fit`, `loss={loss!r}`", partial(regressor.fit, X, target)
    numbers = np.tanh(X.select_dtypes("number").fillna(0).to_numpy() / 2)
    with warnings.catch_warnings(action="ignore"):
        mlp = MLPClassifier(max_iter=10, random_state=0).fit(numbers, y)
    yield "`prune`, an MLP of 100 units", lambda: secateur.prune(mlp, numbers, y)
    images = make_strokes(n_rows)
    for name, value in ("l1", 0.001), ("visible", "gaussian"):
        rbm = secateur.RBM(**{name: value})
        yield f"`RBM.fit`, `{name}={value!r}`", partial(rbm.fit, images)


def time_table_rbms(directory: Path, n_rows: int, n_numbers: int) -> Jobs:
    table = make_orders(n_rows, n_numbers).drop(columns="ordered")
    weights = np.random.default_rng(0).integers(1, 4, n_rows)
    sites = np.random.default_rng(0).choice(list("ACDEFGHIKLMNPQRSTVWY-"), (n_rows, n_numbers))
    records = (f">{index}\n{''.join(row)}\n" for index, row in enumerate(sites.tolist()))
    (directory / "alignment.fasta").write_text("".join(records))
    yield "`read_fasta`", lambda: read_fasta(directory / "alignment.fasta")
    categorical = secateur.RBM(visible="categorical")
    yield (
        "`fit`, categorical and weighted",
        lambda: categorical.fit(table[["town", "channel", "size"]], sample_weight=weights),
    )
    rbm = secateur.RBM()
    yield "`fit`, mixed units", lambda: rbm.fit(table)
    yield "`score`, the complete rows", partial(rbm.score, table.dropna())
    subset = table[: n_rows // 100]
    yield "`score`, with missing values, a hundredth of the rows", lambda: rbm.score(subset)
    yield "`impute`, a tenth of the rows", lambda: rbm.impute(table[: n_rows // 10])
    yield (
        "`sample`, conditional, a hundredth as many rows",
        lambda: rbm.sample(n_rows // 100, condition={"size": "XL"}),
    )


def time_rbms(directory: Path, n_rows: int) -> Jobs:
    X, rbm = make_strokes(n_rows), secateur.RBM()
    yield "`fit`", lambda: rbm.fit(X)
    yield "`partial_fit`", lambda: secateur.RBM().partial_fit(X)
    for method in (
        rbm.transform,
        rbm.reconstruct,
        rbm.reconstruction_error,
        rbm.gibbs,
        rbm.free_energy,
        rbm.score_samples,
        rbm.score,
    ):
        yield f"`{method.__name__}`", partial(method, X)
    yield "`inverse_transform`", partial(rbm.inverse_transform, rbm.transform(X))
    parameters = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    yield "`from_parameters`", lambda: secateur.RBM.from_parameters(*parameters)
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    yield "`impute`, a tenth missing", lambda: rbm.impute(incomplete)
    yield "`log_likelihood`", lambda: rbm.log_likelihood(X)
    yield "`sample`, a hundredth as many rows", lambda: rbm.sample(n_rows // 100)
    yield "`prune`", lambda: rbm.prune(X)
    deep, y = secateur.DeepBeliefClassifier(), X[:, :200].sum(axis=1) > 20
    yield "`DeepBeliefClassifier.fit`", lambda: deep.fit(X, y)
    yield "`DeepBeliefClassifier.predict`", lambda: deep.predict(X)
    yield bind_plot(rbm_figures.plot_receptive_fields, deep)
    yield bind_plot(rbm_figures.plot_reconstructions, rbm, X)
    for name in "errors", "filters", "signed_filters", "weights", "weight_histogram", "samples":
        yield bind_plot(getattr(rbm_figures, f"plot_{name}"), rbm)


def time_modules(directory: Path, width: int) -> Jobs:
    def make_encoder() -> torch.nn.Module:
        layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        return torch.nn.TransformerEncoder(layer, 4).eval()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    batches = torch.randn(64, 64, width).split(8)
    pruned, shrunk = make_encoder(), make_encoder()
    yield "`prune`, 70%", lambda: prune(pruned, batches, 0.7)
    yield "`recover_masks`", lambda: recover_masks(pruned)
    yield "`apply_masks`", partial(apply_masks, pruned, recover_masks(pruned))
    yield "`prune`, 2:4", lambda: prune(make_encoder(), batches, "2:4")
    yield "`shrink`", lambda: shrink(shrunk, batches, 0.5)
    yield "`restore`", lambda: restore(make_encoder(), shrunk.state_dict())
    yield (
        "`shrink`, a fifth fewer FLOPs",
        lambda: shrink(make_encoder(), batches, flops_reduction=0.2, multiple_of=8),
    )
    if torch.cuda.is_available():
        yield "`prune`, 70%, on a GPU", lambda: prune(make_encoder(), batches, 0.7, device="cuda")
    write_language_model(directory, width)
    yield "`load_pretrained`", lambda: load_pretrained(directory / "language-model")


# A large table is ten times a typical one of 20,000 rows.
TABLE_SIZES = {"2,000 × 20": (2000, 17), "200,000 × 50": (200_000, 47)}
SIZES = {
    time_tables: TABLE_SIZES,
    time_variants: TABLE_SIZES if IS_FULL_RUN else {"2,000 × 20": TABLE_SIZES["2,000 × 20"]},
    time_table_rbms: TABLE_SIZES,
    time_rbms: {"2,000 × 576": (2000,), "200,000 × 576": (200_000,)},
    time_modules: {"0.2M weights": (64,), "3M weights": (256,)},
}


def measure_jobs(jobs: Callable[..., Jobs]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as root:
        runs = [jobs(Path(tempfile.mkdtemp(dir=root)), *size) for size in SIZES[jobs].values()]
        for named_jobs in zip(*runs, strict=True):
            names, functions = zip(*named_jobs, strict=True)
            yield [
                names[0],
                *(f"{measure_call(function).cpu_seconds:.3g}" for function in functions),
            ]


if __name__ == "__main__":
    threadpool_limits(1)
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", secateur.DataWarning)
    for jobs in select_benchmarks(
        time_tables, time_table_rbms, time_rbms, time_modules, slow=[time_variants]
    ):
        title = f"`{jobs.__name__}`: CPU seconds"
        print_table(title, ["Call", *SIZES[jobs]], measure_jobs(jobs))
