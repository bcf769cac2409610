"""Folders that the library pads or processes in a way of its own, from upload to download."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

from tests.support import samples
from tests.support import saved_models as folders
from unlearnd.client import Rejected


def test_a_processed_picture_model_forgets_and_its_download_is_what_was_judged(client, tmp_path):
    y = np.arange(60) % 3
    x = np.random.default_rng(0).integers(120, size=(60, 12, 16, 3), dtype=np.uint8)
    x[np.arange(60), :, :, y] += 120
    np.savez(tmp_path / "colours.npz", x_train=x[:42], y_train=y[:42], x_test=x[42:], y_test=y[42:])
    processor = transformers.MobileViTImageProcessorPil(size=16, crop_size=14)  # blue first
    pictures, net = list(map(Image.fromarray, x)), folders.any_size_resnet(num_labels=3).train()
    batch, optimizer = processor(pictures, return_tensors="pt"), torch.optim.Adam(net.parameters())
    for _ in range(60):
        optimizer.zero_grad()
        net(**batch, labels=torch.as_tensor(y)).loss.backward()
        optimizer.step()
    net.save_pretrained(tmp_path / "saved")
    processor.save_pretrained(tmp_path / "saved")

    def accuracy(folder):
        return np.mean(
            folders.library_logits(folder, rows=pictures[42:]).argmax(1).numpy() == y[42:]
        )

    model = client.add_model(tmp_path / "saved", client.add_dataset(tmp_path / "colours.npz"))
    assert model.accuracy.test == pytest.approx(accuracy(tmp_path / "saved"))
    assert model.accuracy.test > 0.6
    job = client.wait(client.unlearn(model, {"ids": range(6)}, algorithm=samples.QUICK))
    after = client.download(job, tmp_path / "after", force=True)
    assert client.report(job).accuracy.unlearned.retain_test == pytest.approx(accuracy(after))


def test_a_model_that_takes_each_text_alone_is_fine_tuned_and_forgets(client, tmp_path):
    rows = pd.DataFrame(folders.messages(80), columns=["mood", "text"])
    texts = client.add_dataset(rows[:60], test_file=rows[60:], label="mood", text="text")
    folders.text_folder(tmp_path / "base", transformers.FNetModel, dtype="bfloat16")
    recipe = {"init": tmp_path / "base", "epochs": 3, "lr": 0.01, "batch_size": 16}
    model = client.add_model(None, texts, training=recipe)
    assert model.architecture["padding"] == "none"
    job = client.wait(client.unlearn(model, {"ids": range(6)}))
    after = client.download(job, tmp_path / "after", force=True)
    said = folders.library_logits(after, rows=list(rows.text[60:])).argmax(1)
    right = np.array(texts.classes)[said] == rows.mood[60:]
    assert client.report(job).accuracy.unlearned.retain_test == pytest.approx(right.mean())

    without_a_recipe = client.add_model(after, texts)
    job = client.wait(client.unlearn(without_a_recipe, {"ids": range(6, 16)}))
    assert client.report(job).accuracy.original.retain_test == pytest.approx(right.mean())

    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter" / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(Rejected, match="LoRA or other adapter"):
        client.add_model(tmp_path / "adapter", texts)
