"""A small BERT, fine-tuned to find spam, forgets 200 messages and every copy of them."""

from pathlib import Path

from common import connect, folders, follow
from huggingface_hub import snapshot_download
from transformers import pipeline

data, output = folders(__doc__)
files = ["config.json", "vocab.txt", "model.safetensors"]
bert = Path(snapshot_download("google/bert_uncased_L-2_H-128_A-2", allow_patterns=files))

with connect() as client:
    messages = client.add_dataset(
        data / "SMSSpamCollection.tsv",
        columns=["label", "message"],
        label="label",
        text="message",
        holdout=True,
    )
    print(messages.rows, *messages.warnings, sep="\n")
    recipe = {"optimizer": "adamw", "lr": 3e-4, "epochs": 3, "batch_size": 32, "schedule": "cosine"}
    model = client.add_model(None, messages, training={"init": bert, **recipe})
    print(model.accuracy)

    rule = {"ids": range(200)}  # without an id column, a row's id is its position
    print(client.preview(model, rule))
    job = client.unlearn(model, rule, include_twins=True)
    follow(client, job)
    folder = client.download(job, output / f"spam-filter-{job.id}")

classify = pipeline("text-classification", str(folder))
for text in ("See you at eight?", "WINNER! Text CLAIM to 80086 now for your free prize"):
    position = classify.model.config.label2id[classify(text)[0]["label"]]
    print(f"{(messages.classes or [])[position]}: {text}")
print(folder)
