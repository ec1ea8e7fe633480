"""Calibration text: passages of a text file, or the records of a JSON Lines file."""

import json
from pathlib import Path

import numpy as np
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from secateur.utils.errors import InputError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
CHARACTERS_PER_TOKEN = 6  # more than most text has, so that passages fill their windows
MIN_CHARACTERS = 200
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}

type Conversation = list[dict[str, str]]


def read_token_sequences(
    path: Path, tokenizer: PreTrainedTokenizerBase, count: int, length: int
) -> list[list[int]]:
    """Return at most `count` sequences of at most `length` tokens, from all parts of the file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file, and this model is calibrated on text.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Convert it, or pass another file.") from error
    samples: list[str | Conversation]
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        samples = _sample_records(text, path, count)
    else:
        samples = [*_sample_passages(text.strip(), path, count, length)]
    return [_tokenize_sample(sample, tokenizer, length) for sample in samples]


def _sample_passages(text: str, path: Path, count: int, length: int) -> list[str]:
    """Return evenly spaced passages that do not overlap."""
    if len(text) < MIN_CHARACTERS:
        raise InputError(f"{path} has only {len(text)} characters. Pass several pages of text.")
    size = CHARACTERS_PER_TOKEN * length
    count = max(2, min(count, len(text) // size))
    stride = len(text) // count
    return [text[start : start + min(size, stride)] for start in range(0, count * stride, stride)]


def _sample_records(text: str, path: Path, count: int) -> list[str | Conversation]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) < 2:
        raise InputError(f"{path} has fewer than 2 lines. Pass JSON Lines: one record per line.")
    indices = np.linspace(0, len(lines) - 1, min(count, len(lines)), dtype=int)
    selected = [lines[index] for index in indices.tolist()]
    return [_parse_record(number, line, path) for number, line in selected]


def _parse_record(line_number: int, line: str, path: Path) -> str | Conversation:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise InputError(
            f"Line {line_number} of {path} is not valid JSON. Pass one record per line."
        ) from error
    match record:
        case str(text) | {"text": str(text)}:
            return text
        case {"prompt": str(prompt), "completion": str(completion)}:
            return prompt + completion
        case {"prompt": list(prompt_messages), "completion": list(completion_messages)}:
            return [*prompt_messages, *completion_messages]
        case {"conversations": [{"from": _, "value": _}, *_] as turns}:
            return [
                {"role": SHAREGPT_ROLES.get(turn["from"], turn["from"]), "content": turn["value"]}
                for turn in turns
                if turn.keys() >= {"from", "value"}
            ]
        case {"messages": [{"role": _}, *_] as messages} | ([{"role": _}, *_] as messages):
            return list(messages)
    raise InputError(
        f'Line {line_number} of {path} must have "text", "messages" with roles and contents, or '
        '"prompt" and "completion".'
    )


def _tokenize_sample(
    sample: str | Conversation, tokenizer: PreTrainedTokenizerBase, length: int
) -> list[int]:
    if isinstance(sample, str):
        return tokenizer(sample, truncation=True, max_length=length).input_ids
    if not tokenizer.chat_template:
        raise InputError(
            "The calibration file contains conversations, but the tokenizer has no chat template. "
            'Pass records with "text" instead.'
        )
    try:
        text = tokenizer.apply_chat_template(sample, tokenize=False)
    except (TemplateError, ValueError, TypeError) as error:
        raise InputError(f"The model's chat template rejects a conversation ({error}).") from error
    # The template has already inserted the special tokens.
    return tokenizer(text, truncation=True, max_length=length, add_special_tokens=False).input_ids
