"""Folders that hold only part of a model, and peft adapters."""

import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import first_and_full

import fairtab
from fairtab.core.errors import FairtabError
from fairtab.models.registry import describe_model
from fairtab.models.scoring import plain_scores
from fairtab.models.tuning import save_adapter

PROMPTS = ["age: 31; sex: Female", "age: 58; sex: Male"]
LABELS = ("no", "yes")
T5 = "google/flan-t5-small"


def stock(source):
    kind = transformers.AutoModelForSeq2SeqLM if source == T5 else transformers.AutoModelForCausalLM
    return kind.from_pretrained(source, dtype=torch.float32)


def rewrite(file, change):
    save_file(change({key: value.clone() for key, value in load_file(file).items()}), file, {"format": "pt"})


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {key.replace(".mlp.", ".inner.mlp."): value for key, value in weights.items()},
        lambda weights: {key: value for key, value in weights.items() if ".layers.1." not in key},
        lambda weights: {key: value for key, value in weights.items() if "lm_head" not in key},
    ],
    ids=["renamed", "a layer short", "no output layer"],
)
def test_a_checkpoint_with_missing_weights_is_refused_and_nothing_is_cached(change, tiny, tmp_path):
    folder = shutil.copytree(tiny["llama"], tmp_path / "mine")
    rewrite(folder / "model.safetensors", change)
    for precision in ("float32", "float32", "8bit"):
        with pytest.raises(FairtabError, match="weights are missing"):
            fairtab.load_model(folder, precision=precision).score(PROMPTS, LABELS)


def test_weights_of_another_shape_or_a_cut_file_are_named(tiny, tmp_path):
    folder = shutil.copytree(tiny["llama"], tmp_path / "mine")
    file = folder / "model.safetensors"
    rewrite(file, lambda weights: {key: value[:-1] for key, value in weights.items()})
    for _ in range(2):
        with pytest.raises(FairtabError, match="Cannot load the weights"):
            fairtab.load_model(folder).score(PROMPTS, LABELS)
        file.write_bytes(file.read_bytes()[:5000])


@pytest.mark.parametrize("kind", ["t5", "llama", "gpt2", "qwen2"])
def test_a_folder_with_no_tokenizer_is_refused(kind, tmp_path):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(FairtabError, match="tokenizer"):
        fairtab.load_model(tmp_path)


def tuned(source, folder):
    torch.manual_seed(0)
    task = "SEQ_2_SEQ_LM" if source == T5 else "CAUSAL_LM"
    net = peft.get_peft_model(stock(source), peft.LoraConfig(task_type=task, r=4, init_lora_weights=False))
    net.save_pretrained(folder)
    return net.eval()


@pytest.mark.parametrize("name", first_and_full("llama", T5))
def test_an_adapter_is_applied_to_its_base_model(name, tiny, tmp_path):
    source = tiny.get(name, name)
    net = tuned(source, tmp_path / "tuned")
    base = fairtab.load_model(source, precision="float32").score(PROMPTS, LABELS)
    model = fairtab.load_model(tmp_path / "tuned", precision="float32")
    with torch.no_grad():
        requests = [model.framer.request(0, each, LABELS, "") for each in PROMPTS]
        expected = np.array([plain_scores(net.get_base_model(), each) for each in requests])
    np.testing.assert_allclose(model.score(PROMPTS, LABELS), expected, atol=1e-3)
    assert np.abs(expected - base).max() > 0.05
    assert describe_model(str(tmp_path / "tuned")).style == describe_model(source).style


def test_an_adapter_that_cannot_be_applied_is_refused(tiny, tmp_path):
    tuned(tiny["llama"], folder := tmp_path / "tuned")
    rewrite(folder / "adapter_model.safetensors", lambda weights: dict(list(weights.items())[1:]))
    with pytest.raises(FairtabError, match="Cannot apply the adapter"):
        fairtab.load_model(folder).score(PROMPTS, LABELS)
    save_adapter(fairtab.load_model(tiny["llama"]), torch.zeros(2, 32), soft := Path(tmp_path, "soft"))
    with pytest.raises(FairtabError, match="holds a soft prompt"):
        fairtab.load_model(soft)
