"""A text gets the outputs that the library gives it alone, however a batch has to be padded."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.engine.test_strategies import Model, check_deletions
from tests.support import saved_models as folders
from tests.support.saved_models import SMALL, TEXTS, WORDS, library_logits, upload, word_tokenizer
from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.audit.attacks import probes
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.huggingface.settings import is_setting
from unlearnd.engine.training import inference

TOKENS = {"vocab_size": 4 + len(WORDS), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
TYPED = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
SIZES = {
    "XLNet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16},
    "GPT2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 40},
    "Bart": {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    | {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "decoder_start_token_id": 3},
}


def save(scratch, kind, tokenizer=None, **settings):
    model_class = getattr(transformers, f"{kind}ForSequenceClassification")
    config = model_class.config_class(**SIZES.get(kind, SMALL) | TOKENS | settings)
    folders.randomised(model_class(config)).save_pretrained(scratch / "saved")
    (tokenizer or word_tokenizer()).save_pretrained(scratch / "saved")
    return scratch / "saved"


@pytest.mark.parametrize(
    ("kind", "tokenizer", "settings", "rows", "padding"),
    [
        ("XLNet", {"padding_side": "left", **TYPED}, {}, TEXTS, "left"),
        ("FNet", {}, {}, TEXTS, "none"),  # it has no attention mask
        ("Bert", TYPED, {}, PAIRS, None),
        ("Bert", {}, {}, PAIRS, None),
        ("GPT2", TYPED, {}, TEXTS, None),  # even the type 0 has an embedding
        ("GPT2", {}, {"pad_token_id": None}, TEXTS, None),  # texts end in the borrowed padding
        ("GPT2", {"padding_side": "left"}, {"scale_attn_weights": False}, TEXTS, None),
        ("Bart", {}, {}, PAIRS, None),
        ("Bart", {}, {}, ["good1 [SEP] bad1", *TEXTS], "none"),  # a batch needs equally many
    ],
)
def test_each_text_of_a_batch_gets_what_it_gets_alone(
    tmp_path, kind, tokenizer, settings, rows, padding
):
    folder = save(tmp_path, kind, word_tokenizer(**tokenizer), **settings)
    ours = upload(folder, folders.text_dataset(tmp_path, rows))
    logits, features = ours.model.logits_and_features(ours.rows.whole().x)
    torch.testing.assert_close(logits, library_logits(folder, rows=rows))
    torch.testing.assert_close(ours.model.output_layer(features), logits)
    assert ours.spec.architecture.padding == padding

    layers = [cut.layer for cut in trace(ours.model, ours.rows.example()).cuts[1:]]
    read = partial(inference.read_out, ours.model, reader=partial(probes.features_at, layers))
    alone = [read(ours.rows.at(ours.rows.index[[row]])) for row in range(len(rows))]
    assert layers or padding == "none"
    torch.testing.assert_close(read(ours.rows), [torch.cat(p) for p in zip(*alone, strict=True)])


@pytest.mark.parametrize(
    ("kind", "tokenizer", "settings", "widths"),
    [
        ("Bert", TYPED, {}, [32, 3]),
        ("XLNet", {"padding_side": "left", **TYPED}, {}, [32, 3]),
        ("GPT2", {}, {"pad_token_id": None}, [32, 3]),
        ("Bart", {}, {}, [32, 3]),
        ("FNet", {}, {}, [3, 3, 3, 3, 32] * 2),
    ],
)
def test_a_step_runs_texts_by_length_for_the_gradient_of_the_whole_batch(
    tmp_path, kind, tokenizer, settings, widths
):
    rows = ["good1", "bad1", "bad2", "good2", "good1 bad1 " * 15] * 2
    folder = save(tmp_path, kind, word_tokenizer(**tokenizer), **settings)
    ours = upload(folder, folders.text_dataset(tmp_path, rows))
    model, x, y = ours.model, ours.rows.whole().x, torch.tensor([0, 1, 1, 0, 1, 0, 0, 0, 1, 0])
    weighted = Recipe(optimizer="sgd", lr=0.1, epochs=1, class_weights=[1, 5])
    model.task = model.task.with_loss_of(weighted)  # the groups' own means would weigh otherwise
    weights, seen = list(model.parameters()), []

    def gradients(loss):
        return torch.autograd.grad(loss, weights, materialize_grads=True)

    whole = gradients(model.task.loss(model(x), y))
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    torch.testing.assert_close(gradients(model.loss(x, y)), whole)
    assert seen == widths


def test_texts_are_run_by_length_and_come_back_in_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "inference_batch_size", lambda *_: 2)
    rows = ["good1", "good1 bad1 good1 bad1 good1", "bad1", "bad1 bad1 good1 bad1 good1"] * 3
    folder = save(tmp_path, "Bert")
    ours, widths = upload(folder, folders.text_dataset(tmp_path, rows)), []
    ours.model.network.register_forward_pre_hook(lambda _, x: widths.append(x[0].shape[1]))
    logits = inference.predict(ours.model, ours.rows)
    torch.testing.assert_close(logits, library_logits(folder, rows=rows))
    assert sorted(widths) == [min(widths)] * 3 + [min(widths) + 4] * 3


def test_one_long_text_does_not_widen_the_others_of_its_batch(tmp_path):
    rows = ["good1", "bad1", "good1 bad1 " * 15, "bad2", "good2", "bad3", "good3"]
    folder = save(tmp_path, "Bert")
    ours, shapes = upload(folder, folders.text_dataset(tmp_path, rows)), []
    ours.model.network.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    logits, features = inference.read_out(ours.model, ours.rows)
    assert shapes == [(1, 32), (6, 3)]
    torch.testing.assert_close(logits, library_logits(folder, rows=rows))
    torch.testing.assert_close(ours.model.output_layer(features), logits)


def test_a_tokenizers_settings_hold_unless_they_could_name_a_file(tmp_path):
    vocabulary = {word: n for n, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])}
    vocabulary |= {"▁a": 5, "en_XX": 6, "ro_RO": 7}
    tokenizer = transformers.MBartTokenizer(vocab=[(w, -1.0) for w in vocabulary], src_lang="ro_RO")
    folder = save(tmp_path, "Bert", tokenizer)
    ours = upload(folder, folders.text_dataset(tmp_path, ["a", "a a"])).factory.saved.tokenizer
    assert dict(ours("a")) == dict(tokenizer("a"))
    assert ours.src_lang == "ro_RO"


@pytest.mark.parametrize(("kind", "side"), [("FNet", "right"), ("GPT2", "left")])
def test_a_fixed_length_is_padded_to_as_the_tokenizer_does_it(tmp_path, kind, side):
    folder = save(tmp_path, kind, tokenizer := word_tokenizer(padding_side=side))
    fixed = {"padding": "max_length", "max_length": 12}
    theirs = library_logits(folder, truncation=True, **fixed)
    assert not torch.allclose(theirs, library_logits(folder, truncation=True, max_length=12))
    texts = folders.text_dataset(tmp_path)
    torch.testing.assert_close(upload(folder, texts, **fixed).logits(), theirs)
    ids = tokenizer(TEXTS, truncation=True, return_tensors="np", **fixed)["input_ids"]
    torch.testing.assert_close(
        upload(folder, folders.array_dataset(tmp_path, ids)).logits(), theirs
    )
    with pytest.raises(InvalidInput, match=f"Padding on the {side} changes"):
        upload(folder, texts, padding=side)


@pytest.mark.slow
def test_a_model_that_has_learnt_to_rely_on_its_padding_is_not_run_without(tmp_path):
    """With padding on the left, BERT's head reads a pad token, and learns where the text ends."""
    random = np.random.default_rng(0)
    labels = np.arange(96) % 2
    texts = [" ".join([*random.choice(WORDS[:2], random.integers(1, 6)), WORDS[n]]) for n in labels]
    folder = save(tmp_path, "Bert", tokenizer := word_tokenizer(padding_side="left"))
    dataset = folders.text_dataset(tmp_path, texts, labels)
    net = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    batch = tokenizer(texts, padding="max_length", max_length=8, return_tensors="pt")
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        net(**batch, labels=torch.as_tensor(labels)).loss.backward()
        optimizer.step()
    net.save_pretrained(folder)
    with pytest.raises(InvalidInput, match=r'padded on the left.*"padding": "max_length"'):
        upload(folder, dataset)

    tokenizer.save_pretrained(folder)  # now it has recorded the length
    torch.testing.assert_close(upload(folder, dataset).logits(), net(**batch).logits)


