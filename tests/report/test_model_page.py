import hashlib
import html
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from secateur import InputError, ScorecardClassifier, write_report
from secateur.evaluation.nested_cross_validation import compare_models
from secateur.report.charts.regression import split_by_quantile
from secateur.report.pages.html import render_page, write_page
from secateur.report.pages.model import build_model_blocks, build_summary_blocks
from secateur.report.sections.performance import build_error_blocks
from secateur.report.written_model import written_model
from secateur.utils.errors import DataWarning
from tests.model_fixtures import (
    MODELS,
    SCRIPT,
    SPECIAL_CHARACTERS,
    TASKS,
    get_fitted_model,
    make_estimator,
    make_table,
    make_target,
)


@cache
def get_comparison(task, max_weights=40):
    X, X_test = make_table(), make_table(200, seed=2)
    estimator = make_estimator(task, max_weights=max_weights)
    test = X_test, make_target(X_test, task)
    return compare_models(estimator, X, make_target(X, task), test=test)


def render_model_page(task, max_weights=40, **options):
    X = make_table()
    blocks = build_model_blocks(
        get_comparison(task, max_weights), X, make_target(X, task), **options
    )
    return render_page("Report", blocks)


def find_texts(tag, page):
    return [html.unescape(text) for text in re.findall(rf"(?s)<{tag}\b[^>]*>(.*?)</{tag}>", page)]


def read_html_table(page, table_id):
    """Return the text of the body's cells, without the bars."""
    body = re.search(rf'(?s)<table id="{table_id}">.*?<tbody>(.*?)</tbody>', page)[1]
    body = re.sub(r'<td class="bar">.*?</td>', "", body)
    return [find_texts("td", row) for row in re.findall(r"(?s)<tr>(.*?)</tr>", body)]


def write_and_read_report(model, X, y, directory, **options):
    write_report(model, X, y, directory / "report.html", **options)
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("task", "max_weights"), [*((t, 40) for t in TASKS), ("two", 1), ("several", 3), ("number", 1)]
)
def test_page_is_self_contained_and_shows_the_whole_model(task, max_weights):
    model, page = get_comparison(task, max_weights).model, render_model_page(task, max_weights)
    assert not re.search(r"<script|\b(src|href)=|\bnan\b", page)
    assert written_model(model, make_table())[0] in find_texts("pre", page)
    assert ("is a constant" in page) == (max_weights < 40)
    assert set(model.used_features_) <= set(find_texts("b", page))  # the titles of the charts


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_page_without_data_has_no_scores(name):
    page = render_page("Report", build_summary_blocks(MODELS[name]()))
    assert 'id="model"' in page
    assert "Held-out" not in page
    assert not re.search(r"<script|\bnan\b", page)


def test_page_lists_metrics_warnings_and_provenance(tmp_path):
    (data_path := tmp_path / "data.csv").write_bytes(b"a,b\n")
    messages = [f"Warning <{number}>" for number in range(9)]
    options = {"command": "secateur fit <x>", "seed": 7, "data_paths": [data_path]}
    page = render_model_page("two", messages=[*messages, "Outliers.\n17 in row 3"], **options)
    comparison = get_comparison("two")
    assert {*messages, "Outliers."} <= set(find_texts("li", page))
    assert "in row 3" not in page
    assert any(comparison.method in text for text in find_texts("p", page))

    metrics = {name: float(text.split()[0]) for name, text, *_ in read_html_table(page, "metrics")}
    auc = roc_auc_score(comparison.y_true, comparison.entries["pruned"].predictions[:, 1])
    assert_allclose([metrics["AUC"], metrics["Gini"]], [auc, 2 * auc - 1], atol=5e-4)
    assert {"KS", "Brier score"} <= metrics.keys()
    assert {"Confusion matrix", "Held-out AUC by size"} <= set(find_texts("b", page))

    provenance = dict(read_html_table(page, "provenance"))
    assert provenance["Secateur version"] == version("secateur")
    assert (provenance["Command"], provenance["Seed"]) == ("secateur fit <x>", "7")
    assert provenance["SHA-256 of data.csv"] == hashlib.sha256(b"a,b\n").hexdigest()


