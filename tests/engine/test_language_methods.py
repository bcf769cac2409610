"""The methods on a tiny language model. Each formula is stated again on `transformers`' logits."""

import copy
from collections import Counter
from dataclasses import replace
from itertools import chain

import pytest
import torch
from pydantic import TypeAdapter
from torch.nn import functional as F

from tests.support import language
from unlearnd.contracts import methods as m
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_in_place, apply_method
from unlearnd.engine.methods.refusal_dpo import REFUSALS
from unlearnd.engine.tasks.generation import RowScores
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import seeded

pytestmark = pytest.mark.slow

OWN = ["npo", "simnpo", "refusal_dpo", "rmu", "undial"]
SHARED = ["retrain", "finetune", "negative_gradient", "neggrad_plus", "shrink_perturb"]
LEAVING = ["person0", "person1"]
STEPS, RATE = 3, 0.05


@pytest.fixture(scope="module", params=["whole", "adapter"])
def case(request, tmp_path_factory):
    lora = {"lora": language.LORA} if request.param == "adapter" else {}
    return language.trained(tmp_path_factory.mktemp("model"), language.corpus(train=16), **lora)


def trainable(network):
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def read(network, x):
    """Gives, for each row, its scored tokens with their logits and the first block's outputs."""
    batch = language.library_batch(x)
    labels = batch.pop("labels")[:, 1:]
    found = network(**batch, output_hidden_states=True)
    rows = zip(labels, found.logits[:, :-1], found.hidden_states[1][:, :-1], strict=True)
    return [[values[row[0] != -100] for values in row] for row in rows]


def summed(network, x):
    return torch.stack([F.cross_entropy(z, y, reduction="sum") for y, z, _ in read(network, x)])


def mean(network, x):
    return torch.stack([F.cross_entropy(z, y) for y, z, _ in read(network, x)])


def usual(network, x):
    return network(**language.library_batch(x)).loss


def npo(network, original, forget, retain):
    margin = summed(network, forget.whole().x) - summed(original, forget.whole().x)
    return -2 / 0.1 * torch.sigmoid(0.1 * margin).log().mean() + usual(network, retain)


def simnpo(network, original, forget, retain):
    margin = mean(network, forget.whole().x) - 0.2
    return 0.125 * -2 / 4.5 * torch.sigmoid(4.5 * margin).log().mean() + usual(network, retain)


def simnpo_per_token(network, original, forget, retain):
    seen = Counter(key for row in retain for token in phrases_of(row) for key in chain(*token))
    losses = []
    for row, (y, z, _) in zip(forget.whole().x, read(network, forget.whole().x), strict=True):
        every = z.double().softmax(1)
        p, entropy = every[range(len(y)), y], -(every * every.log()).sum(1).mean()
        share = torch.tensor(
            [max(seen[a] / max(1, seen[b]) for a, b in token) for token in phrases_of(row)]
        )
        chance = share**3 / (share**3 + 0.25**3)
        push = -2 / 4.5 * torch.sigmoid(4.5 * ((1 - p) / p).log()).log()
        pull = -chance * p.log() - (1 - chance) * (1 - p).log()
        hold = F.huber_loss(entropy, entropy.new_tensor(1.5))
        losses.append(push.where(share == 0, pull).mean() + hold)
    return 0.125 * torch.stack(losses).mean() + usual(network, retain)


def phrases_of(row):
    """For each scored token: its phrases of two and of three tokens, each with its context."""
    tokens = [None, *(row % language.UNSCORED).tolist()]
    return [
        [((*tokens[at + 1 - n : at + 2],), (*tokens[at + 1 - n : at + 1], ...)) for n in (1, 2)]
        for at in range(1, len(row))
        if 0 <= row[at] < language.UNSCORED
    ]


def refusal_dpo(network, original, forget, retain):
    with seeded(0):
        refusals = [REFUSALS[n] for n in torch.randint(len(REFUSALS), (len(forget),))]
    prompts = [forget.inputs.example(row).prompt for row in forget.index]
    refusing = torch.from_numpy(forget.inputs.encode(prompts, [f" {text}" for text in refusals]))
    true, refusal = (summed(network, x) - summed(original, x) for x in (forget.whole().x, refusing))
    return -2 / 0.1 * torch.sigmoid(0.1 * (true - refusal)).log().mean() + usual(network, retain)


