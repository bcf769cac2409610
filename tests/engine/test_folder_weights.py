"""A folder's weights are those that `from_pretrained` takes, in the class that saved them."""

import json
import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import transformers

from tests.support import saved_models as folders
from tests.support.saved_models import library_logits, packed, text_folder, upload
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.reading import read_checkpoint


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "saved"


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return folders.text_dataset(tmp_path_factory.mktemp("texts"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(path.read_bytes())), path)


def test_the_index_says_which_shards_are_the_model(folder, tmp_path):
    net, _ = text_folder(tmp_path / "whole")
    for save, size in (("first", "4KB"), ("second", "9KB")):
        net.classifier.bias.data += 1
        net.save_pretrained(tmp_path / save, max_shard_size=size)
        shutil.copytree(tmp_path / save, folder, dirs_exist_ok=True)
    torch.testing.assert_close(read_checkpoint(packed(folder)), dict(net.state_dict()))

    shutil.copy(tmp_path / "whole" / "model.safetensors", folder / "best.safetensors")
    edit(folder / "config.json", transformers_weights="best.safetensors")
    assert not read_checkpoint(packed(folder))["classifier.bias"].any()

    edit(folder / "config.json", transformers_weights=None)
    (folder / (shard := min((tmp_path / "second").glob("model-*")).name)).unlink()
    with pytest.raises(InvalidInput, match=f"lacks.*{shard}"):
        read_checkpoint(packed(folder))
    (folder / "model.safetensors.index.json").unlink()
    with pytest.raises(InvalidInput, match="not those of one whole save"):
        read_checkpoint(packed(folder))


def test_experts_that_the_library_joins_are_split_again_in_their_precision(folder, tmp_path, texts):
    sizes = {"num_key_value_heads": 2, "num_local_experts": 3, "pad_token_id": 0}
    net, _ = text_folder(folder, transformers.MixtralForSequenceClassification, **sizes)
    folders.randomised(net).bfloat16().save_pretrained(folder)
    ours = upload(folder, texts)
    torch.testing.assert_close(ours.logits(), library_logits(folder))
    before, after = (
        safetensors.torch.load_file(each / "model.safetensors")
        for each in (folder, ours.download(tmp_path / "after"))
    )
    assert before.keys() != net.state_dict().keys()
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_compiled_models_keys_come_back_as_the_library_reads_them(folder, tmp_path, texts):
    text_folder(folder)
    theirs = library_logits(folder)
    rewrite(folder, lambda weights: {f"_orig_mod.{key}": t for key, t in weights.items()})
    after = upload(folder, texts).download(tmp_path / "after")
    torch.testing.assert_close(library_logits(after), theirs)


def test_what_the_librarys_own_models_leave_behind_is_dropped_and_nothing_else(folder, texts):
    text_folder(folder, transformers.RobertaForSequenceClassification, pad_token_id=0)
    left = (
        "roberta.pooler.dense.weight",
        "lm_head.dense.weight",
        "roberta.embeddings.position_ids",
    )
    rewrite(folder, lambda weights: weights | {key: torch.ones(16, 16) for key in left})
    torch.testing.assert_close(upload(folder, texts).logits(), library_logits(folder))
    rewrite(folder, lambda weights: weights | {"mixer.weight": torch.ones(16, 16)})
    with pytest.raises(InvalidInput, match=r"Unexpected keys: mixer\.weight\."):
        upload(folder, texts)


def test_a_subclass_is_refused_even_with_the_stock_keys_but_a_stored_one_opens(folder, texts):
    class MeanPooledBert(transformers.BertForSequenceClassification):
        pass

    text_folder(folder, MeanPooledBert)
    with pytest.raises(InvalidInput, match=r"MeanPooledBert.*BertForSequenceClassification"):
        upload(folder, texts)
    stored = folders.spec_of(packed(folder), texts, max_length=32)
    _, factory = folders.open_on_device(stored, "cpu")
    factory.load(folder / "model.safetensors")
    with pytest.raises(InvalidInput, match="MeanPooledBert"):  # as the candidate of an audit
        factory.load(packed(folder))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("BertForTokenClassification", "a tagger.*`opaque`"),
        ("BertForMultipleChoice", "multiple-choice"),  # it has a classifier's very keys
        ("BertModel", "an embedder.*`opaque`.*`training.init`"),
        ("BertForMaskedLM", "a masked language model"),
        ("GPT2LMHeadModel", "a causal language model"),
    ],
)
def test_another_kind_of_model_is_refused_as_that(folder, texts, name, cause):
    text_folder(folder, getattr(transformers, name))
    with pytest.raises(InvalidInput, match=cause):
        upload(folder, texts)


def test_an_adapter_without_its_base_is_refused_as_that(folder, texts):
    folder.mkdir()
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(InvalidInput, match="LoRA or other adapter"):
        upload(folder, texts)


def test_a_classifier_whose_config_still_names_its_base_is_taken(folder, texts):
    text_folder(folder)
    edit(folder / "config.json", architectures=["BertForMaskedLM"])
    torch.testing.assert_close(upload(folder, texts).logits(), library_logits(folder))


def test_a_start_keeps_its_embedding_when_tokens_were_added_to_the_model(folder, tmp_path, texts):
    base, _ = text_folder(tmp_path / "base", transformers.BertModel)
    text_folder(folder, vocab_size=base.config.vocab_size + 2)
    factory = replace(upload(folder, texts).factory, pretrained=packed(tmp_path / "base"))
    start, known = (net.get_input_embeddings().weight for net in (factory.fresh().network, base))
    assert torch.equal(start[:-2], known)
