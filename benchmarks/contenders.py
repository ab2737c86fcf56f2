"""One contender of the speed benchmark, measured in this process: `python -m benchmarks.contenders NAME`."""

import json
import sys
import time
from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.measuring import peak_megabytes
from fairtab.data.benchmarks import load_dataset
from fairtab.data.templates import template_for
from fairtab.fewshot import _Picker
from fairtab.models.local import LocalModel
from fairtab.running.methods import configure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = template_for("adult", "paper")
ANSWER = (TEMPLATE.labels, TEMPLATE.answer_prefix)
TOKENS = []


def workloads():
    """The paper's Adult prompts for development rows, without examples and with ten."""
    splits = load_dataset("adult").splits(configure("zeroshot", scale="paper", style="paper"))
    rows = splits["development"].take(slice(200))
    examples = _Picker(splits["development"].take(slice(200, 5000)), 10, True, 0)
    return {
        "zero-shot": [TEMPLATE.prompt(text) for text in rows.texts()],
        "10 examples": examples.prompts(TEMPLATE, rows.take(slice(20)), 0.5),
    }


def counted(net):
    net.get_input_embeddings().register_forward_pre_hook(lambda _, ids: TOKENS.append(ids[0].numel()))
    return net


@cache
def stock():
    """The network as transformers loads it."""
    return counted(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval())


def batch_likelihoods(net, model, prompts):
    """One left-padded pass for the negative label alone, which flatters it: a score needs both."""
    requests = [model.framer.request(0, prompt, *ANSWER) for prompt in prompts]
    label = requests[0].labels[0]
    ids = {"input_ids": [request.context + label[:-1] for request in requests]}
    batch = model.framer.tokenizer.pad(ids, padding_side="left", return_tensors="pt")
    positions = (
        {} if hasattr(net, "peft_config") else {"position_ids": (batch.attention_mask.cumsum(1) - 1).clamp(0)}
    )
    logits = net(**batch, **positions, logits_to_keep=len(label), use_cache=False).logits
    return logits.log_softmax(-1)[:, range(len(label)), label].sum(1)


def transformers_in_batches(model, size):
    @torch.no_grad()
    def score(prompts):
        order = np.argsort([len(prompt) for prompt in prompts])
        batches = [[prompts[i] for i in order[at : at + size]] for at in range(0, len(order), size)]
        return torch.cat([batch_likelihoods(stock(), model, batch) for batch in batches]).numpy()[
            order.argsort()
        ]

    return score


def harness(model, size):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    wrapped = HFLM(stock(), tokenizer=model.framer.tokenizer, batch_size=size)

    def score(prompts):
        pairs = [
            (model.framer.frame(p) + TEMPLATE.answer_prefix, label)
            for p in prompts
            for label in TEMPLATE.labels
        ]
        requests = [Instance("loglikelihood", {}, pair, n) for n, pair in enumerate(pairs)]
        return [likelihood for likelihood, _ in wrapped.loglikelihood(requests, disable_tqdm=True)[::2]]

    return score


def ours(model, size):
    return lambda prompts: model.score(prompts, TEMPLATE.labels, answer_prefix=TEMPLATE.answer_prefix)[:, 0]


def ours_without_onednn(model, size):
    torch.backends.mkldnn.enabled = False
    return ours(model, size)


def peft_step(model, size):
    import peft

    wrapped = peft.get_peft_model(
        stock(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=50)
    )
    return lambda prompts: batch_likelihoods(wrapped, model, prompts).square().mean().backward()


def our_step(model, size):
    from fairtab.models.tuning import backpropagate, initial_prompt

    soft = initial_prompt(model, TEMPLATE.instructions, 50).requires_grad_()

    def step(prompts):
        backpropagate(model, soft, prompts, *ANSWER, lambda scores: scores.square().mean())

    return step


def main(name, *jobs):
    model, prompts = LocalModel(MODEL, precision="float32"), workloads()
    if model.device != "cpu":
        sys.exit("This benchmark is for a CPU. Hide the GPU, or run `make bench-gpu`.")
    if name.startswith("our"):
        counted(model.net)
    results = []
    for workload, rows, size in map(json.loads, jobs):
        score = globals()[name](model, size)
        score(["Warm up."])
        TOKENS.clear()
        started = time.perf_counter()
        found = score(prompts[workload][:rows])
        seconds = time.perf_counter() - started
        first = None if found is None else float(found[0])
        results.append(
            {"workload": workload, "batch": size, "rows": rows, "seconds": seconds, "first": first}
        )
        results[-1] |= {"tokens": sum(TOKENS), "peak MB": peak_megabytes()}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
