"""`DeepBeliefClassifier`: RBMs trained layer by layer, then fine-tuned as one network."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from secateur.nn import adam
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.losses import SOFTMAX
from secateur.preprocessing.input_table import TableLike
from secateur.rbm.chunked_array import ChunkedArray, Matrix
from secateur.rbm.estimator import RBM
from secateur.rbm.fitted_state import MATRIX_RULES, RandomStateLike, make_generator, validate_matrix
from secateur.rbm.settings import MAX_AUTO_BATCH_SIZE, resolve_epoch_count
from secateur.utils.errors import InputError
from secateur.utils.estimator_parameters import deserialize_parameters, serialize_parameters
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_choice, check_integer, check_real

# Tuned on MNIST and scikit-learn's digits.
PRETRAINING_UPDATES = 6_000
FINE_TUNING_UPDATES = 12_000
MAX_AUTO_EPOCHS = 100
MIN_BATCH_SIZE = 16
MAX_BATCH_SIZE = 128
BATCHES_PER_EPOCH = 20  # within those limits
LEARNING_RATE = 0.003
WEIGHT_DECAY = 0.3  # divided by the number of samples
DROPOUT_PER_FEATURE = 0.001
MAX_AUTO_DROPOUT = 0.3


class DeepBeliefClassifier(ClassifierMixin, BaseEstimator):
    """A stack of RBMs under a softmax layer, fine-tuned by Adam on the cross-entropy.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(500, 500)
        The number of hidden units of each RBM, from the input up.
    visible : {"auto", "binary", "gaussian"}, default="auto"
        The first RBM's units. "auto" is "binary" if X lies in [0, 1], else "gaussian".
    l1 : float, default=0.0
        The RBMs' L1 penalty. Fine-tuning does not preserve their zeros.
    l2 : float, default=0.0
        The RBMs' L2 penalty.
    pretrain_iter : int or "auto", default="auto"
        The epochs of each RBM. "auto" is about 6,000 updates, in at most 100 epochs.
    n_iter : int or "auto", default="auto"
        The epochs of fine-tuning. "auto" is about 12,000 updates, in at most 100 epochs.
    dropout : float or "auto", default="auto"
        The input dropout rate in fine-tuning. "auto" is 0.001 per feature, up to 0.3.
    verbose : int, default=0
        If non-zero, write each pretraining epoch's error to standard error.
    random_state : int, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    rbms_ : list of RBM
        The RBMs before fine-tuning. The first imputes missing values.
    coefs_ : list of ndarray
        The fine-tuned weights, as in scikit-learn's MLP with logistic activation.
    intercepts_ : list of ndarray
        The fine-tuned biases.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (500, 500),
        *,
        visible: str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        pretrain_iter: int | str = "auto",
        n_iter: int | str = "auto",
        dropout: float | str = "auto",
        verbose: int = 0,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.visible = visible
        self.l1 = l1
        self.l2 = l2
        self.pretrain_iter = pretrain_iter
        self.n_iter = n_iter
        self.dropout = dropout
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Train each RBM on the hidden probabilities of the one below, then fine-tune on y.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Numeric training data, with NaN for a missing value.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        DeepBeliefClassifier
            This estimator.
        """
        self.__dict__.pop("coefs_", None)  # a fit that fails leaves no model
        sizes = self._check_parameters()
        X, y = validate_data(self, X, y, **MATRIX_RULES)
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("`y` must contain at least two classes, got only one class.")
        rng = make_generator(self.random_state)
        with limit_blas_threads():
            self.rbms_ = self._pretrain_layers(X, sizes, rng)
            network = self._fine_tune(X, targets, rng)
        coefs, self.intercepts_ = network.coefs, network.intercepts
        if (scale := self.rbms_[0].visible_scale_) is not None:
            coefs[0] = coefs[0] / scale[:, None]
            self.intercepts_[0] = self.intercepts_[0] - self.rbms_[0].visible_mean_ @ coefs[0]
        self.coefs_ = coefs
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each of `classes_`.
        """
        check_is_fitted(self)
        first = self.rbms_[0]
        model = first._get_parameters()
        transform = first._make_transform(first.visible_scale_)
        network = DenseNetwork(self.coefs_, self.intercepts_, "logistic")

        def compute_outputs(visible: np.ndarray) -> np.ndarray:
            inputs = model.impute_missing(visible)
            if transform.scale is not None:  # the data's units, with the tails still compressed
                inputs = transform.center + inputs * transform.scale
            return network.compute_outputs(inputs)

        samples = ChunkedArray(validate_matrix(self, X, reset=False), transform)
        return softmax(samples.map_chunks(compute_outputs).astype(np.float64), axis=1)

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _check_parameters(self) -> list[int]:
        """Return the layer sizes."""
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not sizes:
            raise InputError("`hidden_layer_sizes` must have one size for each RBM, and is empty.")
        for size in sizes:
            check_integer("hidden_layer_sizes", size)
        check_choice("visible", self.visible, ("auto", "binary", "gaussian"))
        check_integer("pretrain_iter", self.pretrain_iter, 0, allow=["auto"])
        check_integer("n_iter", self.n_iter, allow=["auto"])
        check_real("dropout", self.dropout, 0, 1, allow=["auto"])
        return sizes

    def _pretrain_layers(self, X: Matrix, sizes: list[int], rng: np.random.Generator) -> list[RBM]:
        n_batches = X.shape[0] / MAX_AUTO_BATCH_SIZE
        n_epochs = resolve_epoch_count(
            self.pretrain_iter, n_batches, PRETRAINING_UPDATES, MAX_AUTO_EPOCHS
        )
        rbms: list[RBM] = []
        for size in sizes:
            if rbms:
                X = rbms[-1]._compute_hidden_means(X)
            rbm = RBM(
                size,
                l1=self.l1,
                l2=self.l2,
                visible="binary" if rbms else self.visible,
                n_iter=n_epochs,
                verbose=self.verbose,
                random_state=int(rng.integers(2**31)),
            )
            rbms.append(rbm._fit_feature_extractor(X))
        return rbms

    def _fine_tune(self, X: Matrix, targets: np.ndarray, rng: np.random.Generator) -> DenseNetwork:
        """Return the trained network, which reads the first RBM's visible units."""
        models = [rbm._get_parameters() for rbm in self.rbms_]
        n_classes = len(self.classes_)
        initial = DenseNetwork(
            [
                *(model.weights for model in models),
                np.zeros((len(models[-1].hidden_bias), n_classes)),
            ],
            [*(model.hidden_bias for model in models), np.zeros(n_classes)],
            "logistic",
        )
        samples = self.rbms_[0]._convert_samples(X)
        n_samples, n_features = X.shape
        auto_dropout = min(DROPOUT_PER_FEATURE * n_features, MAX_AUTO_DROPOUT)
        dropout = auto_dropout if self.dropout == "auto" else float(self.dropout)
        batch_size = min(max(n_samples // BATCHES_PER_EPOCH, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        n_batches = math.ceil(n_samples / batch_size)
        n_epochs = resolve_epoch_count(self.n_iter, n_batches, FINE_TUNING_UPDATES, MAX_AUTO_EPOCHS)

        def iter_batches() -> Iterator[adam.Batch]:
            for _ in range(n_epochs):
                for indices in np.array_split(rng.permutation(n_samples), n_batches):
                    inputs = models[0].impute_missing(samples.take_rows(indices))
                    inputs *= rng.random(inputs.shape, np.float32) >= dropout
                    yield inputs / (1 - dropout), targets[indices], np.ones(len(indices))

        learning_rates = np.linspace(LEARNING_RATE, 0, n_epochs * n_batches, endpoint=False)
        return adam.train_dense(
            initial, SOFTMAX, iter_batches(), learning_rates, WEIGHT_DECAY / n_samples
        )

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON state and the tensors. The keys are part of the model file format."""
        check_is_fitted(self)
        tensors = {f"coef.{index}": coef for index, coef in enumerate(self.coefs_)}
        tensors |= {f"intercept.{index}": bias for index, bias in enumerate(self.intercepts_)}
        rbm_states = []
        for index, rbm in enumerate(self.rbms_):
            rbm_state, rbm_tensors = rbm.to_state()
            rbm_states.append(rbm_state)
            tensors |= {f"rbm.{index}.{key}": tensor for key, tensor in rbm_tensors.items()}
        state = {
            "options": serialize_parameters(self.get_params())["parameters"],
            "columns": getattr(self, "feature_names_in_", None),
            "classes": self.classes_,
            "class_dtype": self.classes_.dtype.str,
            "rbms": rbm_states,
        }
        return state, tensors

    @classmethod
    def from_state(cls, state: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        """Return the estimator that `to_state` serialized."""
        model = cls(**deserialize_parameters({"parameters": state["options"], "mappings": {}}))
        model.rbms_ = []
        for index, rbm_state in enumerate(state["rbms"]):
            prefix = f"rbm.{index}."
            rbm_tensors = {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}
            model.rbms_.append(RBM.from_state(rbm_state, rbm_tensors))
        layers = range(len(model.rbms_) + 1)
        model.coefs_ = [tensors[f"coef.{index}"] for index in layers]
        model.intercepts_ = [tensors[f"intercept.{index}"] for index in layers]
        model.classes_ = np.array(state["classes"], state["class_dtype"])
        model.n_features_in_ = len(model.coefs_[0])
        if state["columns"] is not None:
            model.feature_names_in_ = np.array(state["columns"], object)
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags
