import copy
import warnings
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import secateur.torch
from secateur import DataWarning
from secateur.torch import restore
from secateur.torch.model.branches import TrainingBatch

shrink = partial(secateur.torch.shrink, steps=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_redundant_neurons_go_at_almost_no_cost(rows, dtype, device):
    model = nn.Sequential(nn.Linear(16, 20), nn.ReLU(), nn.Linear(20, 4))
    with torch.no_grad():
        for parameter in model[0].parameters():
            parameter[10:] = 2 * parameter[:10]
    model, rows = model.to(device, dtype), rows.to(device, dtype)
    expected = model(rows)
    (layer,) = shrink(model, rows.split(256), 0.5).layers
    assert (model[0].out_features, model[2].in_features, layer.before, layer.after) == (
        10,
        10,
        20,
        10,
    )
    assert (model(rows) - expected).float().var() < 1e-3 * expected.float().var()


@pytest.mark.parametrize("steps", [0, 20])
def test_channels_go_through_norms_depthwise_and_flatten(cnn, images, steps, tmp_path, device):
    cnn, images = cnn.to(device), images.to(device)
    fresh, expected = copy.deepcopy(cnn), cnn(images)
    summary = shrink(cnn, images.split(16), 0.25, steps=steps)
    assert [(layer.name, layer.after) for layer in summary.layers] == [("6", 12), ("11", 9)]
    assert summary.parameters_after == sum(p.numel() for p in cnn.parameters())
    assert summary.skipped == {"11": "its channels reach the model's output"}
    assert (cnn(images) - expected).var() < 0.4 * expected.var(0).mean()
    assert_close(cnn[7].running_var, cnn[:7](images).var((0, 2, 3)), rtol=0.01, atol=0.002)
    save_file(cnn.state_dict(), tmp_path / "cnn.safetensors")
    restore(fresh, load_file(tmp_path / "cnn.safetensors"))
    assert repr(fresh) == repr(cnn)
    assert_close(fresh(images), cnn(images))


@pytest.mark.parametrize("family", ["gpt2", "llama", "phi3", "opt", "bert", "t5"])
def test_a_hugging_face_model_reloads_from_its_config(language_model, tokens, family, tmp_path):
    model = language_model(family)
    batch = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if family == "t5" else {})
    summary = shrink(model, [batch], 0.5)
    model.save_pretrained(tmp_path)
    assert len(summary.layers) == (4 if family == "t5" else 2)
    assert any("residual" in reason for reason in summary.skipped.values())
    assert_close(type(model).from_pretrained(tmp_path)(**batch).logits, model(**batch).logits)


def test_a_width_given_as_a_ratio_is_updated(images):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "num_channels": 4}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=8, patch_size=4))
    shrink(model, [images], 0.5)
    assert model.config.mlp_ratio == 2


def test_what_a_config_cannot_say_needs_restore(language_model, tokens, snapshot_model):
    model, options = language_model("gpt2"), {"exclude": "*.h.0"}
    check = snapshot_model(model)
    with pytest.raises(ValueError, match="update_config=False"):
        shrink(model, [tokens], update_config=True, **options)
    check()
    assert len(shrink(model, [tokens], update_config=False, **options).layers) == 1
    assert_close(
        restore(language_model("gpt2"), model.state_dict())(tokens).logits, model(tokens).logits
    )


def test_a_pytorch_transformer_loses_feed_forward_neurons():
    model, sequences = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True), torch.randn(9, 7, 8)
    summary = shrink(model, [sequences], 0.75)
    assert [(layer.producers, layer.name, layer.after) for layer in summary.layers] == [
        (("linear1",), "linear2", 8)
    ]
    assert summary.parameters_after == sum(p.numel() for p in model.parameters())
    assert model(sequences).shape == sequences.shape


@pytest.mark.parametrize("norm", [nn.LayerNorm(32), nn.RMSNorm(32), nn.GroupNorm(4, 32)])
def test_channels_are_removed_through_normalization(mlp, rows, norm):
    mlp[1] = norm
    fresh = copy.deepcopy(mlp)
    shrink(mlp, [rows])
    assert [layer.out_features for layer in mlp[::2]] == [16, 12, 4]
    assert mlp.state_dict().keys() == fresh.state_dict().keys()
    assert repr(restore(fresh, mlp.state_dict())) == repr(mlp)
    assert_close(fresh(rows), mlp(rows))


def test_channels_under_a_softmax_stay(mlp, rows):
    mlp[1] = nn.Softmax(1)
    summary = shrink(mlp, [rows])
    assert "depends on its width" in summary.skipped["0"]
    assert summary.skipped["0"] in str(summary)
    assert [layer.out_features for layer in mlp[::2]] == [32, 12, 4]


