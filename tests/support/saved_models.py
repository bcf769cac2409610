"""Tiny Hugging Face folders, written by `transformers` itself, and their way through an upload."""

import csv
import shutil
from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.rows import Rows

WORDS = [*(f"good{n}" for n in range(20)), *(f"bad{n}" for n in range(20))]
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def messages(count, seed=0):
    """Texts of two to eleven words, most of which tell the label."""
    random = np.random.default_rng(seed)
    for row in range(count):
        label = ("good", "bad")[row % 2]
        words = [f"{label}{n}" for n in random.integers(20, size=random.integers(1, 11))]
        yield label, " ".join([*words, random.choice(WORDS)])


def text_folder(folder, kind=transformers.BertForSequenceClassification, **settings):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)})
    tokenizer.save_pretrained(folder)
    settings = {**SMALL, "vocab_size": len(vocabulary), "max_position_embeddings": 32, **settings}
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model, tokenizer


def picture_folder(folder, kind=transformers.ViTForImageClassification, **settings):
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model


TEXTS = [" ".join(WORDS[7 * row % 20 :][:words]) for row, words in enumerate((9, 3, 14, 5, 3, 6))]
PICTURES = [
    Image.fromarray(coarse).resize((64, 48), Image.BICUBIC)
    for coarse in np.random.default_rng(0).integers(256, size=(2, 6, 8, 3), dtype=np.uint8)
]


def word_tokenizer(single="[CLS] $A [SEP]", **settings):
    """A generic tokenizer of `WORDS`, which gives token types only if its settings say so."""
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single, "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", **settings
    )


@torch.no_grad()
def randomised(model):
    """Gives a model weights under which every token and position moves its outputs."""
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model.eval()


def any_size_resnet(**settings):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], **settings)
    return randomised(transformers.ResNetForImageClassification(config))


def text_dataset(scratch, texts=TEXTS, labels=None):
    """Prepares texts, or pairs of them, and gives the dataset's folder."""
    rows = [[text] if isinstance(text, str) else list(text) for text in texts]
    names = ["first", "second"][: len(rows[0])]
    labels = np.arange(len(rows)) % 2 if labels is None else labels
    with (scratch / "texts.csv").open("w", newline="") as file:
        labelled = [[*row, label] for row, label in zip(rows, labels, strict=True)]
        csv.writer(file).writerows([[*names, "y"], *labelled])
    options = ReadOptions(label="y", text=names)
    return prepare_dataset(scratch / "texts.csv", scratch / "texts", options).folder


def array_dataset(scratch, x):
    np.savez(scratch / "arrays.npz", x_train=x, y_train=np.arange(len(x)) % 2)
    return prepare_dataset(scratch / "arrays.npz", scratch / "arrays").folder


def picture_dataset(scratch, pictures=PICTURES):
    return array_dataset(scratch, np.stack(pictures))


def packed(folder, format="zip"):
    return folder.parent / shutil.make_archive(folder, format, folder.parent, folder.name)


@torch.no_grad()
def library_logits(folder, name=None, rows=None, **options):
    """What the library itself makes of a folder, for one text, pair or picture at a time."""
    rows = TEXTS if rows is None else rows
    if isinstance(rows[0], Image.Image):
        model_class = getattr(transformers, name or "AutoModelForImageClassification")
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        given = [processor(row, return_tensors="pt") for row in rows]
        inputs = [{"pixel_values": getattr(each, "pixel_values", each)} for each in given]
    else:
        model_class = getattr(transformers, name or "AutoModelForSequenceClassification")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        parts = [[row] if isinstance(row, str) else row for row in rows]
        inputs = [tokenizer(*part, return_tensors="pt", **options) for part in parts]
    model = model_class.from_pretrained(folder, dtype=torch.float32)
    return torch.cat([model(**each).logits for each in inputs])


@dataclass
class Uploaded:
    spec: ModelSpec
    rows: Rows
    factory: Any
    model: Any
    layout: Any

    @torch.no_grad()
    def logits(self):
        return self.model(self.rows.whole().x)

    def download(self, folder):
        stored = folder.with_name(f"{folder.name}-stored")
        self.factory.saved.write(stored / "model.zip", self.layout.save(self.model.network, stored))
        shutil.unpack_archive(stored / "model.zip", folder)
        return folder


def spec_of(archive, dataset, input=None, **architecture):
    return ModelSpec(
        dataset,
        HuggingFace(**architecture),
        Preprocessing(**input or {}),
        recipe=None,
        pretrained=None,
        versions=[],
        max_parameters=10**9,
        max_unpacked_bytes=10**10,
        may_mix_precision=False,
        saved_folder=archive,
    )


def opened(spec):
    """Opens a model as a job opens a stored one."""
    data, factory = open_on_device(spec, "cpu")
    return Uploaded(
        spec, Rows.of(data, np.arange(len(data))), factory, *factory.load(spec.saved_folder)
    )


def upload(folder, dataset, input=None, **architecture):
    """Takes a folder through the steps by which a worker prepares it."""
    spec = spec_of(packed(folder), dataset, input, **architecture)
    return opened(with_input_defaults(spec, True, PreparedDataset(dataset).train))
