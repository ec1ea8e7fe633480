import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from secateur.data.fonts import make_builtin_letters
from secateur.data.rbm_dataset import RBMDataset, RBMDatasetReader

INK = np.pad(np.random.default_rng(0).random((3, 4, 6)) < 0.5, ((0, 0), (1, 1), (1, 1)))
BYTES = INK.astype(np.uint8) * 255
ROWS = INK.reshape(3, -1)


def read_dataset(path, validation=None, **options):
    return RBMDatasetReader(lambda _: None, **options).read_dataset(path, validation)


def write_image_directory(tmp_path, images, suffix="png"):
    for number, pixels in enumerate(images):
        (tmp_path / "images" / str(number)).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "images" / str(number) / f"image.{suffix}")
    return tmp_path / "images"


@pytest.mark.parametrize(
    ("images", "suffix"),
    [
        (BYTES, "png"),
        (255 - BYTES, "BMP"),
        (~INK, "png"),
        (np.stack([255 - BYTES] * 3, axis=-1), "tif"),
        (INK.astype(np.uint16) * 65535, "png"),
        (np.stack([0 * BYTES] * 3 + [BYTES], axis=-1), "png"),
        (np.stack([0 * BYTES + 255] * 3 + [BYTES], axis=-1), "png"),
    ],
    ids=["on black", "on white", "1 bit", "colour", "16 bits", "black on clear", "white on clear"],
)
def test_foreground_is_one_in_every_image_format(tmp_path, images, suffix):
    directory = write_image_directory(tmp_path, images, suffix)
    (directory / "notes.txt").write_text("not an image")
    (directory / "._image.png").write_text("nor this")
    dataset = read_dataset(directory)
    assert_array_equal(dataset.training, ROWS)
    assert dataset.shape == (6, 8)
    assert_array_equal(
        read_dataset(directory, ink="dark").training,
        1 - read_dataset(directory, ink="light").training,
    )


def test_mismatched_or_corrupt_image_is_named(tmp_path):
    directory = write_image_directory(tmp_path, [np.zeros((9, 9), np.uint8), *BYTES])
    with pytest.raises(ValueError, match=r"0.image.png is 9x9 and most images are 6x8"):
        read_dataset(directory)
    assert_array_equal(read_dataset(directory, shape=(6, 8)).training[1:], ROWS)
    with pytest.raises(ValueError, match="limit"):
        read_dataset(directory, shape=(1000, 1000))
    (directory / "cut.png").write_bytes((directory / "1" / "image.png").read_bytes()[:45])
    with pytest.raises(ValueError, match=r"cut\.png cannot be read"):
        read_dataset(directory, shape=(6, 8))


def test_npz_test_array_is_validation_set(tmp_path):
    path = tmp_path / "digits.npz"
    np.savez_compressed(path, y_train=[1, 2], x_test=BYTES[2:], x_train=BYTES[:2], y_test=[3])
    for dataset in read_dataset(path), read_dataset(path, validation=path):
        assert_array_equal(np.vstack([dataset.training, dataset.validation]), ROWS)
        assert dataset.split_validation(0.5, 0) is dataset


def test_a_npy_file_stays_mapped_and_a_sparse_one_sparse(tmp_path):
    np.save(tmp_path / "rows.npy", INK[..., None].astype(np.float32))
    mapped = read_dataset(tmp_path / "rows.npy").split_validation(0.4, 0)
    assert isinstance(mapped.training, np.memmap)
    assert_array_equal(np.vstack([mapped.training, mapped.validation]), ROWS)
    scipy.sparse.save_npz(tmp_path / "rows.npz", scipy.sparse.coo_array(ROWS))
    assert_array_equal(read_dataset(tmp_path / "rows.npz").training.toarray(), ROWS)


def test_validation_split_partitions_rows():
    dataset = RBMDataset(np.arange(100)[:, None], None, None).split_validation(0.1, 0)
    assert len(dataset.validation) == 10
    assert sorted([*dataset.training.flat, *dataset.validation.flat]) == list(range(100))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}, {}]]), "Python objects"),
        (np.zeros(5), "of shape"),
        (np.zeros((0, 5)), "of shape"),
        (np.array([["a", "b"]]), "numbers"),
        (np.full((2, 2), 16, np.uint8), "`divide=255`"),
    ],
)
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_invalid_array_raises(tmp_path, array, message, suffix):
    (np.save if suffix == "npy" else np.savez)(tmp_path / f"rows.{suffix}", array)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / f"rows.{suffix}", visible="binary")