def test_a_stored_model_is_still_padded_on_the_right(tmp_path):
    folder = save(tmp_path, "FNet")
    spec = folders.spec_of(folders.packed(folder), folders.text_dataset(tmp_path), max_length=20)
    assert spec.architecture.model_dump() == {"name": "huggingface", "max_length": 20}
    theirs = library_logits(folder, padding="max_length", max_length=16)
    torch.testing.assert_close(folders.opened(spec).logits(), theirs)


def test_tokens_beyond_the_embedding_are_refused_if_any_row_holds_one(tmp_path):
    (tokenizer := word_tokenizer()).add_tokens(["<link>"])
    folder = save(tmp_path, "Bert", tokenizer)
    ours = upload(folder, folders.text_dataset(tmp_path))
    torch.testing.assert_close(ours.logits(), library_logits(folder))
    (other := tmp_path / "other").mkdir()
    with pytest.raises(InvalidInput, match=r"1 rows hold tokens beyond.*resize_token_embeddings"):
        upload(folder, folders.text_dataset(other, [*TEXTS, "good1 <link>", *TEXTS]))
    with pytest.raises(InvalidInput, match="ids reach 99, and its vocabulary has 44"):
        upload(folder, folders.array_dataset(other, np.array([[2, 5, 3], [2, 99, 3], [2, 6, 3]])))


