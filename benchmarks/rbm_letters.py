"""The RBM article's three penalties on its letters, and L1 with the automatic settings."""

import warnings

import numpy as np
from harness import print_table
from images import load_letters

from secateur import RBM
from secateur.articles.rbm import EXPERIMENTS, SETTINGS
from secateur.data.fonts import ARIAL_LIKE_FONTS, draw_letters


def iter_rows(letters, validation):
    models = {item.name: RBM(**SETTINGS, **item.penalty, n_iter=1000) for item in EXPERIMENTS}
    models["L1 0.005, automatic settings"] = RBM(100, l1=0.005)
    for name, rbm in models.items():
        weights = rbm.fit(letters).components_
        errors = rbm.reconstruction_error(letters), rbm.reconstruction_error(validation)
        inked_sparsity = np.mean(weights[:, letters.any(axis=0)] == 0)
        yield (
            name,
            *errors,
            f"{rbm.sparsity_:.1%}",
            f"{inked_sparsity:.1%}",
            float(abs(weights).max()),
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Contrastive divergence")
    letters = load_letters()
    header = "Training error", "Validation error", "Zeros", "Zeros, inked pixels", "Largest weight"
    print_table("Letters", ("Penalty", *header), iter_rows(letters, draw_letters(ARIAL_LIKE_FONTS)))
