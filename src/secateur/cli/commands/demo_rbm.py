"""The RBM part of `secateur demo`."""

from pathlib import Path

from secateur.cli.commands.rbm import train_and_save
from secateur.cli.console import print_result, print_table
lazy from secateur.data import fonts
lazy from secateur.data.rbm_dataset import RBMDataset
lazy from secateur.rbm.estimator import RBM


def run_rbm_demo(output_directory: Path) -> None:
    """Train a sparse RBM on rendered letters, and write it to the subdirectory "rbm"."""
    dataset = RBMDataset(*fonts.make_builtin_letters(), fonts.SHAPE)
    model = RBM(64, l1=0.015, n_iter=300)
    directory = output_directory / "rbm"
    table = train_and_save(model, dataset, directory, "A sparse RBM of letters").build_table()
    print_result("An RBM with an L1 penalty, trained on one font and validated on two others:")
    print_table(table.header, table.rows)
