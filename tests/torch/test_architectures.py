import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import secateur.torch
from secateur.torch.calibration.batches import read_batches
from secateur.torch.calibration.statistics import collect_statistics
from secateur.utils.errors import InputError

prune = partial(secateur.torch.prune, steps=0)


class FunctionalModel(nn.ModuleDict):
    def __init__(self, run_forward, **layers):
        super().__init__(layers)
        self.run_forward = run_forward

    def forward(self, x):
        return self.run_forward(self, x)


@pytest.mark.parametrize("family", ["gpt2", "llama", "opt", "bert", "t5", "albert"])
def test_padding_does_not_affect_result(language_model, tokens, family, device):
    model = language_model(family).to(device)
    is_token = torch.arange(12) < torch.randint(3, 12, (24, 1))
    states = []
    for padding_value in 1, 7:
        batch = {
            "input_ids": tokens.where(is_token, padding_value),
            "attention_mask": is_token.long(),
        }
        if family == "t5":
            batch["decoder_input_ids"] = tokens.where(is_token.flip(0), padding_value)
            batch["decoder_attention_mask"] = is_token.flip(0).long()
        pruned = copy.deepcopy(model)
        summary = prune(pruned, [batch], 0.5, steps=2)
        states.append(pruned.state_dict())
    assert summary.sparsity == pytest.approx(0.5, abs=0.01)
    assert_close(*states)
    assert torch.equal(pruned.get_input_embeddings().weight, model.get_input_embeddings().weight)
    assert pruned.config == model.config


@pytest.mark.parametrize("batch_first", [True, False])
def test_pytorch_transformers_are_pruned_without_their_padding(batch_first, snapshot_model, device):
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=batch_first, device=device).eval()
    padding, source, target = torch.rand(2, 9, 9) < 0.3, *torch.randn(2, 9, 9, 8)
    padding[..., 0] = False
    states = []
    for padding_value in 0, 5:
        pruned = copy.deepcopy(model)
        check = snapshot_model(pruned)
        src, tgt = (
            x.masked_fill(mask[..., None], padding_value).transpose(0, int(not batch_first))
            for x, mask in zip((source, target), padding, strict=True)
        )
        masks = {f"{name}_key_padding_mask": padding[0] for name in ("src", "memory")}
        batch = {"src": src, "tgt": tgt, "tgt_key_padding_mask": padding[1], **masks}
        summary = prune(pruned, [batch], "2:4", steps=2)
        check(check_values=False)
        states.append(pruned.state_dict())
    assert_close(*states)
    matrices = {name: p for name, p in pruned.named_parameters() if p.ndim == 2}
    assert summary.masks.keys() == matrices.keys()
    assert all(((p != 0).view(-1, 4).sum(1) == 2).all() for p in matrices.values())


