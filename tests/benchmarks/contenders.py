"""One contender of the speed benchmark: `python -m benchmarks.contenders MODEL NAME < JOBS`.

A contender takes the model and a batch size, and gives a function from prompts to each one's
log-likelihood of the negative label. Only fairtab and the harness also score the positive one,
which flatters the rest: a score needs both.
"""

import json
import sys
import time
from functools import cache

import numpy as np
import torch
from benchmarks import engines
from benchmarks.measuring import peak_megabytes
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from fairtab.data.benchmarks import load_dataset
from fairtab.fewshot import ExamplePool, few_shot_prompts
from fairtab.models.registry import load_model
from fairtab.running.methods import configure


def workloads(settings):
    """Adult prompts for development rows in the model's own style, without examples and with them."""
    data = load_dataset("adult")
    rows, template = data.splits(settings)["development"], data.templates[settings.style]
    prompts = {"zero-shot": [template.prompt(text) for text in rows.take(slice(200)).texts()]}
    for n in (4, 10):
        examples = ExamplePool(rows.take(slice(200, 5000)), n, True, 0)
        prompts[f"{n} examples"] = few_shot_prompts(examples, template, rows.take(slice(40)), 0.5)
    return template, prompts


@cache
def stock(model):
    """The network as transformers loads it."""
    kind = AutoModelForSeq2SeqLM if model.config.is_encoder_decoder else AutoModelForCausalLM
    return kind.from_pretrained(model.source, dtype=torch.float32).eval()


def batch_likelihoods(net, model, template, prompts):
    """One padded pass."""
    requests = engines.requests_for(model, template, prompts)
    label, pad = requests[0].labels[0], model.framer.tokenizer.pad
    answers = {"input_ids": [request.context + label[:-1] for request in requests]}
    batch = pad(answers, padding_side="left", return_tensors="pt")
    if model.config.is_encoder_decoder:
        sources = pad({"input_ids": [request.source for request in requests]}, return_tensors="pt")
        logits = net(**sources, decoder_input_ids=batch.input_ids, use_cache=False).logits[:, -len(label) :]
    else:
        positions = (
            {}
            if hasattr(net, "peft_config")
            else {"position_ids": (batch.attention_mask.cumsum(1) - 1).clamp(0)}
        )
        logits = net(**batch, **positions, logits_to_keep=len(label), use_cache=False).logits
    return logits.log_softmax(-1)[:, range(len(label)), label].sum(1)


def transformers_in_batches(model, template, size):
    @torch.no_grad()
    def score(prompts):
        order = np.argsort([len(prompt) for prompt in prompts])
        batches = [[prompts[i] for i in order[at : at + size]] for at in range(0, len(order), size)]
        found = [batch_likelihoods(stock(model), model, template, batch) for batch in batches]
        return torch.cat(found).numpy()[order.argsort()]

    return score


def harness(model, template, size):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    wrapped = HFLM(stock(model), tokenizer=model.framer.tokenizer, batch_size=size)

    def score(prompts):
        pairs = [
            (model.framer.frame(p) + template.answer_prefix, label)
            for p in prompts
            for label in template.labels
        ]
        requests = [Instance("loglikelihood", {}, pair, n) for n, pair in enumerate(pairs)]
        return [likelihood for likelihood, _ in wrapped.loglikelihood(requests, disable_tqdm=True)[::2]]

    return score


def ours(model, template, size):
    def score(prompts):
        model.identity = model.identity | {"cold": time.time_ns()}  # So that nothing comes from the cache
        return model.score(prompts, template.labels, answer_prefix=template.answer_prefix)[:, 0]

    return score


def peft_step(model, template, size):
    import peft

    wrapped = peft.get_peft_model(
        stock(model), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=50)
    )
    return lambda prompts: batch_likelihoods(wrapped, model, template, prompts).square().mean().backward()


def our_step(model, template, size):
    from fairtab.models.tuning import backpropagate, initial_prompt

    soft = initial_prompt(model, template.instructions, 50).requires_grad_()

    def step(prompts):
        backpropagate(
            model, soft, prompts, template.labels, template.answer_prefix, lambda s: s.square().mean()
        )

    return step


def main(alias, name):
    model = load_model(alias, precision="float32")
    if model.device != "cpu":
        sys.exit("This benchmark is for a CPU. Hide the GPU, or run `make bench-gpu`.")
    template, prompts = workloads(configure("zeroshot", model=alias))

    @cache
    def warmed(size):
        score = (globals().get(name) or getattr(engines, name))(model, template, size)
        score(["Warm up."])
        return score

    for workload, first, rows, size in map(json.loads, sys.stdin):
        score, started = warmed(size), time.perf_counter()
        found = score(prompts[workload][first : first + rows])
        speed = rows / (time.perf_counter() - started)
        scores = None if found is None else list(map(float, found))
        print(json.dumps({"speed": speed, "scores": scores, "peak MB": peak_megabytes()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
