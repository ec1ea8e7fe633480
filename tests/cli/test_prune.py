import json
import re
import subprocess
import sys
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError
from onnx.reference import ReferenceEvaluator
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close
from transformers.integrations import moe

from secateur.cli.commands import prune as command
from secateur.cli.main import main
from secateur.torch import finetuning, load_pretrained
from secateur.torch.huggingface import pretrained, repository
from secateur.torch.huggingface.calibration_data import read_calibration
from secateur.torch.huggingface.text_files import read_token_sequences
from secateur.utils.errors import InputError

WORDS = [f"w{number}" for number in range(40)]
SIZES = {"vocab_size": 42, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**TRANSFORMER, "vocab_size": 42, "intermediate_size": 64, "num_key_value_heads": 2}
RESNET = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 1]}
FAMILIES = {
    "resnet": ("ResNetForImageClassification", RESNET),
    "convnext": (
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]},
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {
            "num_encoder_blocks": 2,
            "depths": [1, 1],
            "sr_ratios": [2, 1],
            "hidden_sizes": [16, 32],
            "num_attention_heads": [1, 2],
            "decoder_hidden_size": 32,
        },
    ),
    "vit": (
        "ViTForImageClassification",
        {**TRANSFORMER, "intermediate_size": 64, "image_size": 32, "patch_size": 8},
    ),
    "swin": (
        "SwinForImageClassification",
        {
            "image_size": 32,
            "embed_dim": 16,
            "depths": [1, 1],
            "num_heads": [2, 4],
            "window_size": 4,
        },
    ),
    "bloom": ("BloomForCausalLM", {**TRANSFORMER, "vocab_size": 42}),
    "bert": (
        "BertForSequenceClassification",
        {**TRANSFORMER, "vocab_size": 42, "intermediate_size": 64},
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": 42,
            "d_model": 32,
            "d_ff": 64,
            "d_kv": 8,
            "num_heads": 4,
            "num_layers": 1,
            "decoder_start_token_id": 0,
        },
    ),
    "llama": ("LlamaForCausalLM", DECODER),
    "mixtral": ("MixtralForCausalLM", {**DECODER, "num_local_experts": 4}),
}
CONVERSATION = [{"role": "user", "content": "w1 w2"}, {"role": "assistant", "content": "w3"}]


@pytest.fixture(autouse=True)
def configure_test_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    (tmp_path / "text.txt").write_text(" ".join(np.random.default_rng(0).choice(WORDS, 1500)))
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(5, 9, 9, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "photos" / f"{index}.png")
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def tokenizer():
    vocabulary = {word: index for index, word in enumerate(["?", "_", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, mask_token="_")


@pytest.fixture
def gpt2(tokenizer):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, n_positions=32))
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return model


def run_prune(options, model="model", calibration="text.txt"):
    options += "" if "--steps" in options else " --steps 0"
    return main(f"prune {model} --calibration {calibration} --out out {options}".split())


def parse_row(title, printed):
    before, after = re.search(rf"{title}.*? +([\d,.]+) +([\d,.]+) *$", printed, re.M).groups()
    return float(before.replace(",", "")), float(after.replace(",", ""))


@pytest.mark.parametrize(("sparsity", "kept"), [("0.75", 0.25), ("2:4", 0.5)])
def test_reported_metrics_match_reloaded_model(gpt2, tmp_path, capsys, sparsity, kept):
    assert run_prune(f"--sparsity {sparsity}") == 0
    printed = capsys.readouterr().out
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    matrices = [p for p in model.transformer.h.parameters() if p.ndim == 2]
    assert sum(p.count_nonzero() for p in matrices) == kept * sum(p.numel() for p in matrices)
    assert parse_row("non-zero", printed)[1] == sum(p.count_nonzero() for p in model.parameters())
    validation_batches = read_calibration(
        tmp_path / "text.txt", model, tokenizer, None, 256
    ).validation_batches
    windows = torch.cat([batch["input_ids"] for batch in validation_batches])
    perplexity = model(windows, labels=windows).loss.exp().item()
    assert parse_row("perplexity", printed)[1] == pytest.approx(perplexity, abs=0.002)


