"""RBMs of 500 hidden units on MNIST: speed and likelihood beside peers, pruning and stacking.

    python benchmarks/rbm_mnist.py [--full] [measure_epoch] [measure_learning]
                                   [measure_published] [measure_deep_belief] [measure_peers]

The last two run only by name or with `--full`. `measure_peers` includes learnergy if it is
installed. `measure_epoch` needs two idle cores: on a busy machine, two BLAS threads are very slow.
"""

from functools import cache, partial
from importlib.util import find_spec

import numpy as np
from harness import get_data_path, measure_call, print_table, select_benchmarks, time_call
from images import load_mnist
from scipy.ndimage import maximum_filter
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits
lazy import torch
lazy from learnergy.models.bernoulli import RBM as LearnergyRBM

from secateur import RBM, DeepBeliefClassifier

N_HIDDEN = 500
N_TIMED_SAMPLES = 10_000


@cache
def load_training():
    """Return the 60,000 training images, binarized once by sampling."""
    gray, _ = load_mnist("train")
    return (np.random.default_rng(0).random(gray.shape, np.float32) < gray).astype(np.float32)


@cache
def load_published():
    with np.load(get_data_path("rbm_cd25.npz")) as file:
        return dict(file)


def format_likelihood(rbm):
    result = rbm.log_likelihood(load_published()["x_test"], random_state=0)
    return f"{result.mean:.2f} ± {result.stderr:.2f}"


def measure_epoch():
    def iter_rows():
        sparse = load_training()[:N_TIMED_SAMPLES]
        dilated = maximum_filter(sparse.reshape(-1, 28, 28), (1, 3, 4)).reshape(-1, 784)
        for X in (sparse, dilated):
            for batch_size in (10, 100):
                row = [f"{X.mean():.0%}", batch_size]
                for n_threads in (1, 2):
                    options = {"batch_size": batch_size, "n_iter": 1, "random_state": 0}
                    with threadpool_limits(n_threads):
                        _, peer_seconds = time_call(
                            partial(BernoulliRBM(N_HIDDEN, **options).fit, X)
                        )
                    rbm = RBM(N_HIDDEN, n_jobs=n_threads, **options)
                    row += [time_call(partial(rbm.fit, X), repeats=2)[1], peer_seconds]
                yield *row, f"{min(row[3::2]) / min(row[2::2]):.1f}×"

    header = "Secateur, 1 thread", "BernoulliRBM, 1", "Secateur, 2", "BernoulliRBM, 2"
    print_table("One epoch, seconds", ("Pixels on", "Batch", *header, "Best to best"), iter_rows())


@threadpool_limits.wrap(1)
def measure_learning():
    def iter_rows():
        for n_iter in (1, "auto"):
            fit = measure_call(partial(RBM(N_HIDDEN, n_iter=n_iter).fit, load_training()))
            yield fit.result.n_iter_, fit.cpu_seconds, format_likelihood(fit.result)

    print_table("Secateur", ("Epochs", "CPU seconds", "Test log-likelihood"), iter_rows())


@threadpool_limits.wrap(1)
def measure_peers():
    def iter_rows():
        X = load_training()
        peer = BernoulliRBM(N_HIDDEN, random_state=0)
        seconds = measure_call(partial(peer.fit, X)).cpu_seconds
        parameters = peer.components_, peer.intercept_visible_, peer.intercept_hidden_
        yield "BernoulliRBM", seconds, format_likelihood(RBM.from_parameters(*parameters))
        if find_spec("learnergy"):
            torch.set_num_threads(1)
            torch.manual_seed(0)
            dataset = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.zeros(len(X)))
            peer = LearnergyRBM(784, N_HIDDEN)
            seconds = measure_call(partial(peer.fit, dataset)).cpu_seconds
            parameters = (tensor.detach().numpy() for tensor in (peer.W.T, peer.a, peer.b))
            yield "learnergy", seconds, format_likelihood(RBM.from_parameters(*parameters))

    print_table(
        "Peers, with defaults", ("Model", "CPU seconds", "Test log-likelihood"), iter_rows()
    )


@threadpool_limits.wrap(1)
def measure_published():
    def iter_rows():
        file = load_published()
        rbm = RBM.from_parameters(file["weights"].T, file["visible_bias"], file["hidden_bias"])
        yield "0%", 0, format_likelihood(rbm)
        for sparsity, n_iter in ((0.7, 0), (0.9, 5)):
            pruned = rbm.prune(load_training(), sparsity, n_iter=n_iter)
            yield f"{pruned.sparsity_:.0%}", n_iter, format_likelihood(pruned)

    header = "Zeros", "Epochs of retraining", "Test log-likelihood"
    print_table("The published CD25 model (−86.34), pruned", header, iter_rows())


@threadpool_limits.wrap(1)
def measure_deep_belief():
    model = DeepBeliefClassifier()
    seconds = measure_call(partial(model.fit, *load_mnist("train"))).cpu_seconds
    row = "784-500-500-10, defaults", f"{1 - model.score(*load_mnist('test')):.2%}", seconds
    print_table("DeepBeliefClassifier", ("Model", "Test error", "CPU seconds"), [row])


if __name__ == "__main__":
    for benchmark in select_benchmarks(
        measure_epoch,
        measure_learning,
        measure_published,
        slow=[measure_deep_belief, measure_peers],
    ):
        benchmark()
