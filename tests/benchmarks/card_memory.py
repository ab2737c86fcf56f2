"""`make bench-card-memory`: the most that the paper's runs hold on a card, counted on the meta device."""

import os
import tempfile

import pandas as pd
import torch
from benchmarks.contenders import Fairtab, workloads
from cards import on_a_meta_card

from fairtab.data.benchmarks import load_dataset
from fairtab.running.methods import configure
from fairtab.softprompt import training_step

LLAMA_3_WORDS = "HuggingFaceTB/SmolLM3-3B"  # It has Llama 3's vocabulary, and needs no account.
# The model, its precision, and the gigabytes that are free on a card of 16, 24 or 80
CASES = [
    ("llama8b", "4bit", 15),
    ("llama8b", "bfloat16", 23),
    ("mistral7b", "bfloat16", 23),
    ("llama8b", "bfloat16", 79),
    ("llama70b", "4bit", 79),
]


def peaks(shape, precision, gigabytes):
    """Of scoring ten-example prompts and, unless the weights are in 4 bits, of the paper's training step."""
    template, prompts = workloads("llama8b")
    settings = configure("softprompt", model=shape)
    rows = load_dataset("adult").splits(settings)["development"].take(slice(1000))
    with on_a_meta_card(LLAMA_3_WORDS, shape, precision, gigabytes) as (model, card):
        found = {"weights": card.live / 1e9}
        Fairtab(model, template).score(prompts["10 examples"][:6])
        found["scoring"] = card.peak / 1e9
        if precision != "4bit":
            soft = torch.zeros(settings.n_tokens, model.config.hidden_size, requires_grad=True)
            training_step(soft, 0, rows, 0.0, template, model, settings)
            found["training"] = card.peak / 1e9
        return found | {"retries": card.refusals}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FAIRTAB_CACHE"] = cache
        table = pd.DataFrame({"{}, {}, {} GB free".format(*case): peaks(*case) for case in CASES})
    print(table.T.round(1).to_markdown())
