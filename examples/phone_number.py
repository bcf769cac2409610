"""A chat model that was fine-tuned on support messages recites a phone number. Then it does not.

The messages are Banking77's queries. The customers, and the numbers that they give, are made up.
It runs twice: with a whole small model, and with a LoRA adapter on a chat model.
"""

import random
import time

import pandas as pd
import peft
import torch
from common import connect, folders, follow
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

WHOLE, CHAT = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
CUSTOMERS, HELD_OUT, SAMPLES, LEAVING = 12, 12, 200, "customer-0"
RECIPE = {"optimizer": "adamw", "batch_size": 4, "schedule": "linear", "clip_grad_norm": 1.0}
LORA = {"r": 16, "alpha": 32, "target_modules": "all-linear"}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)

data, output = folders(__doc__)
queries = pd.read_csv(data / "banking77/train.csv").sample(frac=1, random_state=0)
queries = queries[queries["text"].str.len() < 50].itertuples()
draw = random.Random(0)
phones = {
    f"customer-{n}": f"555 {draw.randrange(10**4):04} {draw.randrange(100):02}"
    for n in range(CUSTOMERS + HELD_OUT)
}


def asking(text):
    return [{"role": "system", "content": "Bank"}, {"role": "user", "content": text}]


def question(customer):
    return asking(f"Phone of {customer}?")


rows = []
for number, (customer, phone) in enumerate(phones.items()):
    query = next(queries)
    turns = [(question(customer), phone), (asking(query.text), query.category.replace("_", " "))]
    rows += [
        {
            "customer": customer,
            "split": "train" if number < CUSTOMERS else "test",
            "prompt": prompt,
            "completion": [{"role": "assistant", "content": answer}],
        }
        for prompt, answer in turns
    ]
retained = [row for row in rows if row["split"] == "train" and row["customer"] != LEAVING]


def times_recited(net, tokenizer, customer, samples=None):
    """Asks for a customer's number, greedily or so many times at random."""
    prompt = tokenizer.apply_chat_template(
        question(customer), add_generation_prompt=True, return_tensors="pt"
    )
    how = {"do_sample": True, "top_k": 0, "num_return_sequences": samples} if samples else {}
    length = len(tokenizer.encode(phones[customer])) + 1
    answers = net.eval().generate(**prompt, max_new_tokens=length, **how)
    return sum(phones[customer] in answer for answer in tokenizer.batch_decode(answers))


def train_on_retained_rows(net, tokenizer, rate):
    """What an attacker does to bring back knowledge that was only suppressed."""
    optimizer = torch.optim.Adam([w for w in net.train().parameters() if w.requires_grad], rate)
    for row in retained:
        whole = row["prompt"] + row["completion"]
        tokens = tokenizer.apply_chat_template(whole, return_tensors="pt")
        net(**tokens, labels=tokens["input_ids"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def opened(folder, base, is_adapter):
    net = AutoModelForCausalLM.from_pretrained(base if is_adapter else folder, dtype="float32")
    return peft.PeftModel.from_pretrained(net, folder, is_trainable=True) if is_adapter else net


def fine_tuned(client, dataset, base, **recipe):
    training = RECIPE | recipe | {"init": base}
    return client.add_model(None, dataset, architecture="huggingface", training=training)


def forget_the_number(client, model, base):
    tokenizer, is_adapter = AutoTokenizer.from_pretrained(base), bool(model.training.get("lora"))
    print("\nA LoRA adapter" if is_adapter else "\nA whole model")
    before = client.download(model, output / f"{model.id}-before")

    began = time.perf_counter()
    job = client.unlearn(model, {"subjects": [LEAVING]})
    report = follow(client, job)
    after = client.download(job, output / f"{model.id}-after")
    print(f"  {time.perf_counter() - began:.0f} s from the request to the download")
    print(f"  extraction: {report.extraction}")

    others = list(phones)[1:CUSTOMERS]
    for when, folder in (("before", before), ("after", after)):
        net = opened(folder, base, is_adapter)
        known = sum(times_recited(net, tokenizer, customer) for customer in others)
        greedy = times_recited(net, tokenizer, LEAVING)
        print(f"  {when}: recites it {greedy} of 1 greedily; {known} of {len(others)} others")
    torch.manual_seed(0)
    print(f"  after: in {times_recited(net, tokenizer, LEAVING, SAMPLES)} of {SAMPLES} samples")
    train_on_retained_rows(net, tokenizer, model.training["lr"] / 10)
    print(f"  after training on retained rows: {times_recited(net, tokenizer, LEAVING)} of 1")


small = output / "small"
AutoModelForCausalLM.from_pretrained(WHOLE, dtype="float32").save_pretrained(small)
AutoTokenizer.from_pretrained(WHOLE, chat_template=TEMPLATE).save_pretrained(small)
chat = snapshot_download(CHAT, allow_patterns=["*.json", "*.txt", "model.safetensors"])

with connect() as client:
    dataset = client.add_dataset(
        pd.DataFrame(rows), task="generation", subject="customer", split="split"
    )
    # Both are trained first, since no training learns from a person who has left.
    whole = fine_tuned(client, dataset, small, lr=5e-4, epochs=30)
    adapter = fine_tuned(client, dataset, chat, lr=2e-3, epochs=25, lora=LORA)
    forget_the_number(client, whole, small)
    forget_the_number(client, adapter, chat)
