"""The files of a Hugging Face model: downloading them, and listing those to preserve."""

import json
from pathlib import Path

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils import filter_repo_objects

from secateur.utils.errors import InputError

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# Configs, vocabularies, chat templates, licences, and the modules of sentence-transformers.
AUXILIARY_PATTERNS = [
    *("*.json", "*.txt", "*.md", "*.jinja", "*.model", "*.spm", "*.tiktoken", "*.codes"),
    *("*vocab*", "*tokenizer*", "*[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]*", "NOTICE*", "COPYING*"),
    "[0-9]*_*/*",
]
# Other formats of the dense weights, training checkpoints, and hidden files.
IGNORED_PATTERNS = [".*", "onnx/*", "openvino/*", "coreml/*", "original/*", "checkpoint-*/*"]
MAX_TIMEOUT_SECONDS = 24 * 3600  # the HTTP client passes it to poll(), which overflows at 24 days


def resolve_model_directory(name: str) -> Path:
    """Return `name` if it is a directory, and otherwise download that model."""
    if Path(name).is_dir():
        return Path(name)
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    patterns = [*AUXILIARY_PATTERNS, "model*.safetensors"]
    try:
        directory = snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=IGNORED_PATTERNS
        )
    except GatedRepoError as error:
        raise InputError(
            f'"{name}" is a gated model. Request access on its huggingface.co page, and then run '
            '"hf auth login" or set HF_TOKEN.'
        ) from error
    except (ValueError, HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise InputError(
            f'"{name}" is neither a directory nor a model available on huggingface.co. Check the '
            'name and the connection. A private model requires "hf auth login".'
        ) from error
    return Path(directory)


def list_weight_files(directory: Path) -> list[Path]:
    """Return the model's safetensors files, or raise `InputError` if it has another format."""
    if (directory / "adapter_config.json").exists():
        raise InputError(
            f"{directory} contains an adapter, such as LoRA. Merge it into its base model first, "
            "with merge_and_unload() and save_pretrained()."
        )
    names = [WEIGHTS_FILE]
    if (directory / INDEX_FILE).exists() and not (directory / WEIGHTS_FILE).exists():
        try:
            names = sorted(
                {*json.loads((directory / INDEX_FILE).read_bytes())["weight_map"].values()}
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{directory / INDEX_FILE} has no valid weight_map. Save the model again."
            ) from error
    if not all(
        str(name).endswith(".safetensors") and (directory / name).is_file() for name in names
    ):
        raise InputError(
            f"{directory} has no {WEIGHTS_FILE}, and other formats can execute code. "
            "Convert the model with save_pretrained()."
        )
    return [directory / name for name in names]


def list_auxiliary_files(directory: Path) -> list[Path]:
    """Return the relative paths of the files that pruning does not invalidate."""
    names = (
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )
    outdated = ["config.json", "*.index.json"]
    matches = filter_repo_objects(
        names, allow_patterns=AUXILIARY_PATTERNS, ignore_patterns=[*IGNORED_PATTERNS, *outdated]
    )
    return sorted(map(Path, matches))