def test_a_depthwise_convolution_can_keep_one_channel(cnn, images):
    fresh = copy.deepcopy(cnn)
    shrink(cnn, [images], 0.95)
    assert (cnn[3].groups, cnn[3].in_channels, cnn[3].out_channels) == (1, 1, 1)
    assert_close(restore(fresh, cnn.state_dict())(images), cnn(images))


def test_a_config_that_another_model_shares_is_unchanged(language_model, tokens):
    model = language_model("llama")
    other = type(model)(model.config)
    assert shrink(model, [tokens]).config_updated
    assert (other.config.intermediate_size, other.config.use_cache) == (40, True)
    assert (model.config.intermediate_size, model.config.use_cache) == (20, True)
    assert model.model.layers[0].mlp.config is model.config


class AuxiliaryNetwork(nn.Module):
    def __init__(self, is_used_in_training):
        super().__init__()
        self.is_used_in_training = is_used_in_training
        self.stem = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 2))
        self.auxiliary = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))
        self.register_buffer("training_calls", torch.tensor(0))

    def forward(self, x, use_auxiliary=False):
        self.training_calls += self.training
        features = nn.functional.dropout(self.stem(x), 0.5, self.training)
        if use_auxiliary or (self.training and self.is_used_in_training):
            return self.auxiliary(features)
        return self.head(features)


@pytest.mark.filterwarnings("error::secateur.DataWarning")
@pytest.mark.parametrize("is_used_in_training", [True, False])
def test_a_layer_of_training_mode_or_a_later_batch_keeps_its_input(rows, is_used_in_training):
    model = AuxiliaryNetwork(is_used_in_training)
    summary = shrink(model, [(rows, False), (rows, not is_used_in_training)])
    assert [(layer.name, layer.after) for layer in summary.layers] == [("head.2", 6)]
    assert summary.skipped["stem.0"] == 'it shares channels with "auxiliary.1"'
    assert model(rows, True).shape == (1024, 3)


def test_the_training_pass_changes_no_state(rows, snapshot_model):
    model = AuxiliaryNetwork(is_used_in_training=True).eval()
    check, random_state = snapshot_model(model), torch.get_rng_state()
    assert TrainingBatch((rows,), {}).run_forward(model).shape == (1024, 3)
    check()
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_layer_that_no_batch_calls_gets_a_warning(rows):
    model = AuxiliaryNetwork(is_used_in_training=False)
    with pytest.warns(DataWarning, match=r"calls auxiliary\.1,.* may no longer fit"):
        shrink(model, [rows], exclude="stem")
    assert model(rows, True).shape == (1024, 3)


def test_a_weight_that_is_read_without_a_call_gets_no_warning(mlp, rows):
    class Functional(nn.Sequential):
        def forward(self, x):
            return nn.functional.linear(self[2](self[1](self[0](x))), self[4].weight)

    with warnings.catch_warnings(action="error", category=DataWarning):
        assert [layer.name for layer in shrink(Functional(*mlp), [rows]).layers] == ["2"]


@pytest.mark.parametrize("output_count", [1, 2])
def test_an_output_layer_whose_channels_are_split_is_reported_as_such(rows, output_count):
    class Splitting(nn.Sequential):
        def forward(self, x):
            return super().forward(x).unbind(1)

    model = Splitting(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, output_count))
    assert shrink(model, [rows]).skipped == {"2": "its channels reach the model's output"}


def test_an_excluded_depthwise_convolution_keeps_its_channels(cnn, images):
    summary = shrink(cnn, [images], exclude="3")
    assert [layer.name for layer in summary.layers] == ["11"]
    assert len(cnn[3].weight) == 16


def test_a_width_that_forward_assumes_stays(mlp, rows):
    class Assuming(nn.Sequential):
        def forward(self, x):
            return super().forward(x) + (self[0].bias @ torch.ones(32))

    model = Assuming(*mlp)
    assert [layer.name for layer in shrink(model, [rows]).layers] == ["4"]
    assert model(rows).shape == (1024, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 0.5, "flops_reduction": 0.5}, "only one"),
        ({"flops_reduction": 50}, "`flops_reduction`"),
        ({"multiple_of": 0}, "`multiple_of`"),
        ({"update_config": "no"}, "`update_config`"),
        ({"fraction": 1}, r"in \(0, 1\)"),
        ({"exclude": "2"}, "excluded"),
    ],
)
def test_invalid_input_raises(mlp, rows, options, message):
    with pytest.raises(ValueError, match=message):
        shrink(mlp, [rows], **options)


@pytest.mark.parametrize("change", [{"extra": torch.ones(1)}, {"4.bias": torch.ones(99)}])
def test_restore_rejects_mismatched_state(mlp, change, snapshot_model):
    check = snapshot_model(mlp)
    with pytest.raises(ValueError, match="as it was before shrinking"):
        restore(mlp, mlp.state_dict() | {"0.bias": torch.ones(3)} | change)
    check()
