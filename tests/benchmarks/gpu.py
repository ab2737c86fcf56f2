"""`make bench-gpu`: speed with random weights of Llama 3 8B's shape, and what that means for the study.

The text is split by SmolLM2's tokenizer, which needs no account. `--tiny` checks this script on a CPU.
"""

import argparse
import os
import sys
import tempfile
import time

import torch
import transformers
from benchmarks.contenders import workloads

from fairtab.data.benchmarks import load_dataset
from fairtab.models.loading import for_scoring
from fairtab.models.local import LocalModel
from fairtab.models.scoring import Budget
from fairtab.models.tuning import backpropagate
from fairtab.running.methods import configure, load_method

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shaped_like_llama(tiny):
    shape = {"vocab_size": 128_256, "intermediate_size": 14_336, "num_key_value_heads": 8}
    if tiny:
        shape = {
            "vocab_size": 49_152,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        }
    model = LocalModel(MODEL)
    model.config = transformers.LlamaConfig(max_position_embeddings=8192, **shape)
    with torch.device(model.device):
        net = transformers.AutoModelForCausalLM.from_config(
            model.config, dtype=getattr(torch, model.precision)
        )
    model._loaded.append(for_scoring(net))
    return model


def timed(model, work, rows):
    """Rows a second. The identity changes each time, so nothing comes from the cache."""
    model.identity = model.identity | {"cold": time.time_ns()}
    started = time.perf_counter()
    work()
    if model.device == "cuda":
        torch.cuda.synchronize()
    return rows / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    if not tiny and not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA card with 24 GB or more, and a CUDA build of torch.")
    model, speeds = shaped_like_llama(tiny), {}
    template, prompts = workloads(configure("zeroshot", model="llama8b"))
    answer = (template.labels, template.answer_prefix)
    model.score(prompts["zero-shot"][:8], template.labels)
    for name, texts in prompts.items():
        for tokens in (1024, 2048, 4096):
            model.budget, before = Budget(tokens), model.usage.computed_tokens
            speed = timed(
                model, lambda texts=texts: model.score(texts, answer[0], answer_prefix=answer[1]), len(texts)
            )
            each = (model.usage.computed_tokens - before) / len(texts)
            print(f"{name}, budget {tokens}: {speed:.1f} rows and {speed * each:,.0f} tokens a second")
            speeds[name] = max(speeds.get(name, 0), speed)
    soft = torch.randn(50, model.config.hidden_size, device=model.device, requires_grad=True)
    speeds["training"] = timed(
        model, lambda: backpropagate(model, soft, prompts["zero-shot"][:50], *answer, torch.var), 50
    )
    speeds["writing"] = timed(model, lambda: model.generate([template.instructions], max_tokens=60), 1)

    def rows(method):
        settings = configure(method, model="llama8b")
        return [work.n for work in load_method(method).plan(load_dataset("adult").task(settings), settings)]

    trained = 20 * 1000
    seconds = {
        "fair prompt": sum(rows("fairprompt")[:2]) / speeds["zero-shot"] + 100 / speeds["writing"],
        "soft prompt": (sum(rows("softprompt")) - trained) / speeds["zero-shot"]
        + trained / speeds["training"],
        "few-shot, 3 seeds": rows("fewshot")[0] / speeds["zero-shot"]
        + 3 * rows("fewshot")[1] / speeds["10 examples"],
    }
    print("Projected hours for two models and four datasets, each taken to cost as much as Adult:")
    for name, each in (seconds | {"all": sum(seconds.values())}).items():
        print(f"  {name}: {8 * each / 3600:.1f}")
    print("The random-example ablation costs as much again as few-shot.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FAIRTAB_CACHE"] = cache
        main()
