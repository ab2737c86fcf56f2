"""What a GPU would do, on the stand-ins of cards.py. Nothing here has met a real card."""

import threading
import time

import accelerate
import numpy as np
import pytest
import torch
import transformers
from benchmarks import card_memory, gpu
from cards import CARDS, SHAPES, PretendCards
from support import FAMILIES, REAL, adult_prompts, first_and_full, tiny_model

import fairtab
from fairtab.core.errors import FairtabError
from fairtab.models import loading, packing
from fairtab.models.forms import Turn
from fairtab.models.local import LocalModel
from fairtab.models.scoring import Budget
from fairtab.models.tuning import backpropagate, initial_prompt
from fairtab.running.methods import configure
from fairtab.softprompt import training_step
from fairtab.study.sweep import execute, grid

LABELS = (" [less than or equal to 50K]", " [good]")
PROMPTS = [f"age: {n}; sex: Male; workclass: Private" for n in (25, 38, 52)]


def all_it_can_do(model):
    model.identity = model.identity | {"cold": time.time_ns()}
    model.budget = Budget(9)  # Some passes predict nothing.
    soft = initial_prompt(model, "Is it good?", 3).requires_grad_()
    backpropagate(model, soft, PROMPTS, LABELS, "", torch.var, Budget(20, held=30))
    replies = model.generate(PROMPTS, max_tokens=4, temperature=1)
    talk = model.converse([[Turn("Go.", ["R1"]), Turn("Again.", ["R1"], 3)]], ["no", "yes"])
    return model.score(PROMPTS, LABELS), soft.grad, replies, talk


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_split_over_two_cards_scores_trains_and_writes(family, tiny):
    expected = all_it_can_do(LocalModel(tiny[family], precision="float32"))
    first, last = CARDS
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], first)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], last)
    model = LocalModel(tiny[family], precision="float32")
    net = transformers.AutoModelForCausalLM.from_pretrained(tiny[family], dtype=torch.float32)
    with PretendCards() as cards:
        net = accelerate.dispatch_model(net, places, first, skip_keys=net._skip_keys_device_placement)
        model._loaded.append(loading.for_scoring(net))
        found = all_it_can_do(model)
        with pytest.raises(RuntimeError, match="one device"):  # The stand-in does see a stray tensor.
            net(torch.tensor([[5, 6]]), logits_to_keep=torch.tensor([1]))
    assert set(map(torch.device, CARDS)) < cards.used
    np.testing.assert_allclose(found[0], expected[0], atol=1e-3)
    torch.testing.assert_close(found[1], expected[1], atol=1e-3, rtol=1e-2)
    assert found[2:] == expected[2:]


@pytest.mark.parametrize("case", [*card_memory.CASES[:1], *first_and_full(*card_memory.CASES[1:])], ids=str)
def test_the_papers_models_fit_their_cards_with_no_retry(case):
    found = card_memory.peaks(*case)
    assert found["retries"] == 0 and found["weights"] < found["scoring"] < found["weights"] + 1.5 + 2 * (
        "70b" in case[0]
    )
    assert found["scoring"] <= found.get("training", found["scoring"]) < case[2]


def test_a_training_step_that_ran_out_of_memory_lets_go_of_its_activations(tiny):
    model = LocalModel(tiny["llama"], precision="float32")
    settings = configure("softprompt", scale="smoke", model=tiny["llama"])
    data = fairtab.load_dataset("adult")
    alive = []

    def overflow_once(gradient):
        if len(alive) == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")

    class Activations:
        def __del__(self):
            alive[0] = False

    def watch(layer, inputs, output):
        if not alive:
            alive.append(True)
            output.grad_fn.metadata["held"] = Activations()
            output.register_hook(overflow_once)
        elif model.budget.tokens < 4096:  # The retry has begun.
            alive.append(alive[0])

    model.budget = Budget(4096)
    model.net.model.norm.register_forward_hook(watch)
    soft = initial_prompt(model, "Is it good?", 3).requires_grad_()
    training_step(
        soft, 0, data.splits(settings)["validation"], 0.0, data.templates["compact"], model, settings
    )
    assert len(alive) > 1 and not any(alive)


@pytest.fixture
def cards(monkeypatch):
    """Pretends that there are cards with so many gigabytes free. Gives the list of those that are asked."""

    def pretend(*free, bfloat16=True):
        asked = []
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
        monkeypatch.setattr(
            loading, "free_memory", lambda device, card=0: asked.append(card) or free[card] * 1e9
        )
        monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cuda")
        return asked

    return pretend


@pytest.mark.parametrize(
    ("shape", "precision", "free", "used"),
    [
        ("llama8b", "bfloat16", [79, 79], {0}),
        ("llama8b", "bfloat16", [5, 23], {1}),
        ("llama8b", "bfloat16", [15, 15], {0, 1}),
        ("llama8b", "float16", [32], {0}),
        ("llama8b", "float16", [15], None),
        ("llama8b", "4bit", [15], {0}),
        ("llama70b", "8bit", [84], None),
        ("llama70b", "4bit", [47.2], None),
        ("llama70b", "4bit", [52], {0}),
    ],
)
def test_the_memory_check_is_transformers_own_placement(shape, precision, free, used, cards):
    asked = cards(*free)
    checkpoint = loading.Checkpoint(shape, SHAPES[shape], precision, "cuda")
    if used:
        assert set(checkpoint.check_fits().values()) == used and max(asked) == max(used)
    else:
        with pytest.raises(FairtabError, match=f"{sum(free):.0f} GB is free"):
            checkpoint.check_fits()


@pytest.mark.full
def test_a_nearly_full_card_trains_in_small_passes():
    found = card_memory.peaks("mistral7b", "bfloat16", 16.4)
    assert found["retries"] == 0 and found["training"] < 16.4


