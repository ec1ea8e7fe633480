"""Redraw docs/images/terms.png and network.png from a default model of customer churn."""

from pathlib import Path

from harness import get_data_path

from secateur import PrunedMLPClassifier
from secateur.data.table import read_table
from secateur.report import figures

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
N_TERMS = 4

if __name__ == "__main__":
    X = read_table(get_data_path("tabarena/Bank_Customer_Churn.csv.gz"))
    y = X.pop("churn").astype(str).map({"No": "Stay", "Yes": "churn"})  # "churn" sorts second
    model = PrunedMLPClassifier().fit(X, y)
    print(f"{model.n_weights_} weights, {len(model.term_features_)} terms")
    figures.plot_terms(model, X, max_terms=N_TERMS).savefig(IMAGE_DIRECTORY / "terms.png", dpi=130)
    figures.plot_network(model, X=X).figure.savefig(IMAGE_DIRECTORY / "network.png", dpi=150)
