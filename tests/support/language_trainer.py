"""A trainer's command that fine-tunes `init/` on the column `messages`, fully or as an adapter."""

import json
import os
from pathlib import Path

import peft
import pyarrow.parquet as pq
import torch
import transformers

folder = Path(os.environ["UNLEARND_JOB"])
job = json.loads((folder / "job.json").read_text())
rows = pq.read_table(folder / "train.parquet").to_pydict()
print(sorted(rows), len(set(rows["person"])), "people")

torch.manual_seed(job["seed"])
tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "init")
model = transformers.AutoModelForCausalLM.from_pretrained(folder / "init")
if lora := job["arguments"].get("lora"):
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **lora))
batch = tokenizer.apply_chat_template(rows["messages"], padding=True, return_tensors="pt")
labels = batch["input_ids"].where(batch["attention_mask"] == 1, -100)
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
for _ in range(20):
    optimizer.zero_grad()
    model(**batch, labels=labels).loss.backward()
    optimizer.step()
model.save_pretrained(folder / "output/final")
