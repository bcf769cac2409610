"""Tiny Hugging Face folders, written by `transformers` itself."""

import numpy as np
import torch
import transformers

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
