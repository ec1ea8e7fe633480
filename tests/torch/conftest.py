import pytest
import torch
import transformers
from torch import nn

from secateur.torch import distillation
from secateur.torch.solvers.soap import SoapState


@pytest.fixture(autouse=True)
def set_seed_and_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def optimizer_states(monkeypatch):
    """The optimizer states that distillation creates during a test."""
    states = []

    def make_state(tensor):
        states.append(SoapState(tensor))
        return states[-1]

    monkeypatch.setattr(distillation, "SoapState", make_state)
    return states


@pytest.fixture
def mlp():
    return nn.Sequential(
        nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 24), nn.Tanh(), nn.Linear(24, 4)
    )


@pytest.fixture
def rows():
    """Correlated columns, so that the remaining weights can compensate for pruned ones."""
    return torch.randn(1024, 6) @ torch.randn(6, 16) + 0.1 * torch.randn(1024, 16) + 1


@pytest.fixture
def images():
    return nn.functional.interpolate(torch.randn(64, 4, 4, 4), size=8, mode="bilinear") + 0.5


@pytest.fixture
def cnn(images):
    """A network whose BatchNorm statistics are those of `images`."""
    model = nn.Sequential(
        *(nn.Conv2d(4, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16, momentum=1), nn.ReLU()),
        *(
            nn.Conv2d(16, 16, 3, groups=16, bias=False),
            nn.BatchNorm2d(16, momentum=1),
            nn.PReLU(16),
        ),
        *(nn.Conv2d(16, 12, 3), nn.BatchNorm2d(12, momentum=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(48, 5)),
    )
    model(images)
    return model.eval()


@pytest.fixture
def tokens():
    return torch.randint(1, 50, (24, 12))


@pytest.fixture
def language_model():
    """Return a function that builds a tiny model of a family."""
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    families = {
        "gpt2": ("GPT2LMHeadModel", {"bos_token_id": 0, "eos_token_id": 0}),
        "llama": ("LlamaForCausalLM", {"intermediate_size": 40}),
        "phi3": (
            "Phi3ForCausalLM",
            {"intermediate_size": 40, "pad_token_id": 0, "eos_token_id": 0},
        ),
        "opt": ("OPTForCausalLM", {"ffn_dim": 40, "word_embed_proj_dim": 16}),
        "bert": ("BertForSequenceClassification", {"intermediate_size": 40}),
        "t5": ("T5ForConditionalGeneration", {"d_ff": 40, "d_kv": 8, "num_decoder_layers": 2}),
        "albert": ("AlbertModel", {"intermediate_size": 40, "embedding_size": 8}),
    }

    def build_model(family):
        name, options = families[family]
        model_class = getattr(transformers, name)
        return model_class(model_class.config_class(**sizes, **options)).eval()

    return build_model


@pytest.fixture
def snapshot_model():
    """Return a function that records a model's state, for a later comparison."""

    def get_structure(model):
        return (
            repr(model),
            [(name, id(p), p.requires_grad, p.grad) for name, p in model.named_parameters()],
            [(m.training, sorted(vars(m))) for m in model.modules()],
            [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        )

    def take_snapshot(model):
        before, values = get_structure(model), {k: v.clone() for k, v in model.state_dict().items()}

        def assert_unchanged(check_values=True):
            assert get_structure(model) == before
            if check_values:
                torch.testing.assert_close(model.state_dict(), values, rtol=0, atol=0)

        return assert_unchanged

    return take_snapshot
