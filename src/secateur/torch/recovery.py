"""What follows the removal of channels: least-squares reconstruction, then gradient steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor, nn

from secateur.torch.calibration.batch_norm import recalibrate_batch_norm
from secateur.torch.calibration.batches import Args, Batch, Kwargs, get_first_tensor
from secateur.torch.calibration.features import Feature
from secateur.torch.calibration.padding import get_unpadded_indices
from secateur.torch.calibration.reconstruction import reconstruct_layers
from secateur.torch.calibration.statistics import CalibrationStatistics, LayerStatistics
from secateur.torch.distillation import (
    DistillationData,
    Distiller,
    compute_rate_factor,
    split_distillation_data,
)
from secateur.torch.finetuning import FineTuner, Loss
from secateur.torch.model.channel_groups import ChannelGraph
from secateur.torch.model.factorization import factorize_layer, get_second_kernel_volume
from secateur.torch.model.layers import Layer
from secateur.torch.solvers.least_squares import Regression
from secateur.torch.solvers.low_rank import Factors, solve_factors
from secateur.torch.solvers.soap import count_step_flops
from secateur.torch.step_budget import count_distillation_steps, count_finetuning_steps

TRAINING_COST = 3  # of a forward and a backward pass, in forward passes
# With 240 images for 496 inputs, refitting ResNet-18's classifier cost 7 points of accuracy.
MIN_SAMPLES_PER_INPUT = 2


@dataclass
class Recovery:
    """Refits the resized layers of `model`. It is constructed before the model is resized."""

    model: nn.Module
    dense: nn.Module
    graph: ChannelGraph
    statistics: CalibrationStatistics
    excluded: Mapping[str, str]
    batches: Sequence[Batch]
    loss: Loss | None
    steps: int | str

    def __post_init__(self) -> None:
        self.original_parameters = set(self.model.parameters())
        units_by_tensor = {axis.tensor: axis.labels for axis in self.graph.axes}
        self.norm_units = {
            module: units_by_tensor[mean]
            for module in self.model.modules()
            if (mean := getattr(module, "running_mean", None)) in units_by_tensor
        }

    @cached_property
    def distillation_data(self) -> DistillationData:
        return split_distillation_data(self.dense, self.batches)

    def count_steps(self, expected_reduction: float) -> int:
        """Return the largest number of gradient steps that `run` takes."""
        if self.steps != "auto":
            return int(self.steps)
        if self.loss is not None:
            return count_finetuning_steps(self.statistics, len(self.batches), has_labels=True)
        if not self.statistics.has_trainable_layers:
            return 0
        train, validation = self.distillation_data
        total_flops = 2 * self.statistics.multiplications * len(self.batches)
        batch_flops = total_flops / (len(train) + len(validation))
        step_flops = batch_flops * (1 + TRAINING_COST * (1 - expected_reduction))
        # Both the entries of a weight and the sides of its factors decrease.
        weights = [statistics.layer.module.weight for statistics in self.statistics.layers.values()]
        step_flops += sum(map(count_step_flops, weights)) * (1 - expected_reduction) ** 1.5
        return count_distillation_steps(self.model, step_flops, len(train))

    def run(
        self,
        is_kept: Tensor,
        ranks: Mapping[Layer, int],
        step_count: int,
        on_step: Callable[[], None],
    ) -> None:
        """Factorize and refit. `on_step` is called for each layer and each gradient step."""
        is_distilled = step_count > 0 and self.loss is None
        layers = self._refit_layers(
            self.distillation_data.train if is_distilled else self.batches, is_kept, ranks, on_step
        )
        if is_distilled:
            features = self._select_features(is_kept)
            distiller = Distiller(self.model, self.dense, self.distillation_data, features)
            rate_factors = self._compute_rate_factors(layers)
            distiller.run(rate_factors, step_count, on_step, scale_by_error=self.steps == "auto")
        else:
            fine_tuner = FineTuner(self.model, self.dense, self.batches, self.loss)
            fine_tuner.run(list(layers), step_count, on_step)
        kept = {norm: is_kept[units].nonzero()[:, 0] for norm, units in self.norm_units.items()}
        recalibrate_batch_norm(self.model, self.dense, self.batches, kept)

    def _refit_layers(
        self,
        batches: Sequence[Batch],
        is_kept: Tensor,
        ranks: Mapping[Layer, int],
        on_step: Callable[[], None],
    ) -> dict[Layer, str]:
        """Fit resized and factorized layers to the dense model's outputs.

        Return them, each with the name of the dense layer that it comes from.
        """
        resized = [
            statistics
            for name, statistics in self.statistics.layers.items()
            if name not in self.excluded
            and (
                statistics.layer in ranks
                or statistics.layer.module.weight not in self.original_parameters
            )
        ]
        fitted = [statistics for statistics in resized if statistics.layer.groups == 1]
        *_, last = self.statistics.layers.values()
        if (
            fitted
            and fitted[-1] is last
            and last.layer not in ranks
            and self._is_undersampled(last.layer.name)
        ):
            self._fit_to_dense_inputs(fitted.pop(), is_kept)
        for _ in range(len(self.statistics.layers) - len(fitted)):
            on_step()

        kept_outputs = self.graph.get_kept_outputs(is_kept)
        factors: dict[Layer, Factors] = {}

        def solve_layer(statistics: LayerStatistics, regression: Regression) -> Tensor:
            on_step()
            layer, quadratic = statistics.layer, regression.build_quadratic()
            if layer not in ranks:
                return quadratic.solve_weights()
            row_metric = statistics.compute_row_metric()[:, kept_outputs[layer.name]]
            volume = get_second_kernel_volume(layer)
            factors[layer] = solve_factors(quadratic, row_metric, volume, ranks[layer])
            return factors[layer].compute_product()[None]

        reconstruct_layers(self.model, self.dense, batches, fitted, solve_layer, kept_outputs)
        layers = {statistics.layer: statistics.layer.name for statistics in resized}
        for layer, (first, second) in factors.items():
            projection = factorize_layer(layer, len(first))
            projection.set_weights(first[None])
            layer.set_weights(second[None])
            layers[projection] = layer.name
        return layers

    def _fit_to_dense_inputs(self, statistics: LayerStatistics, is_kept: Tensor) -> None:
        """Compensate only for the layer's own removed inputs, not for the error of earlier layers.

        From few samples, a classifier would learn to favor the classes among them.
        """
        layer = statistics.layer
        dense_layer = replace(layer, module=self.dense.get_submodule(layer.name))
        traced = self.graph.layers[layer.name]
        is_kept_column = is_kept[traced.inputs].repeat_interleave(layer.kernel_volume)
        regression = Regression(layer.get_weights(), has_offset=layer.module.bias is not None)

        def add_samples(_: nn.Module, args: Args, kwargs: Kwargs, output: Tensor) -> None:
            layer_input = get_first_tensor(args, kwargs)
            indices = get_unpadded_indices(dense_layer, layer_input, output)
            regression.add_samples(
                dense_layer.gather_inputs(layer_input, indices)[..., is_kept_column],
                dense_layer.gather_outputs(output, indices)[..., is_kept[traced.outputs]],
            )

        with dense_layer.module.register_forward_hook(add_samples, with_kwargs=True):
            for batch in self.batches:
                batch.run_forward(self.dense)
        weights = regression.build_quadratic().solve_weights()
        layer.set_weights(weights)
        if regression.has_offset:
            layer.module.bias.copy_(regression.compute_bias(weights).flatten())

    def _select_features(self, is_kept: Tensor) -> dict[str, Feature]:
        return {
            name: Feature(dim, is_kept[units].nonzero()[:, 0])
            for name, (dim, units) in self.graph.block_outputs.items()
        }

    def _compute_rate_factors(self, layers: Mapping[Layer, str]) -> dict[Tensor, float]:
        """Return the learning rate factor of each parameter to train.

        Those are the parameters of `layers`, and the resized vectors, such as a norm's scale.
        """
        factors: dict[Tensor, float] = {
            parameter: 1
            for parameter in self.model.parameters()
            if parameter.ndim == 1 and parameter not in self.original_parameters
        }
        batches_per_step = len(self.batches) / sum(map(len, self.distillation_data))
        for layer, name in layers.items():
            sample_count = self.graph.layers[name].sample_count * batches_per_step
            for parameter in layer.module.parameters(recurse=False):
                factors[parameter] = compute_rate_factor(sample_count / layer.shape[2])
                if self._is_undersampled(name):
                    del factors[parameter]
        return factors

    def _is_undersampled(self, name: str) -> bool:
        """Return whether a layer would overfit, such as a classifier on pooled features."""
        traced = self.graph.layers[name]
        return traced.sample_count * len(self.batches) < MIN_SAMPLES_PER_INPUT * len(traced.inputs)