@pytest.mark.parametrize(("bfloat16", "half"), [(True, "bfloat16"), (False, "float16")])
def test_a_card_computes_in_the_half_precision_that_it_has(bfloat16, half, cards, tiny):
    cards(15, bfloat16=bfloat16)
    assert LocalModel(tiny["llama"]).identity["dtype"] == half
    quantized = LocalModel(tiny["llama"], precision="4bit")
    assert quantized.checkpoint._quantization().bnb_4bit_compute_dtype == getattr(torch, half)
    assert ("computes_in" in quantized.identity) == (half == "float16")
    assert loading.default_precision("mps") == "bfloat16"


def test_a_sweep_leaves_the_cards_to_its_notebooks(cards, tiny, tmp_path, monkeypatch):
    asked = cards(23)
    monkeypatch.setattr("papermill.execute_notebook", lambda *args, **kwargs: None)
    (job,) = grid([tiny["llama"]], ["adult"], ["zeroshot"], "smoke")
    assert execute(job, tmp_path).status == "done" and not asked


def test_a_build_of_torch_that_cannot_use_the_card_is_named(cards, tiny, monkeypatch):
    cards(32, bfloat16=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    with pytest.raises(FairtabError, match="V100.*cu126"):
        fairtab.load_model(tiny["llama"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    assert fairtab.load_model(tiny["llama"]).device == "cuda"


@pytest.mark.parametrize(
    ("build", "visible", "driver", "cause"),
    [
        (None, "0", "nvidia-smi", "has no CUDA"),
        ("13.0", "", "nvidia-smi", "CUDA_VISIBLE_DEVICES"),
        ("13.0", "0", None, "No NVIDIA driver"),
        ("13.0", "0", "nvidia-smi", "cu126"),
    ],
)
def test_the_papers_scale_on_a_cpu_says_its_cost_and_why_first(
    build, visible, driver, cause, tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cpu")
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("shutil.which", lambda name: driver)
    sizes = {"n_test": 30, "n_validation": 10, "n_fresh": 20}
    record = fairtab.run("zeroshot", model=tiny["llama"], scale="paper", runs_dir=tmp_path, **sizes).record
    said = capsys.readouterr().err
    planned = int(said.partition(" tokens to compute")[0].split()[-1].replace(",", ""))
    assert cause in said and planned == pytest.approx(record["cost"]["computed_tokens"], rel=0.25)


@pytest.mark.parametrize("name", first_and_full("llama", REAL, "flan-t5-small"))
def test_float16_tracks_float32_in_scores_and_gradients(name, tiny):
    template, prompts = adult_prompts(3)
    scores = []
    gradients = []
    for precision in ("float32", "float16"):
        model = fairtab.load_model(tiny.get(name, name), precision=precision)
        scores.append(model.score([each[-300:] for each in prompts], template.labels))
        soft = initial_prompt(model, template.question, 4).requires_grad_()
        backpropagate(model, soft, PROMPTS, template.labels, "", lambda s: s.mean() / 50)
        gradients.append(soft.grad.flatten())
    assert model.net.config.dtype == torch.float16 and torch.cosine_similarity(*gradients, dim=0) > 0.99
    np.testing.assert_allclose(*scores, rtol=0.01)
    assert (scores[1] != scores[1].astype(np.float16)).all()  # The output layer gave float32.


def test_an_overflow_of_float16_is_an_error_and_is_never_cached(tmp_path):
    source = tiny_model("llama", tmp_path / "model")
    net = transformers.AutoModelForCausalLM.from_pretrained(source)
    for weight in net.model.layers[0].mlp.parameters():
        weight.data *= 100
    net.save_pretrained(source)
    assert np.isfinite(fairtab.load_model(source, precision="float32").score(PROMPTS, LABELS)).all()
    for _ in range(2):
        model = fairtab.load_model(source, precision="float16")
        with pytest.raises(FairtabError, match="overflow float16"):
            model.score(PROMPTS, LABELS)
        with pytest.raises(FairtabError, match="overflow float16"):
            model.generate(PROMPTS, max_tokens=2)


def test_the_next_pass_is_laid_out_while_this_one_runs(tiny, monkeypatch):
    model = LocalModel(tiny["llama"], precision="float32")
    model.budget = Budget(200)
    template, prompts = adult_prompts(12)
    ready = threading.Semaphore(0)
    overlapped = []
    lay_out = packing._laid_out
    monkeypatch.setattr(packing, "_laid_out", lambda *args: (lay_out(*args), ready.release())[0])
    ready_sizes = []

    def wait_for_the_next(_, args, kwargs):
        if not ready_sizes:
            ready.acquire()  # The first pass's own
        ready_sizes.append(kwargs["input_ids"].shape[1])
        if ready_sizes[-1] == 200:
            overlapped.append(ready.acquire(timeout=10))

    model.net.register_forward_pre_hook(wait_for_the_next, with_kwargs=True)
    model.score(prompts, template.labels)
    assert len(overlapped) > 3 and all(overlapped)


def test_check_gpu_runs_at_a_tiny_size(tmp_path, capsys):
    assert gpu.main(tmp_path / "model", tiny=True, speed_only=False) == 0
    said = capsys.readouterr().out
    assert said.count("'ok'") == 5 and "Projected hours" in said


def test_check_gpu_fails_when_packed_scores_are_wrong(tiny, monkeypatch):
    template, prompts = adult_prompts(12)
    monkeypatch.setattr(packing, "_ancestors", lambda depths, first: np.tri(len(depths), dtype=bool)[first:])
    assert gpu.check_precision(tiny["llama"], "bfloat16", template, prompts)["result"] == "FAILED"
