"""A FLOPs budget is reached on each family of models, and the result runs and reloads."""

import copy
from functools import partial

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from secateur import InputError
from secateur.torch import restore, shrink
from secateur.torch.calibration.batches import read_batches
from secateur.torch.model.channel_groups import build_channel_graph
from secateur.torch.model.channel_removal import ChannelRemover
from secateur.torch.model.outputs import Outputs
from secateur.torch.model.preparation import prepare_model


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)),
            *(nn.GroupNorm(8, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1)),
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x):
        return self.shortcut(x) + self.body(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), ResidualBlock(16, 16))
        self.middle = nn.Sequential(ResidualBlock(16, 32), nn.ConvTranspose2d(32, 16, 2, 2))
        self.decoder = nn.Sequential(ResidualBlock(32, 16), nn.Conv2d(16, 2, 1))

    def forward(self, x):
        skip = self.encoder(x)
        return self.decoder(torch.cat([skip, self.middle(functional.max_pool2d(skip, 2))], 1))


def build_transformer(name, **options):
    model_class = getattr(transformers, name)
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    return model_class(model_class.config_class(**sizes | options))


def build_regnet():
    config = timm.models.regnet.RegNetCfg(depth=4, w0=16, wa=8, wm=1.4, group_size=4, se_ratio=0.25)
    return timm.models.regnet.RegNet(config, num_classes=10)


create_model = partial(timm.create_model, num_classes=10)
FAMILIES = {
    "resnet": partial(create_model, "test_resnet"),
    "regnety": build_regnet,
    "efficientnet": partial(create_model, "test_efficientnet"),
    "mobilenetv3": partial(create_model, "mobilenetv3_small_050"),
    "convnext": partial(create_model, "test_convnext", ls_init_value=1.0),
    "unet": UNet,
    "vit": partial(
        build_transformer,
        "ViTForImageClassification",
        intermediate_size=64,
        image_size=32,
        patch_size=8,
    ),
    "swin": partial(
        build_transformer,
        "SwinForImageClassification",
        image_size=32,
        embed_dim=16,
        depths=[2, 2],
        num_heads=[2, 4],
        num_attention_heads=[2, 4],
        window_size=4,
    ),
    "bert": partial(build_transformer, "BertForSequenceClassification", intermediate_size=64),
    "gpt2": partial(build_transformer, "GPT2LMHeadModel", bos_token_id=0, eos_token_id=0),
    "t5": partial(
        build_transformer, "T5ForConditionalGeneration", d_ff=64, d_kv=8, num_decoder_layers=2
    ),
    # Two key-value heads serve two query heads each, so `num_key_value_groups` is 2 by coincidence.
    "llama": partial(
        build_transformer, "LlamaForCausalLM", intermediate_size=64, num_key_value_heads=2
    ),
    # `sliding_window` equals the attention width, and one norm scale serves all heads.
    "qwen3": partial(
        build_transformer,
        "Qwen3ForCausalLM",
        intermediate_size=64,
        num_key_value_heads=2,
        head_dim=8,
        use_sliding_window=True,
        sliding_window=32,
        max_window_layers=0,
    ),
}


def make_batch(model):
    if getattr(model, "main_input_name", None) != "input_ids":
        return torch.randn(6, 3, 32, 32)
    tokens = torch.randint(1, 50, (6, 10))
    return {"input_ids": tokens} | ({"decoder_input_ids": tokens} if "T5" in str(model) else {})


def run_model(model, batch):
    """Return the first output, and the FLOPs by PyTorch's own counter."""
    with FlopCounterMode(display=False) as counter:
        result = read_batches([batch], has_labels=False)[0].run_forward(model.eval())
    return Outputs.from_result(result).tensors[0], counter.get_total_flops()


def save_state(model, directory):
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(directory)
    else:
        save_file(model.state_dict(), directory / "model.safetensors")
    return load_file(directory / "model.safetensors")


@pytest.mark.parametrize("family", FAMILIES)
def test_half_of_the_flops_are_removed_and_the_model_reloads(family, device, tmp_path):
    model = FAMILIES[family]().to(device)
    batch = make_batch(model)
    _, dense_flops = run_model(model, batch)
    summary = shrink(model, [batch], flops_reduction=0.5, steps=1)
    expected, flops = run_model(model, batch)
    assert 0.4 < flops / dense_flops <= 0.5
    assert summary.flops_after / summary.flops_before == pytest.approx(
        flops / dense_flops, abs=0.01
    )
    assert not summary.config_updated
    restored = restore(FAMILIES[family]().to(device), save_state(model, tmp_path))
    assert repr(restored) == repr(model)
    assert_close(run_model(restored, batch)[0], expected)


@pytest.mark.parametrize(
    ("family", "head_counts"),
    [
        ("vit", [4, 4]),
        ("swin", [2, 2, 4, 4]),
        ("gpt2", [4, 4]),
        ("llama", [2, 2]),
        ("qwen3", [2, 2]),
    ],
)
def test_heads_and_residual_channels_can_all_be_removed(family, head_counts):
    model = FAMILIES[family]().eval()
    batch = make_batch(model)
    (traced,) = read_batches([batch], has_labels=False)
    with prepare_model(model):
        graph = build_channel_graph(model, traced, {})
        remover = ChannelRemover(model, graph, traced)
        assert remover.find_failing_groups({group: group.units[:1] for group in graph.groups}) == []
        remover.remove_units(graph.make_mask([group.units[:1] for group in graph.groups]))
    assert [len(group.units) for group in graph.groups if group.is_attention] == head_counts
    assert any(group.is_residual for group in graph.groups)
    assert all(getattr(x, "sliding_window", 32) == 32 for x in model.modules())

    # The other attention implementation, and the key-value cache, were not traced.
    expected, _ = run_model(model, batch)
    model.set_attn_implementation("eager")
    assert_close(run_model(model, batch)[0], expected)
    if model.can_generate():
        generate = partial(model.generate, **batch, max_new_tokens=3, pad_token_id=0)
        assert_close(generate(use_cache=True), generate(use_cache=False))