def rmu(network, original, forget, retain):
    with seeded(0):
        u = torch.randn(language.SMALL["hidden_size"])
    steered = [((h - 2 * u / u.norm()) ** 2).mean() for *_, h in read(network, forget.whole().x)]
    ours, theirs = (torch.cat([h for *_, h in read(one, retain)]) for one in (network, original))
    return torch.stack(steered).mean() + 3 * F.mse_loss(ours, theirs)


def undial(network, original, forget, retain):
    rows = zip(read(network, forget.whole().x), read(original, forget.whole().x), strict=True)
    losses = [
        F.cross_entropy(z, (z0 - 10 * F.one_hot(y, z.shape[1])).softmax(1))
        for (y, z, _), (_, z0, _) in rows
    ]
    return torch.stack(losses).mean()


def neggrad_plus(network, original, forget, retain):
    return 0.8 * usual(network, retain) - 0.2 * usual(network, forget.whole().x)


def negative_gradient(network, original, forget, retain):
    return -usual(network, forget.whole().x)


def finetune(network, original, forget, retain):
    return usual(network, retain)


FORMULAS = [npo, simnpo, refusal_dpo, rmu, undial, neggrad_plus, negative_gradient, finetune]
FURTHER = {
    "simnpo": {"delta": 0.2},
    "simnpo_per_token": {"per_token": True, "entropy": 1.5},
    "rmu": {"scale": 2, "retain_weight": 3},
}


@pytest.mark.parametrize("formula", [*FORMULAS, simnpo_per_token])
def test_a_method_follows_its_formula_however_a_step_is_split(case, formula):
    inputs, name = case.inputs(LEAVING), formula.__name__.removesuffix("_per_token")
    inputs = replace(inputs, retain=inputs.retain.at(inputs.retain.index[:11]))
    given = {"optimizer": "sgd", "lr": RATE, "epochs": STEPS, **FURTHER.get(formula.__name__, {})}
    params = m.ALGORITHMS[name](**given | ({"warmup_steps": 0} if name in OWN else {}))
    start = copy.deepcopy(case.model)
    start.accumulation_steps = 3 if inputs.factory.recipe.lora else 1
    with seeded(1), torch.no_grad():  # a model that recites has next to no gradient
        for weight in trainable(start.network).values():
            weight.add_(torch.randn_like(weight), alpha=0.03)
    model, _ = apply_method(start, inputs, params)

    plain, original = copy.deepcopy(start).network, start.network.requires_grad_(False)
    optimizer = torch.optim.SGD(trainable(plain).values(), RATE, momentum=0.9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        formula(plain, original, inputs.forget, inputs.retain.whole().x).backward()
        if name in OWN:
            torch.nn.utils.clip_grad_norm_(trainable(plain).values(), 1)
        optimizer.step()

    def change(network):
        before = dict(original.named_parameters())
        return torch.cat([(w - before[key]).flatten() for key, w in trainable(network).items()])

    assert (change(model.network) - change(plain)).norm() < 2e-3 * change(plain).norm()


def test_simnpo_per_token_rests_once_the_forget_rows_reach_its_stop_loss(case):
    inputs = case.inputs(LEAVING)

    def forget_loss(**given):
        params = m.SimNpo(per_token=True, beta=0.5, forget_weight=0.5, momentum=0.5, **given)
        model, _ = apply_method(case.model, inputs, params)
        return float(RowScores.read(predict(model, inputs.forget)).loss.mean())

    assert 1 < forget_loss(stop_loss=2) < 2.5 < forget_loss()


@pytest.mark.parametrize("name", OWN + SHARED)
def test_the_defaults_keep_the_other_rows_and_the_report_repeats_the_run(case, name):
    inputs = case.inputs(LEAVING)
    model, resolved = apply_method(case.model, inputs, m.ALGORITHMS[name](), 1)
    (before, _), (forgotten, kept) = (
        [RowScores.read(predict(one, rows)) for rows in (inputs.forget, inputs.retain)]
        for one in (case.model, model)
    )
    assert forgotten.loss.mean() > before.loss.mean()
    assert kept.recall.mean() > forgotten.recall.mean() or name == "finetune"
    assert None not in resolved.model_dump().values()
    assert resolved.optimizer == "adamw"

    sent_again = TypeAdapter(m.Algorithm).validate_json(resolved.model_dump_json())
    again, _ = apply_method(case.model, inputs, sent_again, 1)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["npo", "refusal_dpo"])