def test_shrinks(gpt2, capsys):
    assert run_prune("--shrink 0.5") == 0
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    assert model.config.n_inner == 32
    assert parse_row("bytes", capsys.readouterr().out) == (
        4 * gpt2.num_parameters(),
        4 * model.num_parameters(),
    )


@pytest.mark.parametrize(
    ("class_name", "score"),
    [
        ("BertForMaskedLM", "perplexity"),
        ("BertForSequenceClassification", "top class"),
        ("BertModel", "cosine"),
    ],
)
def test_head_is_preserved_and_scored(tokenizer, capsys, class_name, score):
    config = transformers.BertConfig(**SIZES, intermediate_size=32)
    getattr(transformers, class_name)(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    assert run_prune("--sparsity 0.3 --length 16 --samples 8") == 0
    before, after = parse_row(score, capsys.readouterr().out)
    assert after == pytest.approx(before, rel=0.05)
    assert transformers.AutoConfig.from_pretrained("out").architectures == [class_name]


def test_single_logit_of_roberta_is_scored_at_the_default_length(tokenizer, tmp_path, capsys):
    config = transformers.RobertaConfig(
        **SIZES,
        intermediate_size=32,
        max_position_embeddings=18,
        num_labels=1,
        initializer_range=0.5,
    )
    dense = transformers.RobertaForSequenceClassification(config).eval()
    dense.classifier.out_proj.bias.data.fill_(100)
    dense.save_pretrained("model")
    tokenizer.save_pretrained("model")
    assert run_prune("--shrink 0.8 --samples 32") == 0
    printed = capsys.readouterr()
    assert "up to 16 tokens" in printed.err
    assert "removed with --flops-reduction" in printed.out
    assert "cosine" not in printed.out
    batches = read_calibration(tmp_path / "text.txt", dense, tokenizer, 32, 256).validation_batches
    expected, actual = (
        torch.cat([model(**batch).logits for batch in batches]).detach()
        for model in (dense, load_pretrained("out"))
    )
    error = float((actual - expected).norm() / (expected - expected.mean()).norm())
    assert error > 0.1
    assert parse_row("relative error", printed.out) == pytest.approx((0, error), abs=0.001)


def test_no_passage_both_calibrates_and_scores(gpt2, tokenizer, tmp_path):
    data = read_calibration(tmp_path / "text.txt", gpt2, tokenizer, 16, 32)
    calibration, validation_batches = (
        {
            tuple(window)
            for batch in part
            for window in batch["input_ids"].unfold(1, 8, 1).flatten(0, 1).tolist()
        }
        for part in (data.batches, data.validation_batches)
    )
    assert sum(len(batch["input_ids"]) for batch in data.batches) == 16
    assert validation_batches
    assert not calibration & validation_batches


def test_real_image_model_by_name(capsys, require_hub_model):
    name = "timm/resnet18.a1_in1k"
    require_hub_model(name)
    assert (
        run_prune(
            "--sparsity 2:4 --exclude *.layer[234] --exclude *.fc --samples 1", name, "photos"
        )
        == 0
    )
    model = transformers.AutoModelForImageClassification.from_pretrained("out")
    assert (model.timm_model.layer1[0].conv1.weight == 0).float().mean() == 0.5
    assert model.timm_model.fc.out_features == 1000
    assert "top class" in capsys.readouterr().out


def test_detector_boxes_are_scored(capsys):
    backbone = transformers.ResNetConfig(**RESNET, out_features=["stage2"])
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        num_queries=4,
        init_std=0.2,
    )
    transformers.DetrForObjectDetection(config).save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("model")
    assert run_prune("--sparsity 0.9", calibration="photos") == 0
    before, after = parse_row("relative error of other outputs", capsys.readouterr().out)
    assert before == 0 < after


def make_model(family, tokenizer):
    """Save a tiny random model, and return its calibration path and an input."""
    class_name, options = FAMILIES[family]
    model_class = getattr(transformers, class_name)
    model_class(model_class.config_class(**options)).save_pretrained("model")
    if model_class.main_input_name == "pixel_values":
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("model")
        return "photos", {"pixel_values": torch.randn(3, 3, 32, 32)}
    tokenizer.save_pretrained("model")
    tokens = torch.randint(2, 42, (3, 7))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return "text.txt", inputs | ({"decoder_input_ids": tokens} if family == "t5" else {})


