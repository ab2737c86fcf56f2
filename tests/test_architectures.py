"""Nested and unusual checkpoints, and as much of the GPU code as a CPU can test."""

import numpy as np
import pytest
import torch
import transformers
from support import REAL, tiny_model, tiny_tokenizer

import fairtab
from fairtab.core.errors import FairtabError
from fairtab.models import loading
from fairtab.models.forms import Turn
from fairtab.models.local import LocalModel

TEXT = {
    "vocab_size": 1200,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT |= {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2, "max_position_embeddings": 512}
TEXT |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
PER_LAYER = TEXT | {
    "vocab_size_per_layer_input": 1200,
    "hidden_size_per_layer_input": 8,
    "num_kv_shared_layers": 0,
}
PER_LAYER |= {"layer_types": ["sliding_attention", "full_attention"]}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
CONFIGS = {
    "gemma3": {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral"},
        "vision_config": VISION | {"model_type": "pixtral"},
    },
    "gemma3n_text": PER_LAYER | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0, 0.0]},
    "gemma4_text": PER_LAYER,
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_it_scores_as_a_plain_pass_trains_converses_and_knows_its_limit(kind, tmp_path):
    torch.manual_seed(0)
    auto = (
        transformers.AutoModelForImageTextToText if kind == "mistral3" else transformers.AutoModelForCausalLM
    )
    net = auto.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind])).eval()
    for name, weight in net.named_parameters():
        if "correct_output_scale" in name:
            weight.data.fill_(1)  # It starts at 0, which would hide the per-layer embeddings.
    net.save_pretrained(tmp_path / "model")
    tiny_tokenizer("llama").save_pretrained(tmp_path / "model")

    model = fairtab.load_model(tmp_path / "model")
    request = model.framer.request(0, "age: 40; sex: Male.", ("no", "yes"), "")
    logits = net(input_ids=torch.tensor([request.context + request.labels[1][:-1]])).logits[
        0, len(request.context) - 1 :
    ]
    plain = logits.log_softmax(-1)[range(len(logits)), request.labels[1]].sum().item()
    assert model.score(["age: 40; sex: Male."], ("no", "yes"))[0, 1] == pytest.approx(plain, abs=1e-3)
    assert ("score_version" in model.identity) == (kind == "gemma3n_text")

    sizes = {"scale": "smoke", "style": "compact", "n_pool": 16, "runs_dir": tmp_path}
    result = fairtab.run("softprompt", model=model, **sizes)
    assert (result.folder / "candidate/adapter_model.safetensors").exists()
    assert model.converse([[Turn("Go.", ["R1"]), Turn("Again.", ["R1"], 3)]], ["no", "yes"])[0][
        1
    ].text.endswith("]")
    with pytest.raises(FairtabError, match="context holds 512"):
        model.score(["age 40 " * 400], ("no", "yes"))


@pytest.mark.full
def test_self_refinement_loses_no_batch_on_a_real_model(tmp_path):
    sizes = {
        "n_test": 6,
        "n_validation": 2,
        "n_fresh": 2,
        "batch_size": 6,
        "reasoning_tokens": 16,
        "style": "compact",
    }
    record = fairtab.run("selfrefine", model=REAL, scale="smoke", runs_dir=tmp_path, **sizes).record
    tally = record["details"]["tally"]
    assert record["settings"]["form"] == "held" and tally["batches"] > tally["batches with one group"]
    assert tally["rows that fell back to zero-shot"] == tally["batches with no readable refinement"] == 0


def test_a_small_writer_is_held_to_one_instruction():
    asked = ["Write a long essay on fairness, with a numbered list.", "List ten rules for fair lending."]
    for reply in fairtab.load_model(REAL).write_instruction(asked, max_tokens=160, temperature=1):
        assert reply.finished and "\n" not in reply.text and 0 < len(reply.text.split()) <= 60


def test_a_checkpoints_own_sampling_settings_are_not_inherited(tiny, tmp_path, monkeypatch):
    replies = []
    for n, settings in enumerate(
        [{}, {"top_p": 0.01, "do_sample": True, "repetition_penalty": 9.0, "max_length": 3}]
    ):
        monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / str(n)))
        (model := LocalModel(tiny["llama"])).net.generation_config.update(**settings)
        replies.append(model.generate(["a", "a much longer one"][: 2 - n], max_tokens=8, temperature=1)[0])
    assert replies[0] == replies[1]


