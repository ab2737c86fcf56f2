"""CTranslate2 and llama.cpp as contenders, in float32 and with the prompts' shared start cached.

With a cached start, neither returns the log-probabilities of a prompt's own tokens. So for a causal
model they do the arithmetic of one label and return no score, which flatters them further.
"""

import atexit
import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import httpx
import torch

from fairtab.models.tokens import shared_length


def requests_for(model, template, prompts):
    return [model.framer.request(0, prompt, template.labels, template.answer_prefix) for prompt in prompts]


def _folder(model, engine):
    """Converted weights are kept beside the rivals' environment."""
    return Path(os.environ["FAIRTAB_RIVALS"], engine, Path(model.source).name)


@cache
def _ctranslate2(model, workers):
    import ctranslate2

    if not (folder := _folder(model, "ctranslate2")).exists():
        ctranslate2.converters.TransformersConverter(model.source).convert(
            str(folder), quantization="float32"
        )
    kind = ctranslate2.Translator if model.config.is_encoder_decoder else ctranslate2.Generator
    threads = {"inter_threads": workers, "intra_threads": torch.get_num_threads() // workers}
    return kind(str(folder), compute_type="float32", **threads)


def ctranslate2(model, template, size):
    """A negative `size` runs batches of that size side by side, one on each core."""
    engine = _ctranslate2(model, torch.get_num_threads() if size < 0 else 1)
    words, batches = model.framer.tokenizer.convert_ids_to_tokens, {"max_batch_size": abs(size)}

    def score(prompts):
        requests = requests_for(model, template, prompts)
        label = requests[0].labels[0]
        if model.config.is_encoder_decoder:
            found = engine.score_batch(
                [words(r.source) for r in requests], [words(label)] * len(requests), **batches
            )
            return [sum(each.log_probs[: len(label)]) for each in found]
        shared = shared_length(*(each.context for each in requests), requests[0].context[:-1])
        rests = [words(each.context[shared:] + label[:-1]) for each in requests]
        start = words(requests[0].context[:shared])
        engine.generate_batch(
            rests, static_prompt=start, max_length=1, include_prompt_in_result=False, **batches
        )

    return score


def llama_cpp(model, template, size):
    """`size` is the tokens in a physical batch. Flash attention is on for a positive one."""
    from llamacpp import llama_server
    from support import free_port

    (folder := _folder(model, "llama.cpp")).mkdir(parents=True, exist_ok=True)
    flags = [
        "--threads",
        torch.get_num_threads(),
        "--ubatch-size",
        abs(size),
        "--flash-attn",
        "on" if size > 0 else "off",
    ]
    flags += ["--parallel", 1, "--ctx-size", 2048, "--cache-ram", 0]
    atexit.register((running := ExitStack()).close)
    url, _ = running.enter_context(llama_server(model.source, folder, free_port(), *map(str, flags)))
    client = httpx.Client(base_url=url, timeout=600)

    def score(prompts):
        for each in requests_for(model, template, sorted(prompts)):
            asked = {
                "prompt": each.context + each.labels[0][:-1],
                "n_predict": 1,
                "n_probs": 1,
                "temperature": 0,
            }
            client.post("/completion", json=asked | {"cache_prompt": True}).raise_for_status()

    return score