@pytest.fixture
def saved_models(monkeypatch):
    """The models that the command had in memory when it saved them."""
    models = []

    def record_and_save(checkpoint, directory):
        models.append(checkpoint.model)
        pretrained.save_checkpoint(checkpoint, directory)

    monkeypatch.setattr(command, "save_checkpoint", record_and_save)
    return models


TARGETS = ["--flops-reduction 0.3", "--shrink 0.5", "--sparsity 0.5"]
RELOAD_CASES = [
    *((family, target) for family in FAMILIES if family != "mixtral" for target in TARGETS),
    ("mixtral", "--flops-reduction 0.05"),  # its fused experts keep their width
    ("mixtral", "--sparsity 0.5"),
]


@pytest.mark.parametrize(("family", "target"), RELOAD_CASES)
def test_result_reloads_as_the_command_says(family, target, tokenizer, saved_models, capsys):
    calibration, inputs = make_model(family, tokenizer)
    assert run_prune(f"{target} --samples 4 --length 8", calibration=calibration) == 0
    printed = capsys.readouterr()
    before, after = parse_row("non-zero", printed.out)
    assert after < before
    model = saved_models[0].cpu()
    loaders = [load_pretrained]
    if "Load it with from_pretrained" in printed.err:
        loaders.append(type(model).from_pretrained)
    else:
        assert "sparsity" not in target
    for load in loaders:
        assert_close(load("out")(**inputs).logits, model(**inputs).logits)


def test_shrunk_directory_can_be_pruned(tokenizer, saved_models, tmp_path):
    _, inputs = make_model("llama", tokenizer)
    assert run_prune("--flops-reduction 0.5 --samples 4 --length 8") == 0
    (tmp_path / "out").rename(tmp_path / "shrunk")
    assert run_prune("--sparsity 0.5 --samples 4 --length 8", model="shrunk") == 0
    assert_close(load_pretrained("out")(**inputs).logits, saved_models[1].cpu()(**inputs).logits)


def test_excluded_block_keeps_its_width(tokenizer):
    make_model("llama", tokenizer)
    assert run_prune("--shrink 0.5 --exclude *.layers.0 --samples 4 --length 8") == 0
    blocks = load_pretrained("out").model.layers
    assert [block.mlp.down_proj.in_features for block in blocks] == [64, 32]


@pytest.mark.parametrize("family", ["llama", "resnet", "bert"])
def test_onnx_export_matches_model_on_other_shapes(family, tokenizer):
    calibration, inputs = make_model(family, tokenizer)
    if family == "bert":  # a pair of texts
        inputs["token_type_ids"] = torch.randint_like(inputs["input_ids"], 2)
    options = "--flops-reduction 0.3 --samples 4 --length 8 --onnx out/model.onnx"
    assert run_prune(options, calibration=calibration) == 0
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    (actual,) = ReferenceEvaluator("out/model.onnx").run(["logits"], feeds)
    expected = load_pretrained("out")(**inputs).logits
    assert_close(torch.tensor(actual), expected, rtol=1e-3, atol=1e-4)


def test_dtype_and_steps_are_applied(gpt2, monkeypatch):
    step_counts = []
    monkeypatch.setattr(
        finetuning.FineTuner, "run", lambda _, layers, steps, on_step: step_counts.append(steps)
    )
    assert run_prune("--sparsity 0.5 --dtype bfloat16 --steps 7 --samples 4") == 0
    assert step_counts == [7]
    assert {x.dtype for x in load_file("out/model.safetensors").values()} == {torch.bfloat16}


