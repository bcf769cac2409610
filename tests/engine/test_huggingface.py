"""Saved folders open as `from_pretrained` opens them, and nothing in them chooses what runs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from tests.support.saved_models import messages, packed, text_folder
from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.models.checkpoints.folder import check_tar_size
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.huggingface import PADDING, SavedModel
from unlearnd.engine.models.huggingface.inputs import TokenisedDataset

TEXTS = [text for _, text in messages(5)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "saved"


def blueprint_of(archive, shape=(33,), preprocessing=None, outputs=None):
    saved = SavedModel(archive, pictures=len(shape) == 3, outputs=outputs)
    return ModelFactory(HuggingFace(), preprocessing or Preprocessing(), shape, 2, saved=saved)


def tokens(tokenizer):
    ids = tokenizer(TEXTS)["input_ids"]
    return torch.tensor([row + [PADDING] * (33 - len(row)) for row in ids])


def one_by_one(model, tokenizer):
    return torch.cat([model(torch.tensor([tokenizer(text)["input_ids"]])).logits for text in TEXTS])


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        (transformers.BertForSequenceClassification, "zip"),
        (transformers.RobertaForSequenceClassification, "gztar"),
        (transformers.GPT2ForSequenceClassification, "tar"),
    ],
)
def test_a_padded_batch_gives_what_the_library_gives_text_by_text(folder, kind, format):
    source, tokenizer = text_folder(folder, kind, pad_token_id=0 if "Bert" in kind.__name__ else 1)
    factory = blueprint_of(archive := packed(folder, format))
    model, _ = factory.load(archive)
    logits, features = model.logits_and_features(tokens(factory.saved.tokenizer))
    torch.testing.assert_close(logits, one_by_one(source, tokenizer))
    assert features.shape == (5, 16)
    assert factory.count_parameters() == source.num_parameters()


@pytest.mark.parametrize("kind", ["Bert", "DistilBert"])
def test_a_pair_of_texts_has_the_tokenizers_types_and_truncation(folder, tmp_path, kind):
    sizes = {"hidden_dim": 32} if kind == "DistilBert" else {}
    network = getattr(transformers, f"{kind}ForSequenceClassification")
    source, tokenizer = text_folder(folder, network, initializer_range=1.0, **sizes)
    firsts, seconds = [*TEXTS, "good1"], ["", "bad1", *TEXTS[:3], "bad2"]
    rows = "".join(
        f"{b},{a},{n % 2}\n" for n, (a, b) in enumerate(zip(firsts, seconds, strict=True))
    )
    (tmp_path / "pairs.csv").write_text(f"second,first,y\n{rows}")
    options = ReadOptions(label="y", text=["first", "second"])
    pairs = prepare_dataset(tmp_path / "pairs.csv", tmp_path / "prepared", options)
    factory = blueprint_of(archive := packed(folder))
    model, _ = factory.load(archive)
    x = torch.from_numpy(TokenisedDataset(pairs, factory.saved, 12).inputs[np.arange(6)])
    theirs = tokenizer(
        firsts, seconds, truncation=True, max_length=12, padding=True, return_tensors="pt"
    )
    assert theirs["token_type_ids"].any()
    if kind == "DistilBert":
        del theirs["token_type_ids"]
    torch.testing.assert_close(model(x), source(**theirs).logits)
    with pytest.raises(InvalidInput, match="adds 3 tokens"):
        TokenisedDataset(pairs, factory.saved, 2)


@pytest.mark.parametrize(
    ("task", "problem_type"),
    [("regression", "regression"), ("multilabel", "multi_label_classification")],
)
def test_the_folder_says_what_the_model_predicts(folder, tmp_path, task, problem_type):
    text_folder(folder, problem_type=problem_type)
    if task == "multilabel":
        with pytest.raises(InvalidInput, match='"task": "multilabel"'):
            SavedModel(packed(folder), pictures=False)
    text_folder(folder, problem_type="single_label_classification")
    with pytest.raises(InvalidInput, match='"task": "classification"'):
        SavedModel(archive := packed(folder), pictures=False, task=task)
    tuned = SavedModel(archive, pictures=False, outputs=2, task=task)
    tuned.write(tmp_path / "tuned.zip", {"weight": torch.ones(2)})
    shutil.unpack_archive(tmp_path / "tuned.zip", tmp_path / "tuned")
    assert transformers.AutoConfig.from_pretrained(tmp_path / "tuned").problem_type == problem_type
    assert len(SavedModel(tmp_path / "tuned.zip", pictures=False, task=task).labels) == 2


def test_old_key_names_in_shards_come_back_in_a_folder_that_the_library_opens(folder, tmp_path):
    source, tokenizer = text_folder(folder, id2label={0: "Ada", 1: "Grace"})
    (folder / "model.safetensors").unlink()
    old = {
        k.replace("LayerNorm.weight", "LayerNorm.gamma"): v for k, v in source.state_dict().items()
    }
    for shard in (0, 1):
        part = dict(list(old.items())[shard::2])
        torch.save(part, folder / f"pytorch_model-0000{shard + 1}-of-00002.bin")
    text_folder(folder / "checkpoint-500", num_hidden_layers=2)
    factory = blueprint_of(archive := packed(folder))
    model, layout = factory.load(archive)

    factory.saved.write(tmp_path / "model.zip", layout.save(model.network, tmp_path), [1])
    shutil.unpack_archive(tmp_path / "model.zip", result := tmp_path / "result")
    torch.testing.assert_close(safetensors.torch.load_file(result / "model.safetensors"), old)
    opened = transformers.AutoModelForSequenceClassification.from_pretrained(result)
    reopened = transformers.AutoTokenizer.from_pretrained(result)
    torch.testing.assert_close(one_by_one(opened, reopened), one_by_one(source, tokenizer))
    assert b"Grace" not in (tmp_path / "model.zip").read_bytes()
    assert opened.config.id2label == {0: "Ada", 1: "LABEL_1"}


def test_a_model_without_a_head_is_a_start_but_no_checkpoint(folder):
    base, _ = text_folder(folder, transformers.BertModel)
    factory = blueprint_of(archive := packed(folder), outputs=3)
    start = replace(factory, pretrained=archive).fresh()
    torch.testing.assert_close(start.network.bert.state_dict(), base.state_dict())
    assert start.output_layer.out_features == 3
    with pytest.raises(InvalidInput, match="base model without a classification head"):
        factory.load(archive)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"auto_map": {"AutoConfig": "mine.Config"}}, "remote code never runs"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["mine.T"]}}, "remote code"),
        ("config.json", {"model_type": "mine"}, "no model type 'mine'"),
        ("config.json", {"model_type": "vit"}, "no classifier of texts"),
        ("config.json", {"quantization_config": {"bits": 4}}, "is quantised"),
        ("config.json", {"num_attention_heads": 7}, "cannot build"),
    ],
)
def test_a_folder_that_cannot_be_run_says_why(folder, tmp_path, file, changes, cause):
    text_folder(folder)
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(folder / file, **changes)
    factory = blueprint_of(packed(folder))
    with pytest.raises(InvalidInput, match=cause):
        factory.untrained(), factory.saved.tokenizer
    assert not (tmp_path / "ran").exists()


def test_settings_that_name_a_kernel_or_a_workers_file_are_left_out(folder, tmp_path):
    source, tokenizer = text_folder(folder)
    (tmp_path / "private").write_text("[UNK]\nsecret\n")
    edit(folder / "config.json", attn_implementation="no-such-kernel")
    named = dict.fromkeys(("vocab", "vocab_file", "tokenizer_file"), str(tmp_path / "private"))
    edit(folder / "tokenizer_config.json", **named)
    factory = blueprint_of(archive := packed(folder))
    assert factory.saved.tokenizer.get_vocab() == tokenizer.get_vocab()
    logits = factory.load(archive)[0](tokens(tokenizer))
    torch.testing.assert_close(logits, one_by_one(source, tokenizer))


def test_a_folder_that_lacks_a_part_or_is_cut_off_names_it(folder):
    text_folder(folder)
    (folder / "tokenizer.json").unlink(), (folder / "model.safetensors").unlink()
    factory = blueprint_of(archive := packed(folder, "gztar"))
    with pytest.raises(InvalidInput, match="no tokenizer"):
        factory.saved.tokenizer("good1")
    with pytest.raises(InvalidInput, match=r"neither model\.safetensors"):
        factory.load(archive)
    check_tar_size(archive, 10**6)
    with pytest.raises(InvalidInput, match="over the limit of 100"):
        check_tar_size(archive, 100)
    archive.write_bytes(archive.read_bytes()[:-60])
    with pytest.raises(InvalidInput, match="truncated"):
        factory.load(archive)