def test_a_watched_run_that_is_stopped_equals_a_shorter_one(case, name):
    inputs, model, seen = case.inputs(LEAVING), copy.deepcopy(case.model), []

    def watch(fraction):
        seen.append(predict(model, inputs.retain.sample(4)))
        if len(seen) == 5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        apply_in_place(model, inputs, m.ALGORITHMS[name](steps=50, batch_size=2), 0, watch)
    shorter, resolved = apply_method(case.model, inputs, m.ALGORITHMS[name](steps=5, batch_size=2))
    torch.testing.assert_close(shorter.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert resolved.epochs == pytest.approx(5 / 3)


@pytest.mark.parametrize(
    ("name", "form"), [*((name, "messages") for name in OWN), ("refusal_dpo", "text")]
)
def test_any_form_of_rows_and_no_dropout(name, form, tmp_path):
    language.base_folder(tmp_path / "base", attention_dropout=0.5)
    rows = language.corpus(train=2, val=0, test=2, form=form)
    case = language.opened(language.dataset(tmp_path, rows), tmp_path / "base")
    params = m.ALGORITHMS[name](optimizer="sgd", lr=0.1, steps=2, warmup_steps=0)
    model, _ = apply_method(case.model, case.inputs(["person0"]), params)
    without = copy.deepcopy(case.model)
    for block in without.network.model.layers:
        block.self_attn.attention_dropout = 0.0
    expected, _ = apply_method(without, case.inputs(["person0"]), params)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)
    assert not torch.equal(*(one(case.rows.example()) for one in (model, case.model)))


def test_layers_confine_a_method_and_rmu_says_when_its_block_cannot_move(case):
    inputs, before = case.inputs(LEAVING), trainable(case.model.network)
    upper = next(key.partition(".self_attn")[0] for key in before if ".layers.1." in key)
    model, _ = apply_method(case.model, inputs, m.Npo(steps=2, layers=[upper]))
    changed = [k for k, w in trainable(model.network).items() if not torch.equal(w, before[k])]
    assert changed
    assert all(key.startswith(upper) for key in changed)
    with pytest.raises(InvalidInput, match="below block 0"):
        apply_method(case.model, inputs, m.Rmu(layers=[upper]))
    with pytest.raises(InvalidInput, match="blocks 0 to 1"):
        apply_method(case.model, inputs, m.Rmu(block=2))


def test_a_method_of_another_task_is_refused_with_those_that_suit():
    suited = {name for name, kind in m.ALGORITHMS.items() if kind.suits("generation")}
    assert suited == {"auto", *OWN, *SHARED}
    with pytest.raises(InvalidInput, match=r"regret is not for language models.* of auto, .* npo"):
        m.for_task(m.Regret(), "generation", None)
    with pytest.raises(InvalidInput, match=r"npo is for language models.* regret"):
        m.for_task(m.Npo(), "classification", None)
    with pytest.raises(InvalidInput, match="would undo the pretraining"):
        m.for_task(m.ShrinkPerturb(), "generation", None)


def test_what_was_given_is_kept_even_if_it_is_a_classifiers_default():
    recipe = Recipe(optimizer="adamw", lr=2e-4, epochs=3, batch_size=8)
    params = m.for_task(m.Finetune(lr=0.01), "generation", recipe)
    assert (params.optimizer, params.lr, params.batch_size, params.epochs) == ("adamw", 0.01, 8, 1)
    assert m.for_task(m.NegGradPlus(), "classification", recipe) == m.NegGradPlus()
    assert "epochs_of" not in m.NegGradPlus().model_dump()
