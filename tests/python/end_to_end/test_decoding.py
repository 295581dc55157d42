"""Steps of a language model with a static cache."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM, CompileConfig, Qwen3Config

from harness import engines
from harness.marks import needs_gpu
from harness.planning import schedule
from suites import decoding


def decoder(batch, linear=decoding.dense, width=512, depth=1):
    net = decoding.Decoder(batch, 512, width, 2 * width, depth, linear)
    return net.bfloat16().eval().requires_grad_(False)


@pytest.mark.parametrize("engine", ["hosted-sm90", pytest.param("cuda", marks=needs_gpu, id="gpu")])
@pytest.mark.parametrize(
    ("batch", "linear"), [(1, decoding.dense), (3, decoding.Int8Linear), (1, decoding.Int4Linear)]
)
def test_steps_follow_eagers_and_fill_the_cache(batch, linear, engine):
    device = engines.device_of(engine)
    net = decoder(batch, linear).to(device)
    twin, step = copy.deepcopy(net), torch.compile(net, backend=engines.backend(engine))
    for position in (70, 71):
        args = (
            torch.randint(512, (batch, 1), device=device),
            torch.tensor([position], device=device),
        )
        torch.testing.assert_close(step(*args), twin(*args), atol=0.05, rtol=0.05)
    torch.testing.assert_close(net.state_dict(), twin.state_dict(), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("batch", [1, 16])
def test_a_step_is_planned_with_no_library_call(batch):
    args = torch.zeros(batch, 1, dtype=torch.long), torch.tensor([9])
    outcome = schedule(decoder(batch, width=2048), *args, options={"generate_attention": True})
    assert not outcome.library_calls
    assert sum("streamed" in tiling for tiling in outcome.tilings) >= 4


@needs_gpu
def test_replays_give_the_same_bits():
    step = torch.compile(decoder(1, width=2048, depth=2).cuda(), backend="fusewire")
    args = torch.tensor([[5]], device="cuda"), torch.tensor([700], device="cuda")
    first = step(*args)
    assert (torch.cat([step(*args) for _ in range(10_000)]) == first).all()


@needs_gpu
def test_generate_with_a_static_cache_and_left_padding():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "head_dim": 64}
    config = Qwen3Config(
        **sizes, vocab_size=500, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
    )
    model = AutoModelForCausalLM.from_config(config).cuda().eval()
    settings = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": 0}
    compiled = {
        "cache_implementation": "static",
        "compile_config": CompileConfig(backend="fusewire", mode="default"),
    }
    for padding in (3, 0):  # The second prompt's prefill writes the cache that the graph holds.
        prompts = torch.randint(3, 500, (2, 7), device="cuda")
        mask = torch.ones_like(prompts)
        mask[1, :padding] = 0
        want = model.generate(prompts, attention_mask=mask, **settings)
        assert torch.equal(
            model.generate(prompts, attention_mask=mask, **settings, **compiled), want
        )
