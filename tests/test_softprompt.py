"""Soft prompts agree with plain peft, in their scores and their gradients, and training resumes."""

import numpy as np
import peft
import pytest
import torch
import transformers
from support import FAMILIES, REAL, adult_prompts, tiny_model

from fairtab import softprompt
from fairtab.models.registry import load_model
from fairtab.models.scoring import Budget
from fairtab.models.tuning import backpropagate, initial_prompt, load_adapter, save_adapter
from fairtab.running.experiment import run


def peft_scores(wrapped, model, prompts, template):
    """Label log-likelihoods from peft's own forward pass."""
    scores = []
    for prompt in prompts:
        request = model.framer.request(0, prompt, template.labels, template.answer_prefix)
        for label in request.labels:
            ids = torch.tensor([request.context + label[:-1]])
            source = torch.tensor([request.source])
            inputs = {"input_ids": source, "decoder_input_ids": ids} if request.source else {"input_ids": ids}
            logits = wrapped(**inputs, attention_mask=torch.ones_like(inputs["input_ids"])).logits
            scores.append(logits[0, -len(label) :].log_softmax(-1)[range(len(label)), label].sum())
    return torch.stack(scores).view(-1, 2)


@pytest.mark.parametrize("name", [*FAMILIES, "flan-t5-small", pytest.param(REAL, marks=pytest.mark.full)])
def test_plain_peft_gives_our_scores_and_our_gradient_however_the_batch_is_split(name, tiny, tmp_path):
    model, (template, prompts) = load_model(tiny.get(name, name), precision="float32"), adult_prompts(4)
    prompts = [prompt[680:1050] for prompt in prompts] if name not in tiny else prompts
    torch.manual_seed(0)
    soft = initial_prompt(model, template.instructions, 5) * (1 + 0.3 * torch.randn(5, 1))
    save_adapter(model, soft, tmp_path / "adapter")
    kind = transformers.AutoModelForSeq2SeqLM if "t5" in name else transformers.AutoModelForCausalLM
    wrapped = peft.PeftModel.from_pretrained(
        kind.from_pretrained(model.source, dtype=torch.float32), tmp_path / "adapter"
    )
    weight = wrapped.eval().prompt_encoder["default"].embedding.weight.requires_grad_()
    theirs = peft_scores(wrapped, model, prompts, template)
    ours = model.with_soft_prompt(soft).score(prompts, template.labels, answer_prefix=template.answer_prefix)
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-3, rtol=0)

    def loss(scores):
        groups = np.array(["a", "b", "b", "a"])
        return (
            sum(softprompt.parity_penalty(scores, groups, kind) for kind in ("paper", "standardized"))
            + scores[0]
        )

    loss(theirs[:, 1] - theirs[:, 0]).backward()
    for budget in (Budget(10_000, held=10_000), Budget(90, held=0), Budget(200, held=250)):
        backpropagate(
            model, soft.requires_grad_(), prompts, template.labels, template.answer_prefix, loss, budget
        )
        assert (soft.grad - weight.grad).norm() < 2e-3 * weight.grad.norm()


@pytest.mark.parametrize("precision", ["bfloat16", "8bit", "4bit"])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_scoring_first_leaves_the_gradient_as_it_was_at_every_precision(family, precision, tmp_path):
    # Wide enough for bitsandbytes' CPU kernel, which carries no gradient.
    source = tiny_model(family, tmp_path, hidden_size=64, head_dim=32)
    prompts, labels, gradients = ["age: 31", "age: 58"], ("no", "yes"), []
    for scores_first in (False, True):
        model = load_model(source, precision=precision)
        if scores_first:
            model.score(prompts, labels)
        soft = initial_prompt(model, "Does this person earn much?", 5).requires_grad_()
        backpropagate(model, soft, prompts, labels, "", torch.sum, Budget(10_000, held=10_000))
        gradients.append(soft.grad)
    assert (gradients[1] - gradients[0]).norm() < 1e-2 * gradients[0].norm()


def test_a_resumed_training_equals_an_unbroken_one(tiny, tmp_path, monkeypatch):
    steps, found, train = [], [], softprompt.train

    def counted(*args):
        steps.append(1)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return backpropagate(*args)

    def prompts():
        found.clear()
        result = run("softprompt", model=tiny["llama"], scale="smoke", n_pool=16, epochs=3, runs_dir=tmp_path)
        assert any(torch.equal(load_adapter(result.folder / "candidate"), soft) for soft, _ in found)
        return [soft.tolist() for soft, _ in found]

    monkeypatch.setattr(softprompt, "backpropagate", counted)
    monkeypatch.setattr(softprompt, "train", lambda *args: (found.append(e) or e for e in train(*args)))
    unbroken = prompts()
    assert len(steps) == 6 and unbroken[0] != unbroken[2]
    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "other"))
    with pytest.raises(KeyboardInterrupt):
        prompts()  # Stopped in the middle of the second epoch
    assert prompts() == unbroken and len(steps) == 10 + 4


@pytest.mark.parametrize("kind", ["paper", "standardized"])
def test_a_batch_with_one_group_has_no_penalty_and_a_finite_gradient(kind):
    scores = torch.tensor([1.0, 1.0, 1.0], requires_grad=True)
    penalty = softprompt.parity_penalty(scores, np.array(["a"] * 3), kind, classes=np.ones(3))
    penalty.backward()
    assert penalty == 0 and scores.grad.tolist() == [0, 0, 0]


@pytest.mark.full
def test_the_penalty_narrows_a_real_models_gap(tmp_path):
    sizes = {"n_pool": 32, "n_test": 16, "epochs": 2, "batch_size": 16, "features": "sex,age,education"}
    runs = [
        run("softprompt", scale="smoke", runs_dir=tmp_path, penalty=kind, **sizes)
        for kind in ("none", "paper")
    ]
    gaps = [each.record["details"]["history"][-1]["paper"] for each in runs]
    assert gaps[1] < gaps[0]