def test_lift_table_matches_pandas_and_counts_weights_as_repeats():
    rng = np.random.default_rng(0)
    p = rng.uniform(0, 0.5, 1000)
    y, probabilities = (rng.random(1000) < p).astype(int), np.c_[1 - p, p]
    predictor = get_fitted_model("two").predictor_

    def compute_lifts(y, probabilities, weights):
        page = render_page("", build_error_blocks(predictor, y, probabilities, weights))
        return [float(row[-1]) for row in read_html_table(page, "deciles")]

    expected = pd.Series(y).groupby(pd.qcut(-p, 10, labels=False)).mean() / y.mean()
    assert_allclose(compute_lifts(y, probabilities, None), expected, atol=0.006)
    counts = 2 - y
    repeated = compute_lifts(y.repeat(counts), probabilities.repeat(counts, axis=0), None)
    assert compute_lifts(y, probabilities, counts) == repeated


@pytest.mark.parametrize("seed", range(5))
def test_quantile_bins_keep_ties_together_and_are_never_small(seed):
    rng = np.random.default_rng(seed)
    scores = rng.exponential(3, rng.integers(15, 400)).round()
    bins = split_by_quantile(scores, rng.exponential(size=len(scores)) ** 3, 10)
    assert sorted(np.concatenate(bins)) == list(range(len(scores)))
    assert min(map(len, bins)) >= 15
    assert sum(len(set(scores[rows])) for rows in bins) == len(set(scores))


def test_page_discloses_no_identifier_and_no_single_outcome(tmp_path):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 5)
    X = pd.DataFrame({"patient_id": [f"P{i:03}x" for i in patients], "dose": rng.normal(size=300)})
    y = 3 * rng.normal(size=60)[patients] + X["dose"] * 2
    y[0] = 17.7777
    page = write_and_read_report(make_estimator("number").fit(X, y), X, y, tmp_path)
    assert "patient_id" in page
    assert not re.search(r"P\d{3}x|17\.7[78]", page)
    assert page.count("<circle") < 100  # no scatter plot of the rows


def test_suspected_leak_is_shown_with_the_score_without_it(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.choice(["paid", "default"], 300)
    X = pd.DataFrame({"recovery": (y == "default") * rng.uniform(1, 2, 300), "x": rng.random(300)})
    model = make_estimator("two").set_params(costs=None).fit(X, y)
    alerts = find_texts("li", write_and_read_report(model, X, y, tmp_path))
    (alert,) = (text for text in alerts if "leakage" in text)
    assert '"recovery"' in alert
    assert float(re.search(r"Without it, the held-out AUC is ([\d.]+)", alert)[1]) < 0.65


def test_write_report_never_scores_the_model_on_its_training_rows(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 20)), np.arange(60) % 2
    estimator = make_estimator("two", alpha=0.001, max_interaction_order=None).set_params(
        costs=None
    )
    model = estimator.fit(X, y).at(10_000)
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.95
    _, _, _, auc, *_ = read_html_table(write_and_read_report(model, X, y, tmp_path), "scores")[0]
    assert float(auc.split()[0]) < 0.7
    with pytest.raises(InputError, match="is its training table"):
        write_report(model, X, y, tmp_path / "report.html", held_out=True)


def test_write_report_scores_held_out_rows_directly_and_shows_drift(tmp_path):
    model, X = get_fitted_model("two"), make_table(200, seed=5)
    y = make_target(X, "two")
    with pytest.warns(DataWarning, match="held_out=True"):
        write_report(model, X, y, tmp_path / "report.html")
    X[SCRIPT] += 2
    page = write_and_read_report(model, X, y, tmp_path, held_out=True)
    auc = float(dict(read_html_table(page, "metrics"))["AUC"].split()[0])
    assert_allclose(auc, roc_auc_score(y, model.predict_proba(X)[:, 1]), atol=5e-4)
    shifts = {name: shift for name, shift, _ in read_html_table(page, "drift")}
    assert (shifts[SCRIPT], shifts[SPECIAL_CHARACTERS]) == ("large", "")


