"""A text classifier that Hugging Face's `Trainer` fine-tunes. Then five customers leave.

It sorts Banking77's queries into six intents. The data names nobody, so each run of four shuffled
queries stands for one customer's.
"""

import os

import pandas as pd
from common import connect, folders, follow
from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
    set_seed,
)

from unlearnd.client import recipe_from_trainer

BASE = os.environ.get("BASE_MODEL", "sentence-transformers/all-MiniLM-L6-v2")
INTENTS, TRAINING_ROWS = 6, 400

data, output = folders(__doc__)
train, test = (pd.read_csv(data / f"banking77/{split}.csv") for split in ("train", "test"))
intents = sorted(train["category"].unique()[:INTENTS])
train, test = (rows[rows["category"].isin(intents)] for rows in (train, test))
train = train.sample(TRAINING_ROWS, random_state=0, ignore_index=True)
train["customer"] = [f"customer-{row // 4}" for row in range(len(train))]
test = test.reset_index(drop=True).assign(customer=[f"tester-{row}" for row in range(len(test))])

# The team's own training, which knows nothing of the service.
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(BASE)
net = AutoModelForSequenceClassification.from_pretrained(BASE, id2label=dict(enumerate(intents)))
tokens = tokenizer(train["text"].tolist(), truncation=True)
labels = train["category"].map(intents.index).tolist()
arguments = TrainingArguments(
    output / "trainer",
    learning_rate=1e-4,
    per_device_train_batch_size=16,
    warmup_steps=0.1,
    weight_decay=0.01,
    save_strategy="no",
)
examples = Dataset.from_dict({**tokens, "labels": labels})
trainer = Trainer(net, arguments, train_dataset=examples, processing_class=tokenizer)
trainer.train()
trainer.save_model(output / "intents")

with connect() as client:
    dataset = client.add_dataset(
        train, test_file=test, text="text", label="category", subject="customer"
    )
    model = client.add_model(output / "intents", dataset, training=recipe_from_trainer(trainer))
    print(model.accuracy, model.recipe_check, *model.warnings, sep="\n")

    job = client.unlearn(model, {"subjects": [f"customer-{number}" for number in range(5)]})
    follow(client, job)
    folder = client.download(job, output / f"intents-{job.id}")

query = test["text"][0]
print(f"{pipeline('text-classification', str(folder))(query)[0]['label']}: {query}")
print(folder)
