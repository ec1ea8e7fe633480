"""Synthetic inputs that no default was tuned on: tables, images and a language model."""

from pathlib import Path

import numpy as np
import pandas as pd
lazy import tokenizers
lazy import transformers


def make_orders(n_rows: int, n_numbers: int, seed: int = 1) -> pd.DataFrame:
    """Return numeric, date and categorical features, and the targets `spend` and `size`."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, n_numbers)) + rng.normal(size=(n_rows, 1))
    days, town = rng.integers(1500, size=n_rows), rng.zipf(1.3, n_rows) % 400
    channel = rng.integers(5, size=n_rows)
    spend = numbers[:, 0] * np.tanh(numbers[:, 1]) + np.sqrt(np.abs(numbers[:, 2])) + channel / 3
    spend += np.sin(days * 2 * np.pi / 365) + np.cos(town) / 2 + rng.normal(size=n_rows) / 2
    numbers[:, 3::3] = np.exp(numbers[:, 3::3])
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    return (
        pd.DataFrame(numbers.round(3))
        .add_prefix("measure ")
        .assign(
            ordered=pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
            town=pd.Series(town).map("town {}".format),
            channel=np.array(["web", "shop", "phone", "post", "agent"])[channel],
            spend=spend.round(2),
            size=np.array(["S", "M", "L", "XL"])[np.digitize(spend, [1, 2, 3])],
        )
    )


def make_claims(n_rows: int, n_numbers: int) -> pd.DataFrame:
    """Return the orders' features, an `id`, an `exposure`, and the targets `claims` and `risk`."""
    rng = np.random.default_rng(2)
    orders = make_orders(n_rows, n_numbers)
    return orders.drop(columns=["spend", "size"]).assign(
        id=[f"{index:08}" for index in range(n_rows)],
        exposure=rng.uniform(0.1, 1, n_rows).round(2),
        claims=rng.poisson(np.exp(orders["spend"] / 2 - 1)),
        risk=np.where(orders["spend"] > 2, "bad", "good"),
    )


def write_language_model(directory: Path, width: int) -> None:
    """Write a GPT-2 with random weights to `language-model`, and calibration text to `text.txt`."""
    words = [f"w{index}" for index in range(1000)]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=words[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    config = transformers.GPT2Config(
        vocab_size=len(words), n_embd=width, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0
    )
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(directory / "language-model")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        directory / "language-model"
    )
    lines = np.random.default_rng(1).choice(words, (200, 64))
    (directory / "text.txt").write_text("\n".join(map(" ".join, lines)))


def make_strokes(n_rows: int, side: int = 24) -> np.ndarray:
    """Return flat binary images, each of three short bars."""
    rng = np.random.default_rng(1)
    images = np.zeros((n_rows, side, side), np.float32)
    rows, offsets = np.arange(n_rows)[:, None], np.arange(side // 2)
    for bar in range(3):
        start, across = rng.integers(side // 2, size=(2, n_rows, 1))
        view = images.transpose(0, 2, 1) if bar % 2 else images
        view[rows, 2 * across, start + offsets] = view[rows, 2 * across + 1, start + offsets] = 1
    return images.reshape(n_rows, -1)
