"""Test score against size, against gradual magnitude pruning with PyTorch and Adam."""

import numpy as np
import torch
from harness import print_table, time_call
from sklearn.metrics import r2_score, roc_auc_score
from tables import Task, add_scaling, load_tuning_tables
from torch.nn.utils import prune

SIZES = (150, 80, 40, 20)
WEIGHT_DECAYS = (1e-4, 1e-3, 1e-2)


def prune_gradually(train: Task, test: Task, decay: float) -> list[float]:
    """Train 16 ReLU units, then prune a fifth of the weights and biases every 100 steps."""
    encoder = add_scaling("passthrough")[0].fit(train.X)
    X, X_test = (torch.tensor(encoder.transform(t.X)).float() for t in (train, test))
    if train.is_classification:
        y, y_test = (t.y.to_numpy() == train.y.max() for t in (train, test))
        loss, score = torch.nn.BCEWithLogitsLoss(), roc_auc_score
    else:
        y, y_test = ((t.y.to_numpy() - train.y.mean()) / train.y.std() for t in (train, test))
        loss, score = torch.nn.MSELoss(), r2_score
    y = torch.tensor(y).float()
    torch.manual_seed(0)
    first, last = torch.nn.Linear(X.shape[1], 16), torch.nn.Linear(16, 1)
    network = torch.nn.Sequential(first, torch.nn.ReLU(), last, torch.nn.Flatten(0))
    optimizer = torch.optim.Adam(network.parameters(), 0.01, weight_decay=decay)

    def run_steps(steps: int) -> None:
        for rows in torch.randint(len(X), (steps, 256)):
            optimizer.zero_grad()
            loss(network(X[rows]), y[rows]).backward()
            optimizer.step()

    run_steps(1000)
    size, scores = sum(p.numel() for p in network.parameters()), []
    parameters = [(first, "weight"), (first, "bias"), (last, "weight")]
    for target_size in SIZES:
        while size > target_size:
            count = min(size - target_size, size // 5)
            prune.global_unstructured(parameters, prune.L1Unstructured, amount=count)
            size -= count
            run_steps(100)
        scores.append(score(y_test, network(X_test).detach()))
    return scores


def compare_methods(train: Task, test: Task) -> np.ndarray:
    model, secateur_seconds = time_call(lambda: train.make_estimator().fit(train.X, train.y))
    scores, peer_seconds = time_call(
        lambda: [prune_gradually(train, test, decay) for decay in WEIGHT_DECAYS]
    )
    return np.array(
        [
            [*(test.score(model.at(n)) for n in SIZES), secateur_seconds],
            [*np.max(scores, 0), peer_seconds],
        ]
    )


def iterate_results():
    results = []
    for name, task in [*load_tuning_tables().items(), ("mean", None)]:
        results.append(
            compare_methods(*next(task.iterate_folds())) if task else np.mean(results, axis=0)
        )
        for method, (*scores, seconds) in zip(("Secateur", "magnitude"), results[-1], strict=True):
            yield [name, method, *scores, f"{seconds:.1f}"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Table", "Method", *map(str, SIZES), "Seconds"]
    print_table(
        "Test AUC or R² by number of weights, on one fold and one thread", header, iterate_results()
    )
