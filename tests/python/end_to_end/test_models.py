"""Whole models, used as people use them."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import fusewire
from harness import engines
from harness.marks import needs_gpu
from suites.models import GqaModel

REAL_DEVICES = pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")]
)


def losses_of_training(model, forward, batches, autocast=False):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    losses = []
    for tokens in batches:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=autocast):
            loss = forward(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def walks(vocabulary, batch, length, device):
    """Each token is a little above the one before, which a model can learn, but never exactly."""
    steps = torch.randint(1, 9, (batch, length + 1), device=device)
    return (steps.cumsum(1) + torch.randint(vocabulary, (batch, 1), device=device)) % vocabulary


@REAL_DEVICES
def test_generate_gives_eagers_greedy_tokens(engine):
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2, "vocab_size": 500}
    config = LlamaConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
    )
    model = AutoModelForCausalLM.from_config(config).to(engine).eval()
    prompts = torch.randint(3, 500, (2, 7), device=engine)
    mask = torch.ones_like(prompts)
    mask[1, :3] = 0
    settings = {"attention_mask": mask, "max_new_tokens": 24, "do_sample": False, "pad_token_id": 0}
    want = model.generate(prompts, **settings)
    model.forward = torch.compile(model.forward, backend=engines.backend(engine))
    with fusewire.explain() as report:
        assert torch.equal(model.generate(prompts, **settings), want)
    graphs = report.to_dict()["graphs"]
    assert any(graph["kernels"] for graph in graphs)
    assert not any(graph["fallbacks"] for graph in graphs)


@pytest.mark.long
@REAL_DEVICES
def test_training_over_changing_sizes_compiles_once(engine):
    model = GqaModel(99, 64, 1).to(engine)
    twin = copy.deepcopy(model)
    shapes = [(3, 17), (5, 40), (2, 9), (7, 33), (4, 128), (3, 18)]
    batches = [walks(99, *shape, engine) for shape in shapes]
    compiled = torch.compile(twin, backend=engines.backend(engine), dynamic=True, fullgraph=True)
    with fusewire.explain() as report:
        got = losses_of_training(twin, compiled, batches)
    torch.testing.assert_close(got, losses_of_training(model, model, batches), rtol=1e-4, atol=0)
    assert [graph["kind"] for graph in report.to_dict()["graphs"]] == ["forward", "backward"]


@needs_gpu
def test_autocast_training_follows_eagers_loss_curve_on_a_gpu():
    model = GqaModel(4096, 512, 11).cuda()
    twin = copy.deepcopy(model)
    batches = [walks(4096, 32, 2048, "cuda") for _ in range(200)]
    got = losses_of_training(twin, torch.compile(twin, backend="fusewire"), batches, autocast=True)
    want = losses_of_training(model, model, batches, autocast=True)
    print(
        f"from {want[0]} to {want[-1]} and {got[-1]}, at most {(got / want - 1).abs().max()} apart"
    )
    assert want[-1] < want[0] / 2
    torch.testing.assert_close(got, want, rtol=0.01, atol=0)
