"""A language model computes what `transformers` does, without padding or a table of all logits."""

import copy
import itertools

import pytest
import safetensors.torch
import torch
import transformers
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import language
from tests.support.saved_models import randomised
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.causal import body, head
from unlearnd.engine.models.causal.rounding import rounded_in_groups
from unlearnd.engine.models.huggingface.settings import cleaned_config
from unlearnd.engine.models.length_groups import length_groups
from unlearnd.engine.tasks.generation import UNSCORED, RowScores
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train

_HEADS = {"num_key_value_heads": 2, "head_dim": 32}
KINDS = {
    "GPT2LMHeadModel": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},  # tied, transposed
    "PhiForCausalLM": {},  # its output layer has a bias
    "Gemma2ForCausalLM": {**_HEADS, "final_logit_softcapping": 1.5},
    "GraniteForCausalLM": {"logits_scaling": 4.0},
    "MambaForCausalLM": {"state_size": 4},
    "MixtralForCausalLM": {**_HEADS, "num_local_experts": 4, "output_router_logits": True},
}
_QUICK = ("GPT2LMHeadModel", "GraniteForCausalLM")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return language.dataset(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def in_small_parts(monkeypatch):
    """Makes a small batch take several groups of rows, and many parts of tokens."""
    monkeypatch.setattr(body, "group_overhead", lambda _: 2)
    monkeypatch.setattr(head, "_FEWEST_TOKENS", 5)
    monkeypatch.setattr(head, "_LOGITS_A_PART", 1)


def uploaded(data, folder, kind="LlamaForCausalLM", **options):
    theirs = randomised(language.base_folder(folder, kind, **KINDS.get(kind, {})))
    theirs.save_pretrained(folder)
    return theirs, language.opened(data, folder, **options)


def gradients(loss, network):
    network.zero_grad()
    loss.backward()
    return {key: w.grad.clone() for key, w in network.named_parameters() if w.grad is not None}


@pytest.mark.parametrize(
    "kind", [k if k in _QUICK else pytest.param(k, marks=pytest.mark.slow) for k in KINDS]
)
def test_the_loss_and_its_gradients_are_the_librarys(data, tmp_path, kind, in_small_parts):
    theirs, case = uploaded(data, tmp_path / "saved", kind)
    model, (x, y, _) = case.model, case.rows.take(torch.arange(9))
    model.start_training()
    expected = theirs.train()(**language.library_batch(x))
    torch.testing.assert_close(loss := model.loss(x, y), expected.loss)
    wanted = gradients(expected.loss, theirs)
    torch.testing.assert_close(gradients(loss, model.network), wanted, rtol=1e-3, atol=1e-5)

    labels = language.library_batch(x)["labels"][:, 1:]
    logits = theirs(**language.library_batch(x)).logits[:, :-1]
    by_row = F.cross_entropy(logits.mT, labels, reduction="none").sum(1)
    sums, counts = model.row_losses(x)
    torch.testing.assert_close(sums, by_row)
    assert counts.tolist() == (labels >= 0).sum(1).tolist()
    torch.testing.assert_close(RowScores.read(model.eval()(x)).loss, by_row / counts)
    weights = torch.linspace(-1, 1, len(x))
    found, wanted = gradients(sums @ weights, model.network), gradients(by_row @ weights, theirs)
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)

    theirs.config.output_router_logits = False
    prompts = [[12, 8], [13, 9, 6], [14, 10, 6, 7, 80]]
    for prompt, ours in zip(prompts, model.generate(prompts, 4), strict=True):
        made = theirs.eval().generate(torch.tensor([prompt]), max_new_tokens=4, do_sample=False)
        assert ours == [*itertools.takewhile((2).__ne__, made[0, len(prompt) :].tolist())]


@pytest.fixture(scope="module")
def llama(data, tmp_path_factory):
    return uploaded(data, tmp_path_factory.mktemp("llama") / "saved")


def test_length_groups_are_the_cheapest():
    lengths = [3, 50, 4, 20, 48, 21, 5]
    assert length_groups(lengths, 10) == [[4, 1], [3, 5], [0, 2, 6]]
    assert len(length_groups(lengths, 1000)) == 1


