"""Generates text with transformers' own generate and a static cache: eagerly, and by Fusewire."""

import argparse
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig

PROMPTS = ["The three largest moons of Jupiter are", "A compiler is"]


def tokens_and_rate(model: Any, inputs: Any, **settings: Any) -> tuple[torch.Tensor, float]:
    """The first two runs compile, and capture their CUDA graphs."""
    for _ in range(3):
        start = time.perf_counter()
        tokens = model.generate(**inputs, **settings)[:, inputs["input_ids"].shape[1] :].cpu()
        seconds = time.perf_counter() - start
    return tokens, tokens.numel() / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = args.dtype or ("bfloat16" if device == "cuda" else "float32")
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    model.to(device).eval()
    inputs = tokenizer(args.prompts, padding=True, return_tensors="pt").to(device)
    settings = {
        "min_new_tokens": args.tokens,
        "max_new_tokens": args.tokens,
        "do_sample": False,
        "cache_implementation": "static",
        "pad_token_id": tokenizer.pad_token_id,
    }

    wanted, eager_rate = tokens_and_rate(model, inputs, disable_compile=True, **settings)
    if device == "cuda":
        settings["compile_config"] = CompileConfig(backend="fusewire", mode="default")
    else:  # On a CPU, generate compiles nothing itself.
        model.forward = torch.compile(model.forward, backend="fusewire", dynamic=False)
    tokens, rate = tokens_and_rate(model, inputs, **settings)

    for prompt, text in zip(args.prompts, tokenizer.batch_decode(tokens), strict=True):
        print(f"{prompt}{text}\n")
    print(f"Tokens a second: {eager_rate:.0f} in eager, {rate:.0f} with Fusewire")
    is_same = torch.equal(tokens, wanted)
    print("The tokens are eager's." if is_same else "The tokens differ from eager's.")
    # In half types a near tie between two tokens can go either way.
    return int(dtype == "float32" and not is_same)


if __name__ == "__main__":
    sys.exit(main())