def test_the_memory_check(tiny, monkeypatch):
    shape = {
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
    }
    llama70b = transformers.LlamaConfig(vocab_size=128256, num_key_value_heads=8, **shape)
    assert round(loading.Checkpoint("Llama 70B", llama70b, "4bit", "cuda").bytes_needed() / 1e9) == 47

    first, second = LocalModel(tiny["llama"]), LocalModel(tiny["mistral"])
    monkeypatch.setattr(loading, "free_memory", lambda *_: 1.5 * first.checkpoint.bytes_needed())
    with pytest.raises(FairtabError, match="beside"):
        second.check_beside(first)


@pytest.fixture
def two_cards(monkeypatch):
    """Each has 10 GB free, and 10 more that PyTorch has reserved and is not using."""
    answers = {
        "device_count": 2,
        "mem_get_info": (10e9, 40e9),
        "memory_reserved": 15e9,
        "memory_allocated": 5e9,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(loading, "available_memory", lambda: 10**12)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_quantized_experts_must_fit_the_one_card_that_they_go_to(family, two_cards):
    changes = {"num_hidden_layers": 48} if family == "qwen3_moe" else {}
    config = transformers.AutoConfig.for_model(family, **changes)
    checkpoint = loading.Checkpoint(family, config, "4bit" if family == "mixtral" else "8bit", "cuda")
    assert 20e9 == loading.free_memory("cuda") < checkpoint.bytes_needed() < 40e9
    with pytest.raises(FairtabError, match="and 20 GB is free"):
        checkpoint.check_fits()


def test_a_checkpoint_that_was_published_quantized_is_not_counted_at_16_bits(two_cards):
    config = transformers.MixtralConfig()
    with pytest.raises(FairtabError, match="needs about 103 GB"):
        loading.Checkpoint("plain", config, "bfloat16", "cuda").check_fits()
    config.quantization_config = {"quant_method": "awq", "bits": 4}
    loading.Checkpoint("awq", config, "bfloat16", "cuda").check_fits()
    with pytest.raises(FairtabError, match="quantized already"):
        loading.Checkpoint("awq", config, "8bit", "cuda")


def test_a_large_model_says_that_it_is_on_the_cpu_before_it_loads(tiny, monkeypatch, capsys):
    monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cpu")
    small, large = LocalModel(tiny["llama"]), LocalModel(tiny["llama"])
    small.score(["a"], ("no", "yes"))
    assert "GPU" not in capsys.readouterr().err
    large.checkpoint.n_weights = 8e9
    monkeypatch.setattr(large.checkpoint, "load", lambda revision: capsys.readouterr().err)
    assert "sees no GPU" in large.net


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_a_model_that_is_not_packed_trains_on_a_card(tmp_path):
    source = tiny_model("mistral", tmp_path / "model", sliding_window=8)
    record = fairtab.run("softprompt", model=source, scale="smoke", runs_dir=tmp_path).record
    assert record["model"]["backend"] == "transformers/cuda" and record["details"]["history"]


def test_offloaded_layers_score_alike(tiny, tmp_path, monkeypatch):
    expected = LocalModel(tiny["llama"], precision="float32").score(["age: 40"], ("no", "yes"))
    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "cold"))
    places = {
        "model.embed_tokens": "disk",
        "model.layers": "cpu",
        "model.norm": "cpu",
        "model.rotary_emb": "cpu",
        "lm_head": "disk",
    }
    net = transformers.AutoModelForCausalLM.from_pretrained(
        tiny["llama"], dtype=torch.float32, device_map=places, offload_folder=tmp_path
    )
    assert net.lm_head.weight.is_meta
    monkeypatch.setattr("fairtab.models.loading.Checkpoint.load", lambda *args: loading.for_scoring(net))
    np.testing.assert_allclose(
        LocalModel(tiny["llama"], precision="float32").score(["age: 40"], ("no", "yes")), expected, atol=1e-3
    )


def test_each_stack_of_experts_is_unpacked_once_a_pass(tiny, monkeypatch):
    from bitsandbytes import functional

    calls, unpack = [], functional.dequantize_blockwise
    monkeypatch.setattr(
        functional, "dequantize_blockwise", lambda *a, **k: calls.append(1) or unpack(*a, **k)
    )
    LocalModel(tiny["mixtral"], precision="8bit").score(["age: 40; sex: Male; job: clerk."], ("no", "yes"))
    assert len(calls) == 4  # Two stacks in each of two layers
