"""`8bit` on a CPU, on real pretrained models and on processors with fewer instructions."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REAL, adult_prompts, first_and_full

import fairtab
from fairtab.models import integer
from fairtab.models.tuning import backpropagate, initial_prompt


@settings(max_examples=25)
@given(
    st.sampled_from([1, 3, 24, 128, 576, 2816]), st.integers(1, 40), st.integers(0, 9), st.integers(-20, 20)
)
def test_any_shape_and_scale_is_near_float32_with_and_without_the_operation(
    width, n_outputs, n_tokens, power
):
    torch.manual_seed(0)
    weight = torch.randn(n_outputs, width)
    inputs = torch.randn(n_tokens + 1, width) * 2.0**power
    found = integer.IntegerMatrix(weight).times(integer.rounded(inputs))
    bound = inputs.norm(dim=1, keepdim=True) * weight.norm(dim=1) / width**0.5
    assert ((found - inputs @ weight.T).abs() <= 0.1 * bound).all()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(integer, "_HAS_INTEGER_PRODUCT", False)
        in_float32 = integer.IntegerMatrix(weight).times(integer.rounded(inputs))
    assert ((found - in_float32).abs() <= 1e-5 * bound).all()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_a_number_stays_one(bad):
    inputs = torch.ones(2, 128)
    inputs[0, 5] = bad
    found = integer.IntegerMatrix(torch.randn(4, 128)).times(integer.rounded(inputs))
    assert found.isfinite().tolist() == [[False] * 4, [True] * 4]


def test_the_largest_sums_are_exact_with_avx2_alone_and_the_threads_stay_as_set():
    code = """
import torch
from fairtab.models.integer import IntegerMatrix, Rounded
torch.set_num_threads(1)
spikes = torch.zeros(8, 128)
spikes[:, 0] = 128**0.5 * 63  # Each rotates to 63 in every channel.
found = IntegerMatrix(spikes).times(Rounded(torch.full((4, 128), 255, dtype=torch.uint8), torch.ones(4, 1)))
torch.testing.assert_close(found, torch.full((4, 8), 128.0 * 63 * 127))
assert torch.get_num_threads() == 1
"""
    narrow = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | narrow, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", first_and_full("flan-t5-small", REAL))
def test_a_real_model_scores_trains_and_writes_as_in_float32(name, monkeypatch):
    monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cpu")
    prompts = [prompt[800:1050] for prompt in adult_prompts(4)[1]]
    found = []
    for precision in ("float32", "8bit"):
        model = fairtab.load_model(name, precision=precision)
        scores = model.score(prompts, ("no", "yes"))
        assert model.usage.computed_tokens
        soft = initial_prompt(model, "Answer the question.", 4).requires_grad_()
        backpropagate(model, soft, prompts, ("no", "yes"), "", torch.mean)
        (reply,) = model.generate(["What is the capital of France?"], max_tokens=8)
        found.append((scores, soft.grad.flatten(), reply.text.lower()))
    scores, gradients, texts = zip(*found, strict=True)
    assert 0 < np.abs(scores[1] / scores[0] - 1).max() < 0.1
    assert torch.cosine_similarity(*gradients, dim=0) > 0.8 and texts[0] == texts[1]


def test_it_needs_no_bitsandbytes_and_shares_no_answers_with_it(tiny, monkeypatch):
    monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cpu")
    monkeypatch.setattr("fairtab.models.loading.find_spec", lambda name: None)
    earlier, model = (fairtab.load_model(tiny["llama"], precision="8bit") for _ in range(2))
    del earlier.identity["integer_version"]
    for each in (earlier, model):
        each.score(["age: 40"], ("no", "yes"))
        assert each.usage.computed_tokens