@pytest.mark.parametrize(
    ("settings", "architecture", "cause"),
    [
        ({"type_vocab_size": 1}, {}, "token type 1"),
        ({"max_position_embeddings": 12}, {"max_length": 64}, "`max_length` to 11 or less"),
    ],
)
def test_types_and_positions_beyond_the_models_are_refused(tmp_path, settings, architecture, cause):
    folder = save(tmp_path, "Roberta", word_tokenizer(**TYPED), **settings)
    with pytest.raises(InvalidInput, match=cause):
        upload(folder, folders.text_dataset(tmp_path, PAIRS), **architecture)


def test_the_download_has_the_tokenizers_files_and_no_others(tmp_path):
    tokenizer = word_tokenizer(chat_template="{{ messages }}")
    folder = save(tmp_path, "Bert", tokenizer)
    written = {path.name for path in folder.iterdir()}
    (folder / "predictions.json").write_text(json.dumps(TEXTS))
    after = upload(folder, folders.text_dataset(tmp_path)).download(tmp_path / "after")
    assert {path.name for path in after.iterdir()} == written
    assert transformers.AutoTokenizer.from_pretrained(after).chat_template == "{{ messages }}"


def test_the_files_of_every_tokenizer_that_the_library_ships_are_kept():
    sources = Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    declared = "".join(re.findall(r"^VOCAB_FILES_NAMES = \{[^}]*", text, re.MULTILINE))
    names = set(re.findall(r': "([^"]+)"', declared))
    assert len(names) > 15
    assert [name for name in names if not is_setting(name)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "architecture", "strategy"),
    [
        ("XLNet", {"padding": "left"}, "layered"),
        ("Bart", {}, "layered"),
        ("FNet", {"padding": "max_length", "max_length": 14}, "layered"),
        ("FNet", {"padding": "none"}, {"name": "sisa", "shards": 2, "slices": 2}),
    ],
)
def test_a_deletion_equals_a_first_training_with_any_padding(
    tmp_path, kind, architecture, strategy
):
    archive = folders.packed(save(tmp_path, kind, word_tokenizer(**TYPED)))
    rows = [
        f"{y},{text},{WORDS[n % 7]},p{n // 2}\n" for n, (y, text) in enumerate(folders.messages(48))
    ]
    (tmp_path / "pairs.csv").write_text("y,first,second,who\n" + "".join(rows))
    options = ReadOptions(label="y", text=["first", "second"], subject="who")
    dataset = prepare_dataset(tmp_path / "pairs.csv", tmp_path / "dataset", options).folder
    check_deletions(
        Model(tmp_path, dataset, HuggingFace(**architecture), archive, strategy=strategy)
    )