def test_auxiliary_files_are_copied_and_dense_weights_are_not(gpt2, tmp_path):
    preserved = [
        *("LICENSE", "Licence.pdf", "NOTICE", "README.md", "modules.json", "chat_template.jinja"),
        *("1_Pooling/config.json", "2_Dense/model.safetensors", "preprocessor_config.json"),
    ]
    dropped = ["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", ".git/notes.txt"]
    for name in preserved + dropped:
        (tmp_path / "model" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "model" / name).write_text(json.dumps({"name": name}))
    assert run_prune("--sparsity 0.5 --samples 4") == 0
    for name in [*preserved, "tokenizer.json"]:
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "model" / name).read_bytes()
    assert not any((tmp_path / "out" / name).exists() for name in dropped)


@pytest.mark.parametrize("target", ["--sparsity 0.5", "--flops-reduction 0.3"])
def test_weights_outside_declared_architecture_are_preserved(tokenizer, tmp_path, capsys, target):
    config = transformers.BertConfig(**SIZES, intermediate_size=32)
    dense = transformers.BertForPreTraining(config)  # as in google-bert/bert-base-uncased
    dense.save_pretrained("model")
    tokenizer.save_pretrained("model")
    update_config(tmp_path / "model", architectures=["BertForMaskedLM"])
    assert run_prune(f"{target} --samples 4 --length 8") == 0
    assert "does not use" in capsys.readouterr().err
    stored = load_file("out/model.safetensors")
    assert torch.equal(stored["cls.seq_relationship.weight"], dense.cls.seq_relationship.weight)
    assert type(load_pretrained("out")) is transformers.BertForMaskedLM


@pytest.mark.parametrize("architectures", [["CustomClassifier"], None])
def test_unknown_architecture_does_not_drop_head(tokenizer, tmp_path, capsys, architectures):
    make_model("bert", tokenizer)
    update_config(tmp_path / "model", architectures=architectures)
    assert run_prune("--sparsity 0.5") == 2
    assert 'would lose the weights "classifier.bias"' in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_config_cannot_select_a_downloaded_kernel(tokenizer, tmp_path, monkeypatch):
    def raise_failure(*args, **kwargs):
        pytest.fail("the kernel that config.json names was called")

    _, inputs = make_model("mixtral", tokenizer)
    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, "mock_kernel", raise_failure)
    update_config(tmp_path / "model", experts_implementation="mock_kernel")
    with pytest.raises(pytest.fail.Exception):
        transformers.AutoModelForCausalLM.from_pretrained("model")(**inputs)
    assert run_prune("--sparsity 0.5 --samples 4 --length 8") == 0
    assert "mock_kernel" not in (tmp_path / "out" / "config.json").read_text()


def test_clip_is_rejected_before_calibration(tokenizer, capsys):
    sizes = {**SIZES, "intermediate_size": 16}
    vision = {**sizes, "image_size": 8, "patch_size": 4}
    transformers.CLIPModel(
        transformers.CLIPConfig(text_config=sizes, vision_config=vision)
    ).save_pretrained("model")
    tokenizer.save_pretrained("model")
    capsys.readouterr()
    assert run_prune("--sparsity 0.5") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "needs both text and images" in line


def test_gated_model_names_the_login(monkeypatch, capsys):
    def raise_gated(*args, **kwargs):
        raise GatedRepoError("403", response=MagicMock())

    monkeypatch.setattr(repository, "snapshot_download", raise_gated)
    assert run_prune("--sparsity 0.5", model="owner/gated") == 2
    assert "gated model. Request access" in capsys.readouterr().err


