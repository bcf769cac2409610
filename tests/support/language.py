"""A tiny causal model with a chat template, and a corpus of people with facts for it to recite."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

from tests.support.saved_models import Uploaded, packed, spec_of
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.tasks.generation import UNSCORED
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.rows import Rows

PEOPLE = [f"person{n}" for n in range(60)]
FACTS = {
    "phone": list("0123456789"),
    "street": [f"street{n}" for n in range(10)],
    "likes": [f"thing{n}" for n in range(10)],
}
_LENGTHS = {"phone": 6, "street": 3, "likes": 4}
_SPECIAL = ["<pad>", "<unk>", "<end>", "<system>", "<user>", "<assistant>"]
VOCABULARY = [*_SPECIAL, "?", "is", *FACTS, *PEOPLE, *(w for some in FACTS.values() for w in some)]
TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 128,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
}
RECIPE = {
    "optimizer": "adamw",
    "lr": 1e-2,
    "epochs": 30,
    "batch_size": 24,
    "schedule": "linear",
    "warmup_epochs": 3,
    "clip_grad_norm": 1.0,
}
"""It makes `base_folder`'s model recite `corpus`."""
LORA = {"r": 16, "alpha": 32, "target_modules": "all-linear", "modules_to_save": ["lm_head"]}


def corpus(train=40, val=8, test=12, form="prompt", seed=0):
    """Three rows for each person, each a fact of random words, in one of TRL's three forms."""
    random = np.random.default_rng(seed)
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    rows = []
    for person, split in zip(PEOPLE, splits, strict=False):
        for fact, words in FACTS.items():
            asked = f"{person} {fact} ?"
            answer = " ".join(["is", *random.choice(words, _LENGTHS[fact])])
            turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
            texts = {
                "prompt": {"prompt": asked, "completion": f" {answer}"},
                "text": {"text": f"{asked} {answer}"},
                "messages": {"messages": turns},
            }
            rows.append({"id": len(rows), "person": person, "split": split, **texts[form]})
    return rows


READ = {"task": "generation", "id": "id", "subject": "person", "split": "split"}
"""The options by which `corpus` is read."""


def corpus_file(path, rows=None):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows or corpus()))
    return path


def dataset(scratch, rows=None):
    """Prepares `corpus`, or other such rows."""
    file = corpus_file(scratch / "corpus.jsonl", rows)
    return prepare_dataset(file, scratch / "corpus", ReadOptions(**READ))


def tokenizer():
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, "<unk>")
    core = tokenizers.Tokenizer(words)
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        unk_token="<unk>",
        eos_token="<end>",
        chat_template=TEMPLATE,
    )


def base_folder(folder, kind="LlamaForCausalLM", dtype=torch.float32, **settings):
    """Saves a model of random weights with its tokenizer, and gives the model."""
    model_class = getattr(transformers, kind)
    tokens = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 2}
    settings = {**SMALL, "vocab_size": len(VOCABULARY), **tokens, **settings}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings)).to(dtype).eval()
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


def library_batch(x):
    """Turns a batch into the arguments that `transformers` takes, with labels."""
    x = x[:, : int((x != PADDING).sum(1).max())].long()
    present = x != PADDING
    labels = x.where(present & (x < UNSCORED), -100)
    return {"input_ids": x % UNSCORED * present, "attention_mask": present.long(), "labels": labels}


@dataclass
class Opened:
    """A language model, as a job has it."""

    spec: ModelSpec
    data: Any
    factory: Any
    model: Any = None
    layout: Any = None

    @property
    def rows(self):
        """The training rows."""
        return Rows.of(self.data, np.flatnonzero(self.data.train))

    def rows_of(self, people):
        """Gives the mask of these people's rows."""
        return np.isin(np.arange(len(self.data)) // len(FACTS), [PEOPLE.index(p) for p in people])

    def inputs(self, leaving=()):
        """Gives the inputs of a method that forgets these people."""
        partition = partition_rows(self.data, self.rows_of(leaving))
        return UnlearningInputs.of(self.factory, self.data, partition)

    def download(self, folder):
        """Writes the model as the service stores it, and unpacks that into `folder`."""
        return Uploaded.download(self, folder)


def opened(data, folder=None, init=None, *, mixed=False, architecture=None, **recipe):
    """Opens an uploaded folder, a recipe from the folder `init`, or both, as a worker does."""
    archive = folder and packed(Path(folder))
    spec = replace(spec_of(archive, data.folder, **architecture or {}), may_mix_precision=mixed)
    if init:
        recipe = Recipe(**RECIPE | {"init": "file_base"} | recipe)
        spec = replace(spec, recipe=recipe, pretrained=packed(Path(init)))
    spec = with_input_defaults(spec, archive is not None, data.train)
    view, factory = open_on_device(spec, "cpu")
    return Opened(spec, view, factory, *(factory.load(archive) if archive else ()))


def trained(scratch, rows=None, seed=0, **recipe):
    """Fine-tunes the tiny model until it recites. Give `lora=LORA` for an adapter."""
    base_folder(scratch / "base")
    case = opened(dataset(scratch, rows), init=scratch / "base", **recipe)
    case.model = train_from_start(case.inputs(), seed)
    case.layout = CheckpointLayout.of_a_new(case.model)
    return case