def test_duplicate_rows_stay_on_one_side():
    rows = np.repeat(np.random.default_rng(0).integers(2, size=(40, 30)), 5, axis=0)
    dataset = RBMDataset(pd.DataFrame(rows), None, None).split_validation(0.1, 0)
    assert len(dataset.validation) == 20
    assert dataset.training.merge(dataset.validation).empty


def test_naturally_repeated_rows_are_split():
    rows = np.random.default_rng(0).integers(2, size=(1000, 5))
    dataset = RBMDataset(rows, None, None).split_validation(0.1, 0)
    assert len(dataset.validation) == 100
    assert len(np.unique(dataset.validation, axis=0)) > 20


@pytest.mark.parametrize("suffix", ["fasta", "FA.gz"])
def test_alignment_has_one_categorical_column_per_site(tmp_path, suffix):
    content = b"\xef\xbb\xbf;comment\r\n>first one\r\nAC\r\n-\r\n\r\n>second\r\nn.c\r\n"
    path = tmp_path / f"family.{suffix}"
    path.write_bytes(gzip.compress(content) if suffix.endswith("gz") else content)
    frame = read_dataset(path).training
    assert frame.to_numpy().tolist() == [list("AC-"), list("N-C")]
    assert list(frame.site1.cat.categories) == list("-ACN")


@pytest.mark.parametrize(
    ("content", "message"),
    [(">a\nAC\n>b\nA\n", '"b" has 1 sites'), ("AC\n", ">name"), (">a\n", "empty")],
)
def test_invalid_alignment_raises(tmp_path, content, message):
    (tmp_path / "family.fa").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / "family.fa")


def test_table_is_scaled_and_matched_to_validation_columns(tmp_path):
    path, other = tmp_path / "rows.csv", tmp_path / "other.csv"
    path.write_text("name,a,b\nx,0,255\ny,51,\nz,0,0\n")
    other.write_text("b,a\n255,0\n0,51\n")
    with pytest.raises(ValueError, match=r'255 in column "b".*divide=255'):
        read_dataset(path, drop=("name",), visible="binary")
    dataset = read_dataset(path, other, drop=("name",), divide=255)
    assert_allclose(dataset.training, [[0, 1], [0.2, np.nan], [0, 0]])
    assert_allclose(dataset.validation, [[0, 1], [0.2, 0]])


def test_mismatched_shapes_raise(tmp_path):
    np.save(tmp_path / "a.npy", INK)
    np.save(tmp_path / "b.npy", INK.swapaxes(1, 2))
    with pytest.raises(ValueError, match="training samples' shape"):
        read_dataset(tmp_path / "a.npy", tmp_path / "b.npy")
    with pytest.raises(ValueError, match="25 pixels"):
        read_dataset(tmp_path / "a.npy", shape=(5, 5))


def test_builtin_letters_are_uncropped_and_disjoint():
    training, validation = make_builtin_letters()
    images = np.vstack([training, validation]).reshape(-1, 29, 29)
    assert images.sum(axis=(1, 2)).min() > 10
    assert not images[:, [0, -1]].any()
    assert not images[:, :, [0, -1]].any()
    assert not {row.tobytes() for row in training} & {row.tobytes() for row in validation}


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_rotated_image_keeps_its_aspect_ratio(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise to display
    Image.fromarray(np.rot90(BYTES[0])).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    dataset = read_dataset(tmp_path)
    assert dataset.shape == INK.shape[1:]
    assert_array_equal(dataset.training, ROWS[:1])


@pytest.mark.parametrize(("training_peak", "test_peak", "divisor"), [(255, 51, 255), (100, 200, 1)])
def test_validation_bytes_share_the_training_scale(tmp_path, training_peak, test_peak, divisor):
    pixels = ROWS.astype(np.uint8)
    np.savez(tmp_path / "a.npz", x_train=pixels * training_peak, x_test=pixels * test_peak)
    assert_allclose(read_dataset(tmp_path / "a.npz").validation, ROWS * test_peak / divisor, 1e-6)


def test_identifiers_are_excluded_with_a_message(tmp_path):
    numbers, messages = np.arange(60), []
    columns = {"respondent_id": numbers, "email": [f"a{number}@b" for number in numbers]}
    frame = pd.DataFrame(columns | {"age": numbers + 18, "vote": ["yes", "no"] * 30})
    frame.to_csv(path := tmp_path / "poll.csv", index=False)
    dataset = RBMDatasetReader(messages.append).read_dataset(path, path)
    assert list(dataset.training) == list(dataset.validation) == ["age", "vote"]
    assert 'Excluded as identifiers: "respondent_id", "email".' in messages