def test_count_weights_set_the_densities_and_the_target_summary(tmp_path):
    X = pd.DataFrame({"band": list("AABBCC")})
    y, counts = pd.Series(["good", "bad"] * 3), [490, 10, 240, 60, 100, 100]
    model = make_estimator("two").set_params(costs=None).fit(X, y, sample_weight=counts)
    page = write_and_read_report(model, X, y, tmp_path, sample_weight=counts)
    assert any('"good" 830 (83.0%)' in text for text in find_texts("p", page))
    percentages = [int(text[:-1]) for text in find_texts("text", page) if text.endswith("%")]
    assert_allclose(percentages, [50, 30, 20], atol=1)


def test_scorecard_page_lists_the_points_of_every_bin():
    X = make_table()
    model = ScorecardClassifier(10, alpha=0.1, cv=2).fit(X, make_target(X, "two"))
    rows = read_html_table(render_page("", build_summary_blocks(model)), "points")
    actual = pd.DataFrame(rows).replace({0: {"": None}}).ffill()
    expected = model.table_[["feature", "count", "points"]].astype(str)
    assert sorted(actual[[0, 2, 4]].to_numpy().tolist()) == sorted(expected.to_numpy().tolist())


@pytest.mark.parametrize("name", ["fitted-two", "fitted-several", "constant-number"])
def test_notebook_summary_shows_size_and_escapes_names(name):
    model = MODELS[name]()
    summary = model._repr_mimebundle_()["text/html"]
    assert f"<b>{model.n_weights_} weight" in summary
    assert set(model.used_features_) <= set(find_texts("td", summary))
    assert f">{SCRIPT}</td>" not in summary


def test_pages_do_not_import_matplotlib():
    code = "import sys, secateur.report.pages.model; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_page_fits_desktop_and_phone_in_chromium(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    title = f"{SCRIPT} in {SPECIAL_CHARACTERS}"
    write_page(
        tmp_path / "report.html", title, build_model_blocks(get_comparison("two"), make_table())
    )
    # The report runs no script, so a second page embeds it and records what the browser rendered.
    (tmp_path / "frames.html").write_text(
        """<!doctype html><meta charset="utf-8"><body>
        <iframe src="report.html" width="1100"></iframe>
        <iframe src="report.html" width="360"></iframe>
        <script>onload = () => {
            document.body.textContent = JSON.stringify([0, 1].map(index => {
                const page = frames[index].document, root = page.documentElement;
                page.querySelectorAll("details").forEach(details => details.open = true);
                return {
                    scripts: page.scripts.length,
                    title: page.querySelector("h1").textContent,
                    overflow: root.scrollWidth - root.clientWidth,
                    charts_are_legible: page.querySelector("#terms svg").clientWidth > 270,
                };
            }));
        }</script>"""
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", "--dump-dom", f"--user-data-dir={tmp_path}/profile"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    expected = {"scripts": 0, "title": title, "overflow": 0, "charts_are_legible": True}
    assert json.loads(find_texts("body", dom)[0]) == [expected, expected]


@pytest.mark.parametrize("event_index", [0, 1])
def test_scorecard_page_shows_the_event_class_throughout(tmp_path, event_index):
    X, X_test = make_table(), make_table(200, seed=2)
    y, y_test = make_target(X, "two"), make_target(X_test, "two")
    event = np.unique(y)[event_index]
    model = ScorecardClassifier(10, alpha=0.1, cv=2, costs={event: 5}).fit(X, y)
    write_report(model, X_test, y_test, tmp_path / "page.html", held_out=True)
    page = html.unescape((tmp_path / "page.html").read_text())
    assert f'predicts the probability of "{event}"' in page
    assert f"ROC of {event}" in page
    assert "Decision threshold, 0.167" in page
    assert f'by decreasing probability of "{event}"' in page


def test_sampling_noise_is_not_reported_as_drift(tmp_path):
    X = make_table(30, seed=2)
    page = write_and_read_report(
        get_fitted_model("number"), X, make_target(X, "number"), tmp_path, held_out=True
    )
    _, shifts, indices = zip(*read_html_table(page, "drift"), strict=True)
    assert max(map(float, indices)) > 0.1
    assert not any(shifts)