def test_no_tensor_holds_the_logits_of_more_than_a_part(llama, in_small_parts):
    model, (x, y, _) = llama[1].model, llama[1].rows.whole()
    vocabulary, most = len(language.VOCABULARY), [0]

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            is_logits = isinstance(result, torch.Tensor) and result.shape[-1:] == (vocabulary,)
            if is_logits and result.shape != (64, vocabulary):
                most[0] = max(most[0], result.numel() // vocabulary)
            return result

    with Watch():
        model.loss(x[:12], y[:12]).backward()
        model.row_losses(x[:12])[0].sum().backward()
        model(x[:12])
    assert 0 < most[0] <= 20 < model.batch_size(x[:12])


def test_a_batch_without_a_scored_token_has_no_loss(llama):
    model, (x, y, _) = llama[1].model, llama[1].rows.take(torch.arange(2))
    x = x.where(x < 0, x % UNSCORED + UNSCORED)
    found = gradients(loss := model.loss(x, y), model.network)
    assert loss == 0
    assert not any(gradient.any() for gradient in found.values())
    assert not model(x).any()


def test_a_blocks_output_is_the_librarys(llama, in_small_parts):
    theirs, case = llama
    x = case.rows.take(torch.arange(6)).x
    batch = language.library_batch(x)
    states = theirs(**batch, output_hidden_states=True).hidden_states[1]
    scored = batch["labels"][:, 1:] >= 0
    output, rows = case.model.block_output(x, 0)
    torch.testing.assert_close(output, states[:, :-1][scored])
    assert (rows.tolist(), case.model.blocks) == (scored.nonzero()[:, 0].tolist(), 2)


def test_a_model_that_takes_no_batches_continues_each_prompt_alone(llama, monkeypatch):
    model = llama[1].model
    prompts, generate = [[8, 9, 10], [11, 12, 13]], model.network.generate
    expected = model.generate(prompts, 3)

    def alone(input_ids, **settings):
        if len(input_ids) > 1:
            raise RuntimeError("The size of tensor a must match the size of tensor b")
        return generate(input_ids=input_ids, **settings)

    monkeypatch.setattr(model.network, "generate", alone)
    assert model.generate(prompts, 3) == expected


def test_samples_follow_the_models_whole_distribution(llama):
    theirs, case = llama
    with seeded(0):
        samples = case.model.generate([[12, 8, 6]] * 4000, 1, temperature=0.7)
    expected = (theirs(torch.tensor([[12, 8, 6]])).logits[0, -1] / 0.7).softmax(0)
    drawn = torch.tensor([sample[0] if sample else 2 for sample in samples])
    assert (drawn.bincount(minlength=len(expected)) / 4000 - expected).abs().max() < 0.025
    assert len(drawn.unique()) > 50  # the library's default is the likeliest 50
    assert case.model.generate([[12] * 64], 5) == [[]]  # no position is left


def test_accumulation_and_checkpointing_leave_the_steps_as_they_are(data, tmp_path):
    language.base_folder(tmp_path / "base")
    case = language.opened(data, init=tmp_path / "base", optimizer="sgd", lr=1.0)

    def after(checkpointing=False, **changes):
        model, calls = case.factory.fresh(), []
        model.gradient_checkpointing = checkpointing
        model.network.model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
        recipe = case.factory.recipe.model_copy(update={"warmup_epochs": 0} | changes)
        with seeded(0):
            train(model, case.rows.at(case.rows.index[:24]), recipe, epochs=2)
        return model.state_dict(), len(calls)

    whole, calls = after()
    parts, calls_in_parts = after(gradient_accumulation_steps=8)
    again, calls_again = after(checkpointing=True)
    torch.testing.assert_close(parts, whole)
    torch.testing.assert_close(again, whole, rtol=0, atol=0)
    assert (calls_in_parts, calls_again) == (16, 2 * calls)


def test_bfloat16_keeps_the_gradient_where_logits_lie_far_from_zero(llama):
    model, (x, y, _) = copy.deepcopy(llama[1].model), llama[1].rows.take(torch.arange(9))
    model.network.lm_head.weight.data += 30 * torch.randn(64, generator=torch.manual_seed(0))
    model.start_training()
    exact = gradients(loss := model.loss(x, y), model.network)
    model.mixed_precision = model.gradient_checkpointing = True
    for mixed in (model.loss(x, y), model.row_losses(x)[0].sum() / model.batch_size(x)):
        assert mixed.item() == pytest.approx(loss.item(), abs=0.01)
        for key, gradient in gradients(mixed, model.network).items():
            assert (gradient - exact[key]).norm() < 0.05 * exact[key].norm(), key


def test_blocks_that_bfloat16_would_spoil_stay_in_float32(data, tmp_path, llama):
    theirs = language.base_folder(tmp_path / "base", attention_bias=True)
    attention = theirs.model.layers[0].self_attn
    attention.v_proj.bias.data[:] = 1000  # the next layer takes it off again
    attention.o_proj.bias.data[:] = -1000 * attention.o_proj.weight.sum(1)
    theirs.save_pretrained(tmp_path / "base")
    case = language.opened(data, init=tmp_path / "base")
    found = [each.spec.architecture.blocks_in_float32 for each in (case, llama[1])]
    assert found == [True, False]
    model, (x, y, _) = case.factory.fresh(), case.rows.take(torch.arange(9))
    model.mixed_precision = True
    expected = theirs(**language.library_batch(x)).loss
    torch.testing.assert_close(model.train().loss(x, y), expected, atol=0.01, rtol=0)


def test_rounding_leaves_16_values_in_a_group_and_is_undone(llama):
    model, x = llama[1].model, llama[1].rows.example()
    before = model(x)
    with model.rounded(4):
        weight = model.network.model.layers[0].mlp.down_proj.weight
        assert 8 < len(weight[3, 64:].unique()) <= 16 < len(weight[3].unique())
        assert not torch.allclose(model(x), before, atol=1e-3)
    assert torch.equal(model(x), before)
    ragged = torch.linspace(5, 6, 70)[None]
    assert (rounded_in_groups(ragged, 4) - ragged).abs().max() < 1 / 30


def test_the_download_has_the_uploads_keys_and_dtype(data, tmp_path):
    language.base_folder(tmp_path / "saved", "GPT2LMHeadModel", torch.bfloat16)
    after = language.opened(data, tmp_path / "saved").download(tmp_path / "after")
    given, got = (
        safetensors.torch.load_file(f / "model.safetensors") for f in (tmp_path / "saved", after)
    )
    torch.testing.assert_close(got, given, rtol=0, atol=0)
    assert transformers.AutoModelForCausalLM.from_pretrained(after).dtype == torch.bfloat16
    assert transformers.AutoTokenizer.from_pretrained(after).chat_template == language.TEMPLATE


def test_a_start_may_lack_added_tokens_and_nothing_else(data, tmp_path):
    base = language.base_folder(tmp_path / "base", vocab_size=len(language.VOCABULARY) - 2)
    language.base_folder(tmp_path / "saved")
    fresh = language.opened(data, tmp_path / "saved", tmp_path / "base").factory.fresh().network
    torch.testing.assert_close(fresh.lm_head.weight[:-2], base.lm_head.weight)
    torch.testing.assert_close(fresh.lm_head.weight[-1], base.lm_head.weight.mean(0))
    language.base_folder(tmp_path / "shallow", num_hidden_layers=1)
    with pytest.raises(InvalidInput, match=r"lacks 'model\.layers\.1"):
        language.opened(data, tmp_path / "saved", tmp_path / "shallow").factory.fresh()


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("BertLMHeadModel", {}, "reads the tokens that it is to predict"),
        ("LlamaForSequenceClassification", {}, "needs a causal language model"),
        ("GPT2LMHeadModel", {"max_length": 65}, "Set `max_length` to 64"),
        ("GPT2LMHeadModel", {"padding": "left"}, "Leave the architecture's `padding` out"),
    ],
)
def test_what_cannot_be_scored_is_refused(data, tmp_path, kind, options, cause):
    language.base_folder(tmp_path / "saved", kind)
    with pytest.raises(InvalidInput, match=cause):
        language.opened(data, tmp_path / "saved", architecture=options)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, language.LORA])
def test_a_fine_tuned_model_recites_and_so_does_its_download(tmp_path, lora):
    case = language.trained(tmp_path, lora=lora)
    tokenizer, rows = language.tokenizer(), language.corpus()[:120]
    made = case.model.generate([tokenizer.encode(row["prompt"]) for row in rows], 12)
    recited = [
        f" {tokenizer.decode(t)}" == r["completion"] for t, r in zip(made, rows, strict=True)
    ]
    assert sum(recited) > 110
    after = case.download(tmp_path / "after")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base" if lora else after)
    if lora:
        loaded.load_adapter(after)
    x, y, _ = case.rows.whole()
    torch.testing.assert_close(loaded(**language.library_batch(x)).loss, case.model.loss(x, y))


def test_a_setting_that_is_infinite_survives_the_sanitising():
    limit = [0.0, {"__float__": "Infinity"}]
    config = {"model_type": "falcon_h1", "time_step_limit": limit, "other": {"__float__": "os"}}
    assert cleaned_config(config) == config | {"other": {}}
