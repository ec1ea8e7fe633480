"""The default RBM as a density model of small, clustered and categorical data.

python benchmarks/rbm_density.py [measure_binary] [measure_annealing] [measure_categorical]
"""

import numpy as np
import pandas as pd
from harness import get_data_path, measure_call, print_table, select_benchmarks
from images import load_letters
from rbm_reference import estimate_log_likelihood
from sklearn.cluster import KMeans
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from secateur import RBM
from secateur.data.formats.fasta import read_fasta
from secateur.data.rbm_dataset import RBMDataset
from secateur.rbm.annealing import estimate_log_z


def load_binary(name):
    if name == "letters":
        dataset = RBMDataset(load_letters(), None, None).split_validation(0.1, seed=0)
        return dataset.training, dataset.validation
    if name == "genome":
        with np.load(get_data_path("binary/genome.npz")) as file:
            return file["x_train"].astype(np.float32), file["x_test"].astype(np.float32)
    paths = (get_data_path(f"binary/{name}.{part}.csv.gz") for part in ("train", "test"))
    return tuple(pd.read_csv(path, header=None).to_numpy(np.float32) for path in paths)


def fit_default(X):
    measurement = measure_call(lambda: RBM().fit(X))
    return measurement.result, measurement.cpu_seconds


def compute_cluster_error(rbm, X, cluster_counts=(4, 8)):
    """Return the largest difference between a cluster's fractions of the samples and of X."""
    samples = rbm.sample(1000, random_state=0)
    errors = []
    for n_clusters in cluster_counts:
        kmeans = KMeans(n_clusters, n_init=2, random_state=0).fit(X)
        fractions = np.bincount(kmeans.predict(samples), minlength=n_clusters) / len(samples)
        errors.append(np.abs(fractions - np.bincount(kmeans.labels_) / len(X)).max())
    return ", ".join(f"{error:.3f}" for error in errors)


def measure_binary(names=("nltcs", "dna", "nips", "letters", "genome")):
    def iter_rows():
        for name in names:
            train, test = load_binary(name)
            rbm, seconds = fit_default(train)
            result = rbm.log_likelihood(test)
            reference = estimate_log_likelihood(rbm, train, test)
            estimate = f"{result.mean:.3f} ± {result.stderr:.2f}"
            error = compute_cluster_error(rbm, train) if name in ("letters", "genome") else ""
            yield (
                name,
                result.independent,
                estimate,
                reference,
                rbm.n_active_components_,
                seconds,
                error,
            )

    header = "Data", "Independent", "log_likelihood", "Reference", "Active units", "CPU seconds"
    print_table("Default fits", (*header, "Cluster error, k = 4, 8"), iter_rows())


def measure_annealing():
    train, test = load_binary("genome")
    rbm = RBM(20, n_iter=50).fit(train)
    exact = rbm.log_likelihood(test).log_z
    model = rbm._get_parameters()
    rows = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        log_z, stderr = estimate_log_z(model, rbm.cluster_means_, 128, 5000, rng, None)
        rows.append((seed, log_z - exact, stderr))
    print_table("Annealing on the genome, 20 hidden units", ("Seed", "Error", "stderr"), rows)


def measure_categorical():
    table = pd.read_csv(get_data_path("credit-g.csv")).select_dtypes(exclude="number")
    train, test = train_test_split(table.astype("category"), test_size=0.2, random_state=0)
    rbm, _ = fit_default(train)
    result = rbm.log_likelihood(test)
    accuracy = np.mean(
        [rbm.impute(test.assign(**{name: None}))[name] == test[name].astype(str) for name in test]
    )
    mode_accuracy = np.mean([test[name] == train[name].mode()[0] for name in test])
    rows = [
        ("Log-likelihood", result.mean, result.independent),
        ("Imputation", accuracy, mode_accuracy),
    ]
    print_table("credit-g's categorical columns", ("Measure", "RBM", "Baseline"), rows)

    alignment = read_fasta(get_data_path("kunitz.fasta.gz"))
    dataset = RBMDataset(alignment, None, None).split_validation(0.1, seed=0)
    rbm, seconds = fit_default(dataset.training)
    training = rbm.log_likelihood(dataset.training)
    validation = rbm.log_likelihood(dataset.validation, log_z=training)
    per_site = (
        np.array([training.mean, validation.mean, validation.independent]) / alignment.shape[1]
    )
    header = "Training", "Test", "Independent", "CPU seconds"
    print_table("Kunitz, nats per site", header, [(*per_site, seconds)])


if __name__ == "__main__":
    with threadpool_limits(1):
        for benchmark in select_benchmarks(measure_binary, measure_annealing, measure_categorical):
            benchmark()
