"""`secateur reproduce rbm`."""

from dataclasses import replace
from json import dumps
from pathlib import Path

from secateur.cli.commands.rbm import parse_shape
from secateur.cli.console import print_message, print_result, print_table, show_progress
from secateur.cli.option_types import PositiveInt, Seed
from secateur.utils.atomic_write import check_output_path
from secateur.utils.errors import InputError
lazy from secateur.articles import rbm as article
lazy from secateur.cli.outputs import REPORT_FILE_NAME
lazy from secateur.data import fonts
lazy from secateur.data.rbm_dataset import RBMDataset, RBMDatasetReader
lazy from secateur.report.pages.html import write_page

VALIDATION_FRACTION = 0.1


def reproduce_rbm(
    *,
    data: Path | None = None,
    validation: Path | None = None,
    shape: str | None = None,
    epochs: PositiveInt = 1000,
    out: Path = Path("secateur-out"),
    seed: Seed = 0,
    json: bool = False,
) -> None:
    """RBMs with no penalty, L2 and L1, on letters.

    Parameters
    ----------
    data
        A directory or an array of images. The default is letters in matplotlib's fonts.
    validation
        Other images to score on. The default is letters in other fonts for images of 29x29, and
        a tenth of the images otherwise.
    shape
        HEIGHTxWIDTH of a sample as an image. A directory's images are resized to it.
    epochs
        The passes over the images. The article uses 1000, and 5000 for its last figure.
    out
        The output directory, for report.html.
    seed
        The random seed.
    json
        Print one JSON object instead of the table.
    """
    report_path = out / REPORT_FILE_NAME
    check_output_path(report_path, [data, validation])
    if data is not None:
        dataset, source = _read_dataset(data, validation, parse_shape(shape), seed)
    elif validation or shape:
        raise InputError("--validation and --shape require --data, the images that they describe.")
    else:
        dataset = RBMDataset(*fonts.make_builtin_letters(), fonts.SHAPE)
        source = "Trained on letters rendered in one font, and validated on two others."
    if dataset.shape is None or dataset.validation is None:
        raise InputError(
            "The experiments require at least ten images. Pass more, or their --shape."
        )

    with show_progress("Training three RBMs") as progress:
        results = article.run_experiments(dataset, epochs, seed, progress)
    write_page(report_path, article.TITLE, article.build_blocks(results, dataset.shape, source))
    if json:
        print(dumps(article.to_json(results)))
    else:
        table = article.build_table(results)
        print_result(source)
        print_table(table.header, table.rows)
        print_result(article.CAVEAT)
    print_message(f"Saved {report_path}, with the filters side by side.")


def _read_dataset(
    data: Path, validation: Path | None, shape: tuple[int, int] | None, seed: int
) -> tuple[RBMDataset, str]:
    """Return the images, and a sentence that describes them."""
    dataset = RBMDatasetReader(print_message, "binary", shape).read_dataset(data, validation)
    if dataset.validation is None and dataset.shape == fonts.SHAPE:
        dataset = replace(dataset, validation=fonts.draw_letters(fonts.ARIAL_LIKE_FONTS))
        description = "letters rendered in three of matplotlib's fonts"
    else:
        dataset = dataset.split_validation(VALIDATION_FRACTION, seed)
        description = "other images"
    return dataset, f"Trained on {data.resolve().name}, and validated on {description}."