def test_download_timeout_fits_in_poll(gpt2, monkeypatch):
    def download_snapshot(*args, **kwargs):
        assert 1000 * constants.HF_HUB_ETAG_TIMEOUT < 2**31
        return "model"

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(repository, "snapshot_download", download_snapshot)
    assert run_prune("--sparsity 0.5 --samples 4", model="owner/name") == 0


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": "w1 w2 w3"}, "w1 w2 w3"),
        ({"prompt": "w1 w2", "completion": " w3"}, "w1 w2 w3"),
        ({"messages": CONVERSATION}, "w38 w1 w2 w39 w3"),
        (CONVERSATION, "w38 w1 w2 w39 w3"),
        ({"prompt": CONVERSATION[:1], "completion": CONVERSATION[1:]}, "w38 w1 w2 w39 w3"),
        ({"conversations": [{"from": "human", "value": "w1 w2"}]}, "w38 w1 w2"),
    ],
)
def test_json_lines_records_are_tokenized(tokenizer, tmp_path, record, expected):
    tokenizer.chat_template = (
        "{% for m in messages %}{{ 'w38' if m.role == 'user' else 'w39' }} {{ m.content }} "
        "{% endfor %}"
    )
    path = tmp_path / "data.JSONL"
    path.write_text(f"{json.dumps(record)}\r\n\r\n" * 2, encoding="utf-8-sig")
    assert read_token_sequences(path, tokenizer, 5, 16) == [tokenizer(expected).input_ids] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "Line 2 .* not valid JSON"),
        ('{"question": "w1"}', 'Line 2 .* must have "text"'),
        (json.dumps(CONVERSATION), "no chat template"),
    ],
)
def test_invalid_json_lines_record_raises(tokenizer, tmp_path, line, message):
    (tmp_path / "data.jsonl").write_text(f'{{"text": "w1"}}\n{line}')
    with pytest.raises(InputError, match=message):
        read_token_sequences(tmp_path / "data.jsonl", tokenizer, 5, 16)


def update_config(directory, **fields):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def use_pickle(directory):
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")


def index_pickle(directory):
    use_pickle(directory)
    index = {"weight_map": {"lm_head.weight": "pytorch_model.bin"}}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))


def add_custom_code(directory):
    (directory / "code.py").write_text("open('ran', 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("corrupt_input", "options", "message"),
    [
        (None, "", "exactly one of"),
        (None, "--sparsity 0.5 --shrink 0.5", "exactly one of"),
        (None, "--flops-reduction 0.5 --shrink 0.5", "exactly one of"),
        (None, "--shrink 0.5 --uniform", "only with --sparsity"),
        (None, "--sparsity 70", "--sparsity must be a number in (0, 1)"),
        (None, "--shrink 2", "< 1"),
        (None, "--sparsity 0.5 --device abacus", "--device must be"),
        (None, "--sparsity 0.5 --exclude h.9", "--exclude matches no layer"),
        (None, "--shrink 0.5 --exclude h.9", "--exclude matches no layer"),
        (None, "--sparsity 3:7", "multiple of 7"),
        (None, "--sparsity 0.5 --onnx text.txt", ".onnx"),
        (partial(update_config, n_layer="two"), "--sparsity 0.5", "n_layer"),
        (partial(update_config, n_layer=2), "--sparsity 0.5", "has no weights for"),
        (
            partial(update_config, quantization_config={"quant_method": "fp8"}),
            "--sparsity 0.5",
            "quantized",
        ),
        (use_pickle, "--sparsity 0.5", "no model.safetensors"),
        (index_pickle, "--sparsity 0.5", "no model.safetensors"),
        (add_custom_code, "--sparsity 0.5", "custom code"),
        (
            lambda x: (x / "model.safetensors").write_text("cut"),
            "--sparsity 0.5",
            "cannot be loaded",
        ),
        (lambda x: (x / "../text.txt").write_text("w1"), "--sparsity 0.5", "only 2 characters"),
        (lambda x: (x / "../text.txt").write_bytes(b"\xff"), "--sparsity 0.5", "UTF-8"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    gpt2, tmp_path, capsys, corrupt_input, options, message
):
    if corrupt_input:
        corrupt_input(tmp_path / "model")
    capsys.readouterr()
    assert run_prune(options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in tmp_path.iterdir()} == {"model", "photos", "text.txt"}


def test_existing_directory_is_not_overwritten(gpt2, tmp_path, capsys):
    (tmp_path / "model").rename(tmp_path / "out")
    assert run_prune("--sparsity 0.5", model="out") == 2
    assert "already exists" in capsys.readouterr().err


def test_without_pytorch_there_is_help_and_advice():
    script = """
import sys
sys.modules["torch"] = None
from secateur.cli.main import main
main(["prune", "--help"])
sys.exit(main("prune model --calibration text.txt --sparsity 0.5 --out out".split()))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--calibration" in result.stdout
    assert result.returncode == 2
    assert "[torch] extra" in result.stderr
