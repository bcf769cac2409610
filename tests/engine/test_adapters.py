"""An adapter computes what `peft` does, on a base that its copies share and nothing changes."""

import copy
import json
from dataclasses import replace

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.support import language
from tests.support import saved_models as folders
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

_EXPERTS = {"num_local_experts": 4, "num_key_value_heads": 2}
CASES = {
    "transposed": ("GPT2LMHeadModel", {}, {"use_rslora": True, "bias": "all"}),
    "dora": ("LlamaForCausalLM", {}, {"use_dora": True, "modules_to_save": ["lm_head", "norm"]}),
    "embedding": ("LlamaForCausalLM", {}, {"target_modules": ["embed_tokens", "lm_head"]}),
    "tokens": ("LlamaForCausalLM", {}, {"trainable_token_indices": [12, 13]}),
    "tied": (
        "LlamaForCausalLM",
        {"tie_word_embeddings": True},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "experts": ("MixtralForCausalLM", _EXPERTS, {"target_parameters": ["experts.down_proj"]}),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return language.dataset(tmp_path_factory.mktemp("corpus"))


@torch.no_grad()
def adapter_on(base, folder, **settings):
    """Saves an adapter whose weights have all moved."""
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.add_(torch.randn_like(weight), alpha=0.1)
    adapted.save_pretrained(folder)
    return adapted.eval()


def uploaded(data, scratch, name="dora", dtype=torch.float32, **options):
    kind, sizes, settings = CASES[name]
    base = language.base_folder(scratch / "base", kind, dtype, **sizes)
    theirs = adapter_on(base, scratch / "adapter", task_type="CAUSAL_LM", **settings)
    return theirs, language.opened(data, scratch / "adapter", scratch / "base", **options)


def on_its_base(scratch, folder):
    base = transformers.AutoModelForCausalLM.from_pretrained(scratch / "base")
    return peft.PeftModel.from_pretrained(base, folder)


@pytest.mark.parametrize(
    "name", [n if n == "dora" else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_an_adapter_trains_as_in_peft_and_its_download_loads(data, tmp_path, name):
    theirs, case = uploaded(data, tmp_path, name)
    model, (x, y, _) = case.model, case.rows.take(torch.arange(9))
    batch = language.library_batch(x)
    torch.testing.assert_close(model.loss(x, y), original := theirs(**batch).loss)
    trained = sum(w.numel() for w in theirs.parameters() if w.requires_grad)
    assert sum(w.numel() for w in model.parameters()) == trained
    start = case.factory.fresh().loss(x, y)

    changed = copy.deepcopy(model)
    for each, loss in ((changed, changed.loss(x, y)), (theirs, original)):
        loss.backward()
        torch.optim.SGD(each.parameters(), 0.1).step()
    torch.testing.assert_close(changed.loss(x, y), expected := theirs(**batch).loss)
    with changed.rounded(20):
        torch.testing.assert_close(changed.loss(x, y), expected, rtol=1e-4, atol=0)
    with changed.rounded(3):
        assert not torch.allclose(changed.loss(x, y), expected, rtol=1e-5, atol=0)
    after = replace(case, model=changed).download(tmp_path / "after")
    torch.testing.assert_close(on_its_base(tmp_path, after)(**batch).loss, expected)

    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    torch.testing.assert_close(start, base(**batch).loss)
    assert torch.equal(case.factory.fresh().loss(x, y), start)
    torch.testing.assert_close(model.loss(x, y), original)


def test_all_models_of_a_job_share_a_base_that_stays_in_bfloat16(data, tmp_path, monkeypatch):
    monkeypatch.setattr("unlearnd.engine.training.device._has_bfloat16", lambda _: True)
    theirs, case = uploaded(data, tmp_path, dtype=torch.bfloat16, mixed=True)
    models = (case.model, copy.deepcopy(case.model), case.factory.fresh(), case.factory.blank())
    [weight] = {model.network.model.layers[0].mlp.up_proj.weight for model in models}
    assert weight.dtype == torch.bfloat16
    assert all(("lora_" in k or "modules_to_save" in k) for k in case.model.network.state_dict())
    x, y, _ = case.rows.take(torch.arange(9))
    expected = theirs(**language.library_batch(x)).loss
    torch.testing.assert_close(case.model.loss(x, y), expected, rtol=0.01, atol=0)
    assert models[1].to("meta").network.model.layers[0].mlp.up_proj.weight.is_meta
    assert case.model.network.model.layers[0].mlp.up_proj.weight is weight

    after = case.download(tmp_path / "after")
    name = "adapter_model.safetensors"
    given, got = (safetensors.torch.load_file(f / name) for f in (tmp_path / "adapter", after))
    torch.testing.assert_close(got, given, rtol=0, atol=0)
    assert not (after / "config.json").exists()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("adapter")
    adapter_on(language.base_folder(scratch / "base"), scratch / "adapter")
    return scratch, json.loads((scratch / "adapter" / "adapter_config.json").read_text())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "out of the base's own weights"),
        ({"init_lora_weights": "eva"}, "reads the training rows"),
        ({"peft_type": "PREFIX_TUNING"}, "PREFIX_TUNING.*only LORA"),
        (
            {"megatron_config": {"a": 1}, "megatron_core": "this"},
            "no adapter with 'megatron_config'",
        ),
        ({"layer_replication": [[0, 2], [0, 2]]}, "no adapter with 'layer_replication'"),
        ({"r": "8"}, "a value of 'r'"),
        ({"r": 5}, "Wrong shapes"),
        ({"target_modules": ["q_proj"]}, "Unexpected keys"),
        ({"target_modules": ["nothing"]}, "peft cannot put the adapter on its base"),
        ({"task_type": "SEQ_CLS"}, "`task_type` is SEQ_CLS"),
    ],
)
def test_an_adapter_that_would_compute_otherwise_is_refused(data, saved, changes, cause):
    scratch, config = saved
    (scratch / "adapter" / "adapter_config.json").write_text(json.dumps(config | changes))
    with pytest.raises(InvalidInput, match=cause):
        language.opened(data, scratch / "adapter", scratch / "base")


def test_what_names_code_is_never_read_and_does_not_reach_the_download(data, saved, tmp_path):
    scratch, config = saved
    named = {"auto_mapping": {"parent_library": "this"}, "base_model_name_or_path": "their/base"}
    (scratch / "adapter" / "adapter_config.json").write_text(json.dumps(config | named))
    case = language.opened(data, scratch / "adapter", scratch / "base")
    assert (case.spec.recipe.lora.r, case.spec.architecture.adapter) == (4, True)
    after = json.loads((case.download(tmp_path / "after") / "adapter_config.json").read_text())
    assert (after.get("auto_mapping"), after["base_model_name_or_path"]) == (None, "their/base")
    (scratch / "adapter" / "adapter_config.json").write_text(
        json.dumps(config | {"lora_alpha": 60})
    )
    with pytest.raises(InvalidInput, match="differs from the model's in 'alpha'"):  # in an audit
        case.factory.load(folders.packed(scratch / "adapter", "tar"))
    with pytest.raises(InvalidInput, match="has the r 16, and the adapter 4"):
        language.opened(data, scratch / "adapter", scratch / "base", lora={"r": 16})
    with pytest.raises(InvalidInput, match="the checkpoint is a whole model"):
        language.opened(data, scratch / "base", scratch / "base", lora={"r": 16})
    with pytest.raises(InvalidInput, match=r"`training\.init` holds a LoRA"):
        language.opened(data, init=scratch / "adapter")


def test_an_adapter_with_an_embedding_of_its_own_needs_that_base(data, tmp_path):
    base = language.base_folder(tmp_path / "base")
    base.resize_token_embeddings(len(language.VOCABULARY) + 8, mean_resizing=False)
    adapter_on(base, tmp_path / "adapter", modules_to_save=["embed_tokens", "lm_head"])
    with pytest.raises(InvalidInput, match="If you resized its embedding"):
        language.opened(data, tmp_path / "adapter", tmp_path / "base")


@pytest.mark.slow
@pytest.mark.parametrize("pictures", [False, True])
def test_a_classifier_takes_an_adapter_too(tmp_path, pictures):
    if pictures:
        folders.any_size_resnet().resnet.save_pretrained(tmp_path / "base")
        transformers.ViTImageProcessorPil(size=16).save_pretrained(tmp_path / "base")
        dataset, auto = folders.picture_dataset(tmp_path), "AutoModelForImageClassification"
        settings = {"target_modules": ["convolution"], "modules_to_save": ["classifier"]}
    else:
        folders.text_folder(tmp_path / "base", transformers.BertModel)
        dataset, auto = folders.text_dataset(tmp_path), "AutoModelForSequenceClassification"
        settings = {"task_type": "SEQ_CLS"}

    def base():
        return getattr(transformers, auto).from_pretrained(tmp_path / "base", num_labels=2)

    @torch.no_grad()
    def by_peft(folder, x):
        adapted = peft.PeftModel.from_pretrained(base(), folder)
        if pictures:
            return adapted(pixel_values=x).logits
        return torch.cat([adapted(row[row >= 0][None] % 2**24).logits for row in x])

    adapter_on(base(), tmp_path / "adapter", **settings)
    spec = replace(
        folders.spec_of(folders.packed(tmp_path / "adapter"), dataset),
        recipe=Recipe(epochs=3, lr=0.05, init="file_base"),
        pretrained=folders.packed(tmp_path / "base"),
    )
    case = folders.opened(with_input_defaults(spec, True, PreparedDataset(dataset).train))
    x = case.rows.whole().x
    torch.testing.assert_close(case.logits(), by_peft(tmp_path / "adapter", x))

    with seeded(0):
        case.model = case.factory.fresh()
        start = case.logits()
        train(case.model, case.rows, case.factory.recipe)
    case.layout = CheckpointLayout.of_a_new(case.model)
    assert not torch.allclose(case.logits(), start)
    torch.testing.assert_close(case.logits(), by_peft(case.download(tmp_path / "after"), x))
    with seeded(0):
        assert torch.equal(case.factory.fresh()(x), start)
