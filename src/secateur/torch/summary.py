"""The return types of `prune` and `shrink`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from secateur.torch.masks import apply_masks
from secateur.utils.errors import InputError

MAX_LISTED_NAMES = 3
MAX_LISTED_REASONS = 6  # in an error message


@dataclass(frozen=True)
class PrunedLayer:
    name: str
    weights: int
    zeros: int
    error: float  # var(output − dense output) / var(dense output)

    @property
    def sparsity(self) -> float:
        return self.zeros / self.weights


@dataclass(frozen=True)
class PruneSummary:
    """The result of `prune`. Printing it gives a table.

    Parameters
    ----------
    layers : tuple of PrunedLayer
        The `name`, `weights`, `zeros`, `sparsity` and `error` of each pruned layer.
    skipped : dict of str to str
        The reason for each layer, embedding or other weight matrix that was not pruned.
    masks : dict of str to torch.Tensor
        For each pruned parameter, a Boolean tensor that is True at the remaining weights.
    parameter_count : int
        The number of parameters of the whole model, including those that were skipped.
    """

    layers: tuple[PrunedLayer, ...]
    skipped: dict[str, str]
    masks: dict[str, Tensor] = field(repr=False)
    parameter_count: int

    @property
    def sparsity(self) -> float:
        """The fraction of zeros in the pruned layers' weights."""
        weight_count = sum(layer.weights for layer in self.layers)
        return sum(layer.zeros for layer in self.layers) / weight_count

    @property
    def model_sparsity(self) -> float:
        """The pruned weights, as a fraction of all parameters of the model."""
        return sum(layer.zeros for layer in self.layers) / self.parameter_count

    def apply_masks(self, module: nn.Module) -> None:
        """Set the pruned weights to zero again, after a step of further training.

        Parameters
        ----------
        module : torch.nn.Module
            The pruned model.
        """
        apply_masks(module, self.masks)

    def __str__(self) -> str:
        rows = [
            (layer.name, f"{layer.weights:,}", f"{layer.sparsity:.1%}", f"{layer.error:.4f}")
            for layer in self.layers
        ]
        weight_count = sum(layer.weights for layer in self.layers)
        totals = [
            ("pruned layers", f"{weight_count:,}", f"{self.sparsity:.1%}", ""),
            ("whole model", f"{self.parameter_count:,}", f"{self.model_sparsity:.1%}", ""),
        ]
        header = ("layer", "weights", "sparsity", "error")
        return format_table([header, *rows, *totals], self.skipped)


def format_table(rows: Sequence[Sequence[str]], skipped: dict[str, str]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join(
            [
                name.ljust(first),
                *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)),
            ]
        ).rstrip()
        for name, *cells in rows
    ]
    return "\n".join([*lines, *(f"Skipped: {line}" for line in _describe_skipped(skipped))])


def format_names(names: Sequence[str]) -> str:
    """Return the first few module names, and the number of others."""
    listed = ", ".join(name or "the model" for name in names[:MAX_LISTED_NAMES])
    other_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {other_count} more" if other_count > 0 else listed


def _describe_skipped(skipped: dict[str, str]) -> Iterable[str]:
    """Yield each reason once, with the first few layers that it applies to."""
    for reason in dict.fromkeys(skipped.values()):
        names = [name for name, layer_reason in skipped.items() if layer_reason == reason]
        yield f"{format_names(names)} ({reason})"


def format_skipped(skipped: dict[str, str]) -> str:
    """Return the skipped layers and their reasons on one line, for an error message."""
    # A reason that quotes another layer follows from that layer's own, so it is listed last.
    descriptions = sorted(_describe_skipped(skipped), key=lambda text: '"' in text)
    return "; ".join(descriptions[:MAX_LISTED_REASONS])


def make_no_layers_error(verb: str, skipped: dict[str, str]) -> InputError:
    reasons = format_skipped(skipped) or "the model has no linear layer or convolution"
    return InputError(f"No layer can be {verb}: {reasons}.")