def test_heads_without_effect_are_removed_first():
    model = FAMILIES["bert"](initializer_range=0.2)
    batch = make_batch(model)
    with torch.no_grad():
        model.bert.encoder.layer[1].attention.output.dense.weight[:, 8:24] = 0
    expected, _ = run_model(model, batch)
    (layer,) = shrink(model, [batch], flops_reduction=0.1, steps=0).layers
    assert layer.kept == (*range(8), *range(24, 32))
    assert model.bert.encoder.layer[1].attention.self.num_attention_heads == 2
    assert_close(run_model(model, batch)[0], expected)


def test_the_branch_that_matters_less_loses_more(rows):
    class Branches(nn.ModuleList):
        def forward(self, x):
            return self[0](x) + 0.05 * self[1](x)

    model = Branches(
        nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4)) for _ in range(2)
    )
    shrink(model, rows.split(256), flops_reduction=0.4, steps=0)
    assert model[1][0].out_features <= 16 < 48 <= model[0][0].out_features


@pytest.mark.parametrize("options", [{"fraction": 0.3}, {"flops_reduction": 0.3}])
@pytest.mark.parametrize("multiple_of", [3, 16])
def test_new_widths_are_multiples(rows, options, multiple_of):
    model = nn.Sequential(nn.Linear(16, 101), nn.ReLU(), nn.Linear(101, 4))
    (layer,) = shrink(model, [rows], multiple_of=multiple_of, steps=0, **options).layers
    assert layer.after % multiple_of == 0
    assert abs(layer.after - 70) <= multiple_of


def test_a_budget_can_be_limited_to_what_the_config_describes(tmp_path):
    model = FAMILIES["llama"]()
    batch = make_batch(model)
    summary = shrink(model, [batch], flops_reduction=0.3, update_config=True, steps=0)
    assert summary.config_updated
    assert 0.6 < summary.flops_after / summary.flops_before <= 0.7
    model.save_pretrained(tmp_path)
    reloaded = type(model).from_pretrained(tmp_path)
    assert_close(run_model(reloaded, batch), run_model(model, batch))


def test_an_unreachable_budget_is_refused_before_calibration(mlp, rows, snapshot_model):
    calls = []
    check = snapshot_model(mlp)
    with pytest.raises(InputError, match=r"`flops_reduction` must be at most 0\.0\d .*excluded"):
        shrink(mlp, [rows], flops_reduction=0.5, exclude="0", multiple_of=23, progress=calls.append)
    check()
    assert not calls


def test_an_interrupt_restores_head_counts_and_tensors(snapshot_model):
    def raise_interrupt_at_the_end(done, total):
        if done == total:
            raise KeyboardInterrupt

    model = FAMILIES["gpt2"]()
    batch, check = make_batch(model), snapshot_model(model)
    expected, _ = run_model(copy.deepcopy(model), batch)
    with pytest.raises(KeyboardInterrupt):
        shrink(model, [batch], flops_reduction=0.8, steps=2, progress=raise_interrupt_at_the_end)
    check()
    assert_close(run_model(model, batch)[0], expected)


def test_restore_fuses_the_saved_weights_of_experts(tmp_path):
    build_mixtral = partial(
        build_transformer, "MixtralForCausalLM", intermediate_size=8, num_key_value_heads=2
    )
    model = build_mixtral()
    batch = make_batch(model)
    unfused = copy.deepcopy(model)
    unfused.set_experts_implementation("eager")
    summary = shrink(model, [batch], flops_reduction=0.1, steps=0)
    assert summary.flops_before == pytest.approx(run_model(unfused, batch)[1], rel=0.01)
    assert "model.layers.0.mlp.experts" in summary.skipped
    restored = restore(build_mixtral(), save_state(model, tmp_path))
    assert_close(run_model(restored, batch), run_model(model, batch))


def test_a_recurrent_layer_is_counted_and_keeps_its_width():
    class Recurrent(nn.ModuleList):
        def forward(self, x):
            return self[1](self[0](x)[0])

    head = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))
    summary = shrink(Recurrent([nn.LSTM(4, 8), head]), [torch.randn(5, 3, 4)], steps=0)
    assert summary.flops_before == 2 * 5 * 3 * (4 * 8 * (4 + 8) + 8 * 32 + 32 * 2)
    assert "fused" in summary.skipped["0"]
    with pytest.raises(InputError, match=r"keep their width: 0 \(its weights are fused"):
        shrink(Recurrent([nn.LSTM(4, 8), head]), [torch.randn(5, 3, 4)], flops_reduction=0.9)


def test_multihead_attention_is_counted_once():
    def count_flops():
        with sdpa_kernel(SDPBackend.MATH):  # FlopCounterMode omits the fused CPU kernel
            return run_model(model, batch)[1]

    model = nn.TransformerDecoderLayer(32, 4, 256, batch_first=True)
    batch = torch.randn(4, 10, 32), torch.randn(4, 7, 32)
    with pytest.raises(InputError, match=r"self_attn\.out_proj") as refusal:
        shrink(model, [batch], flops_reduction=0.9)
    assert str(refusal.value).count("nn.MultiheadAttention requires") == 1
    dense_flops = count_flops()
    summary = shrink(model, [batch], flops_reduction=0.5, steps=0)
    assert (summary.flops_before, summary.flops_after) == (dense_flops, count_flops())
    assert 0.47 < summary.flops_after / dense_flops <= 0.5