def test_a_layer_called_twice_is_fitted_to_both_calls(rows):
    def run_forward(layers, x):
        return torch.cat([layers.twice(x * (torch.arange(16) // 4 == part)) for part in (0, 1)], 1)

    model = FunctionalModel(run_forward, twice=nn.Linear(16, 8), never=nn.Linear(3, 3))
    expected = model(rows)
    summary = prune(model, rows.split(256), 0.5)
    assert_close(model(rows), expected, rtol=0, atol=1e-3)  # only the unused half was pruned
    assert summary.skipped == {"never": "never called"}
    assert model.never.weight.all()


def test_data_dependent_routing(rows):
    def run_forward(layers, x):
        output, left = x.new_zeros(len(x), 4), layers.router(x)[:, 0] > 0
        output[left], output[~left] = layers.left(x[left]), layers.right(x[~left])
        return layers.rare(output) if len(x) == 24 else output

    experts = {name: nn.Linear(16, 4) for name in ("router", "left", "right")}
    model = FunctionalModel(run_forward, **experts, rare=nn.Linear(4, 4))
    dense = copy.deepcopy(model)
    summary = prune(model, rows.split(50), 0.5, uniform=True)
    assert [layer.sparsity for layer in summary.layers] == [0.5] * 4
    assert (model.left(rows) - dense.left(rows)).var() < 0.1 * dense.left(rows).var()


def test_unsupported_layers_are_skipped_and_reported(rows):
    class Squared(nn.Linear):
        def forward(self, x):
            return super().forward(x) ** 2

    normed = nn.utils.parametrizations.weight_norm(nn.Linear(16, 16))
    block = nn.Sequential(nn.Linear(16, 16))
    model = nn.Sequential(Squared(16, 16), normed, block, *(nn.Linear(16, 16) for _ in range(3)))
    model[4].weight.data = model[3].weight.data
    before = copy.deepcopy(model[:5].state_dict())
    summary = prune(model, [rows], exclude="2", steps=3)
    assert summary.skipped.keys() == {"0", "1", "2.0", "3", "4"}
    assert_close(model[:5].state_dict(), before, rtol=0, atol=0)


def test_non_differentiable_output_gets_uniform_sparsity(mlp, rows):
    model = FunctionalModel(lambda layers, x: layers.mlp(x).argmax(1), mlp=mlp)
    assert [layer.sparsity for layer in prune(model, [rows], steps=3).layers] == [0.5] * 3


def test_a_model_that_cannot_run_backwards_is_pruned(mlp, rows):
    model = FunctionalModel(lambda layers, x: layers.mlp(x).sigmoid().mul_(2), mlp=mlp)
    assert secateur.torch.prune(model, [rows]).sparsity == 0.5


def test_recurrent_layer_and_its_neighbors_are_pruned(rows, device):
    layers = {"first": nn.Linear(16, 8), "lstm": nn.LSTM(8, 8), "last": nn.Linear(8, 8)}
    model = FunctionalModel(
        lambda layers, x: layers.last(layers.lstm(layers.first(x))[0]), **layers
    )
    summary = prune(model.to(device), rows[:128].split(32), steps=2)
    assert [layer.name for layer in summary.layers] == ["first", "lstm.ih_l0", "lstm.hh_l0", "last"]
    assert not model.lstm.weight_hh_l0.all()


def test_branch_missing_from_first_batch_does_not_block_later_layers(rows):
    def run_forward(layers, x):
        return layers.last(x if len(x) == 8 else layers.optional(x))

    model = FunctionalModel(run_forward, optional=nn.Linear(16, 16), last=nn.Linear(16, 4))
    summary = prune(model, rows.split([8, 1016]))
    assert [layer.name for layer in summary.layers] == ["optional", "last"]


def test_untied_lm_head_is_pruned_only_on_request(language_model, tokens):
    model = language_model("llama")
    summary = prune(model, [tokens])
    assert summary.skipped == {"lm_head": "language model head", "model.embed_tokens": "embedding"}
    assert model.lm_head.weight.all()
    prune(model, [tokens], include_lm_head=True, uniform=True)
    assert (model.lm_head.weight == 0).float().mean() == 0.5


class LoraLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.base_layer = nn.Linear(16, 16)
        self.lora_A = nn.Linear(16, 4, bias=False)
        self.lora_B = nn.Linear(4, 16, bias=False)


@pytest.mark.parametrize("operation", [prune, secateur.torch.shrink])
@pytest.mark.parametrize(
    ("make_layer", "message"),
    [
        (LoraLinear, "merge_and_unload"),
        (partial(nn.Linear, 16, 16, device="meta"), "offloaded"),
        (torch.inference_mode()(lambda: nn.Linear(16, 16)), "inference_mode"),
        (lambda: nn.Linear(16, 16).to(torch.float8_e4m3fn), "float8"),
        (partial(nn.LazyLinear, 16), "uninitialized"),
    ],
)
def test_unsupported_model_raises_before_any_forward_pass(operation, make_layer, message, rows):
    model = nn.Sequential(nn.Linear(16, 16), make_layer())
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model was called"))
    with pytest.raises(InputError, match=message):
        operation(model, [rows])


def test_out_of_memory_is_explained(mlp, rows, device, snapshot_model):
    mlp[3].forward = lambda x: x.new_empty(2**60)
    assert_unchanged = snapshot_model(mlp)
    with pytest.raises(InputError, match="Out of memory"):
        prune(mlp, [rows], device=device)
    assert_unchanged()


def test_compiled_model_raises(mlp, rows):
    with pytest.raises(ValueError, match="plain module"):
        prune(torch.compile(mlp, backend="eager"), [rows])


def test_less_sensitive_layer_gets_higher_sparsity(rows):
    layers = {"sensitive": nn.Linear(16, 16), "insensitive": nn.Linear(16, 16)}
    model = FunctionalModel(
        lambda layers, x: layers.sensitive(x) + 0.1 * layers.insensitive(x), **layers
    )
    sensitive, insensitive = prune(model, [rows]).layers
    assert sensitive.sparsity < 0.25 < 0.75 < insensitive.sparsity


def test_statistics_identify_residual_streams_and_norms(language_model, tokens, cnn, images):
    layers = collect_statistics(
        language_model("gpt2"), read_batches([tokens], has_labels=False)
    ).layers
    joined = [name for name, entry in layers.items() if entry.residual]
    assert joined == [
        f"transformer.h.{i}.{part}.c_proj" for i in (0, 1) for part in ("attn", "mlp")
    ]
    layers = collect_statistics(cnn, read_batches([images], has_labels=False)).layers
    assert [entry.norm for entry in layers.values()] == [cnn[1], cnn[4], cnn[7], None]


def test_forward_pass_count_is_independent_of_depth(rows):
    model, calls = nn.Sequential(*(nn.Linear(16, 16) for _ in range(12))), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    prune(model, [rows])
    assert 1 <= len(calls) <= 5
