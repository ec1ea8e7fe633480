"""What `shrink` returns."""

from dataclasses import dataclass, field

from secateur.torch.summary import format_table

MAX_LISTED_PRODUCERS = 2


@dataclass(frozen=True)
class ShrunkLayer:
    """One channel group that lost channels."""

    name: str  # the first layer that consumes the channels
    producers: tuple[str, ...]  # the layers that compute them
    before: int
    kept: tuple[int, ...] = field(repr=False)  # indices among the group's old channels
    error: float  # var(output − dense output) / var(dense output) of that consumer

    @property
    def after(self) -> int:
        return len(self.kept)


@dataclass(frozen=True)
class FactorizedLayer:
    """One layer that was split into two low-rank factors."""

    name: str
    rank: int  # the number of channels between the factors
    error: float  # as in `ShrunkLayer`


@dataclass(frozen=True)
class ShrinkSummary:
    """The result of `shrink`. Printing it gives a table.

    Parameters
    ----------
    layers : tuple of ShrunkLayer
        For each group that lost channels: the `name` of its first consumer, its `producers`, its
        widths `before` and `after`, the `kept` channels, and the `error` of that consumer.
    factorized : tuple of FactorizedLayer
        For each layer that was split into two factors: its `name`, `rank` and `error`.
    skipped : dict of str to str
        The reason for each other layer that kept all of its outputs.
    parameters_before : int
        The number of parameters of the dense model.
    parameters_after : int
        The number of parameters of the shrunk model.
    flops_before : int
        The FLOPs of the dense model on the first calibration batch.
    flops_after : int
        The FLOPs of the shrunk model on that batch.
    config_updated : bool
        Whether the model has a Hugging Face config that describes the new widths, so that plain
        `from_pretrained` reloads it.
    """

    layers: tuple[ShrunkLayer, ...]
    factorized: tuple[FactorizedLayer, ...]
    skipped: dict[str, str]
    parameters_before: int
    parameters_after: int
    flops_before: int
    flops_after: int
    config_updated: bool

    def __str__(self) -> str:
        rows = [
            (_format_name(layer), f"{layer.before:,}", f"{layer.after:,}", f"{layer.error:.4f}")
            for layer in self.layers
        ]
        rows += [(x.name, "dense", f"rank {x.rank:,}", f"{x.error:.4f}") for x in self.factorized]
        totals = [
            ("parameters", f"{self.parameters_before:,}", f"{self.parameters_after:,}", ""),
            ("FLOPs per batch", f"{self.flops_before:.3g}", f"{self.flops_after:.3g}", ""),
        ]
        return format_table(
            [("channels", "before", "after", "error"), *rows, *totals], self.skipped
        )


def _format_name(layer: ShrunkLayer) -> str:
    if len(layer.producers) > MAX_LISTED_PRODUCERS:
        return f"{len(layer.producers)} layers → {layer.name}"
    return f"{', '.join(layer.producers)} → {layer.name}"
