"""An ImageNet ResNet-18, fine-tuned on a folder of faces, forgets one person."""

from pathlib import Path

import numpy as np
from common import connect, folders, follow
from huggingface_hub import hf_hub_download
from PIL import Image

data, output = folders(__doc__)
with np.load(data / "orl_faces.npz") as faces:
    for split in ("train", "test"):
        labelled = zip(faces[f"x_{split}"], faces[f"y_{split}"], strict=True)
        for number, (picture, person) in enumerate(labelled):
            folder = output / "faces" / split / f"person-{person + 1:02}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"{number}.png")
imagenet = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

with connect() as client:
    dataset = client.add_dataset(output / "faces")
    print(dataset.rows, *dataset.warnings, sep="\n")
    model = client.add_model(
        None,
        dataset,
        architecture={"name": "resnet", "depth": 18},
        input={"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
        training={"init": imagenet, "epochs": 12, "batch_size": 32, "schedule": "cosine"},
    )
    print(model.accuracy)

    job = client.unlearn(model, {"classes": ["person-07"]})
    follow(client, job)
    print(client.download(job, output / "faces.safetensors"))
