"""Low-rank factorization: the two factors, their solver, and its use by `shrink`."""

import copy
from functools import partial

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from secateur import InputError
from secateur.torch import load_pretrained, prune, restore, shrink
from secateur.torch.huggingface.pretrained import load_checkpoint, save_checkpoint
from secateur.torch.model.factorization import (
    count_projection_samples,
    factorize_layer,
    get_factor_sides,
    get_second_kernel_volume,
)
from secateur.torch.model.layers import make_layer
from secateur.torch.solvers.least_squares import Regression
from secateur.torch.solvers.low_rank import Decomposition, Factors, solve_factors

LAYERS = {
    "linear": (partial(nn.Linear, 6, 5), (2, 3, 6)),
    "transposed": (partial(transformers.Conv1D, 5, 6), (2, 3, 6)),
    "conv1d": (partial(nn.Conv1d, 6, 5, 3, stride=2, padding=1), (2, 6, 9)),
    "conv2d": (partial(nn.Conv2d, 6, 5, (3, 2), (2, 3), (1, 2), (2, 1)), (2, 6, 9, 8)),
    "pointwise": (partial(nn.Conv2d, 6, 5, 1, stride=2, bias=False), (6, 9, 8)),
    "same": (partial(nn.Conv2d, 6, 5, (3, 5), padding="same"), (2, 6, 9, 8)),
    "reflect": (partial(nn.Conv2d, 6, 5, 3, padding=(1, 2), padding_mode="reflect"), (2, 6, 9, 8)),
    "conv3d": (partial(nn.Conv3d, 6, 5, 3, padding=1, padding_mode="circular"), (2, 6, 4, 5, 6)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_factors_compute_their_product_with_the_predicted_flops(name):
    build_module, shape = LAYERS[name]
    layer, inputs, rank = make_layer("", build_module()), torch.randn(shape), 3
    first_side, second_side = get_factor_sides(layer)
    factors = Factors(torch.randn(rank, first_side), torch.randn(5, rank * second_side // 5))
    layer.set_weights(factors.compute_product()[None])
    expected = layer.module(inputs)
    multiplications = first_side * count_projection_samples(layer, inputs, expected)
    multiplications += second_side * layer.count_samples(expected)

    factorize_layer(layer, rank).set_weights(factors.first[None])
    layer.set_weights(factors.second[None])
    with FlopCounterMode(display=False) as counter:
        assert_close(layer.module(inputs), expected, atol=1e-4, rtol=1e-4)
    assert counter.get_total_flops() == 2 * rank * multiplications


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_truncation_equals_the_svd_in_both_metrics(shape):
    weights, metric = torch.randn(shape).double(), torch.randn(shape[0], shape[0]).double()
    root = torch.randn(shape[1], shape[1]).double()
    decomposition = Decomposition(weights, root @ root.T, metric)
    squares = torch.linalg.svdvals(metric @ weights @ root).square()
    for rank in range(1, min(shape)):
        error = metric @ (weights - decomposition.truncate_weights(rank)) @ root
        assert_close(error.square().sum(), squares[rank:].sum())
        assert_close(decomposition.compute_losses()[rank], squares[rank:].sum())


@pytest.mark.parametrize("true_rank", [0, 2, 4])
def test_a_separable_kernel_is_recovered(true_rank):
    layer = make_layer("", nn.Conv2d(6, 8, 3).double())
    weights = (torch.randn(8 * 3, true_rank) @ torch.randn(true_rank, 6 * 3)).double()
    weights = weights.view(8, 3, 6 * 3).mT.reshape(1, 8, -1)
    inputs = torch.randn(1, 500, 54).double() @ torch.randn(54, 54).double()
    regression = Regression(weights, has_offset=False)
    regression.add_samples(inputs, inputs @ weights.mT)
    volume = get_second_kernel_volume(layer)
    factors = solve_factors(regression.build_quadratic(), torch.eye(8).double(), volume, rank=4)
    assert_close(factors.compute_product(), weights[0])


def build_network(hidden_layer=nn.Linear):
    """Return a network whose hidden layer has rank 8, and whose channels all matter."""
    model = nn.Sequential(hidden_layer(256, 256), nn.Tanh(), nn.Linear(256, 16))
    with torch.no_grad():
        model[0].weight.copy_(torch.randn(256, 8) @ torch.randn(8, 256) / 16)
    return model


def compute_relative_error(model, dense, inputs):
    return float(functional.mse_loss(model(inputs), dense(inputs)) / dense(inputs).var())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_low_rank_layer_is_factorized_and_reloads(device, dtype):
    dense = build_network().to(device, dtype).requires_grad_(False)
    calibration, test = torch.randn(2, 1024, 256).to(device, dtype)
    model, pruned = copy.deepcopy(dense), copy.deepcopy(dense)
    summary = shrink(model, calibration.split(256), flops_reduction=0.8, steps=0)
    assert [layer.name for layer in summary.factorized] == ["0"]
    assert f"rank {summary.factorized[0].rank}  0.0000" in str(summary)
    assert compute_relative_error(model, dense, test) < 1e-4
    restored = restore(build_network().to(device, dtype), model.state_dict())
    assert repr(restored) == repr(model)
    assert_close(restored(test), model(test))

    summary = shrink(pruned, calibration.split(256), flops_reduction=0.8, steps=0, factorize=False)
    assert not summary.factorized
    assert compute_relative_error(pruned, dense, test) > 0.01


def test_a_factorized_model_can_be_shrunk_pruned_and_trained_again():
    model, batches = build_network(), torch.randn(1024, 256).split(256)
    shrink(model, batches, flops_reduction=0.6, steps=20)
    summary = shrink(model, batches, flops_reduction=0.5, steps=0)
    assert summary.flops_after <= 0.5 * summary.flops_before
    assert_close(restore(build_network(), model.state_dict())(batches[0]), model(batches[0]))
    assert prune(model, batches, 0.5, steps=0).skipped == {}
    model(batches[0]).square().sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


class ReadsWeight(nn.Sequential):
    def forward(self, x):
        return super().forward(x / self[0].weight.norm())


class ReadsSize(nn.Sequential):
    def forward(self, x):
        return super().forward(x * self[0].in_features ** -0.5)


class ReadsWeightInTraining(nn.Sequential):
    def forward(self, x):
        return super().forward(functional.linear(x, self[0].weight) if self.training else x)


class PassesKeyword(nn.Sequential):
    def forward(self, x):
        return self[2](self[1](self[0](input=x)))


class CustomLinear(nn.Linear):
    pass


def build_hooked_network():
    model = build_network()
    model[0].register_forward_hook(lambda _, args, output: output + args[0].mean())
    return model


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: ReadsWeight(*build_network()),
        lambda: ReadsSize(*build_network()),
        lambda: ReadsWeightInTraining(*build_network()),
        lambda: PassesKeyword(*build_network()),
        lambda: build_network(CustomLinear),
        build_hooked_network,
    ],
    ids=["weight", "size", "training", "keyword", "subclass", "hook"],
)
def test_a_layer_that_other_code_depends_on_is_not_factorized(build_model):
    model = nn.Sequential(build_network()[0], nn.Tanh(), build_model())
    summary = shrink(model, [torch.randn(1024, 256)], flops_reduction=0.4, steps=0)
    assert [layer.name for layer in summary.factorized] == ["0"]


def test_a_layer_with_two_names_is_restored_from_either():
    def build_model():
        model = nn.Sequential(build_network())
        model[0][2].alias = model[0][0]
        return model

    model, inputs = build_model(), torch.randn(512, 256)
    assert shrink(model, [inputs], flops_reduction=0.8, steps=0).factorized
    state = {key: x for key, x in model.state_dict().items() if not key.startswith("0.0.")}
    assert_close(restore(build_model(), state)(inputs), model(inputs))


def test_an_excluded_layer_is_not_factorized():
    with pytest.raises(InputError, match="excluded"):
        shrink(build_network(), [torch.randn(64, 256)], flops_reduction=0.5, exclude="0")


def test_an_interrupt_undoes_the_factorization(snapshot_model):
    def raise_interrupt_at_the_end(done, total):
        if done == total:
            raise KeyboardInterrupt

    model = build_network()
    check = snapshot_model(model)
    options = {"flops_reduction": 0.8, "steps": 2, "progress": raise_interrupt_at_the_end}
    with pytest.raises(KeyboardInterrupt):
        shrink(model, [torch.randn(512, 256)], **options)
    check()


def test_a_failed_restore_undoes_the_factorization(snapshot_model):
    model, fresh = build_network(), build_network()
    shrink(model, [torch.randn(512, 256)], flops_reduction=0.8, steps=0)
    check = snapshot_model(fresh)
    with pytest.raises(InputError, match=r"0\.low_rank_projection\.weight"):
        restore(fresh, model.state_dict() | {"0.low_rank_projection.weight": torch.ones(16, 300)})
    check()


@pytest.mark.parametrize("family", ["GPT2LMHeadModel", "T5ForConditionalGeneration", "ViTModel"])
def test_a_hugging_face_model_reloads_and_plain_loading_fails(family, tmp_path):
    model_class = getattr(transformers, family)
    sizes = {"hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 1, "d_kv": 128}
    sizes |= {"d_ff": 128, "intermediate_size": 128, "num_decoder_layers": 1, "vocab_size": 9}
    options = {"image_size": 32, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 0}
    model = model_class(model_class.config_class(**sizes, **options, patch_size=4)).eval()
    tokens = torch.randint(9, (4, 8))
    batch = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if "T5" in family else {})
    if "ViT" in family:
        batch = {"pixel_values": torch.randn(4, 3, 32, 32)}
    assert shrink(model, [batch], flops_reduction=0.7, steps=0).factorized
    model.save_pretrained(tmp_path)
    assert_close(load_pretrained(tmp_path)(**batch)[0], model(**batch)[0])
    with pytest.raises(RuntimeError, match="mismatch"):
        model_class.from_pretrained(tmp_path)
    if model.can_generate():
        generate = partial(model.generate, tokens, max_new_tokens=3, pad_token_id=0)
        assert_close(generate(use_cache=True), generate(use_cache=False))


def test_the_fast_path_of_a_transformer_encoder_uses_both_factors():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
    for block in model.layers:
        block.linear1.weight.data = torch.randn(512, 8) @ torch.randn(8, 128) / 16
    inputs = torch.randn(32, 16, 128)
    assert shrink(model.eval(), [inputs], flops_reduction=0.3, steps=0).factorized
    expected = model(inputs)
    with torch.no_grad():
        assert_close(model(inputs), expected, atol=1e-4, rtol=1e-4)


def test_layers_that_the_original_format_concatenates_are_saved_separately(tmp_path):
    sizes = {"hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    config = transformers.NomicBertConfig(intermediate_size=128, **sizes)
    transformers.NomicBertModel(config).save_pretrained(tmp_path / "dense")
    checkpoint, tokens = load_checkpoint(str(tmp_path / "dense")), torch.randint(9, (4, 8))
    summary = shrink(checkpoint.model, [tokens], flops_reduction=0.7, steps=0)
    assert any("q_proj" in layer.name for layer in summary.factorized)
    save_checkpoint(checkpoint, tmp_path / "small")
    assert_close(load_pretrained(tmp_path / "small")(tokens)[0], checkpoint.model(tokens)[0])
