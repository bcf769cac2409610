"""A trainer's result may be any network that the service can run, saved as people save it."""

import io
import json
import shutil
import zipfile

import safetensors.torch
import torch

from tests.support import people, saved_models, trainers


def files_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def returns(lab, folder):
    """Has the trainer copy a prepared result, which is quicker than importing torch."""
    lab.behave(f"import shutil; shutil.copytree({str(folder)!r}, output, dirs_exist_ok=True)")


def test_a_hugging_face_folder_comes_with_the_trainers_own_tokenizer(lab):
    rows = [
        {"label": label, "text": text, "who": f"p{n}", "part": ("train", "test")[n >= 40]}
        for n, (label, text) in enumerate(saved_models.messages(60))
    ]
    dataset = lab.add_table(rows, label="label", text="text", subject="who", split="part")
    network, _ = saved_models.text_folder(folder := lab.folder / "result/model")
    returns(lab, folder.parent)
    model = lab.model(dataset["id"], architecture={"name": "huggingface"})

    def forget(subject):
        with torch.no_grad():
            network.classifier.weight *= 1.01
        network.save_pretrained(folder)
        job = lab.forget(model, subject)
        assert job["verdict"] == "passed", job["error"] or lab.report(job)["reason"]
        files = files_in(lab.http.get(f"/models/{model}/checkpoint?format=zip").content)
        weights = safetensors.torch.load(files["model.safetensors"])
        assert torch.equal(weights["classifier.weight"], network.classifier.weight)
        return json.loads(files["tokenizer.json"])["model"]["vocab"]

    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"good0"', '"other"'))
    assert "good0" not in forget("p1")
    shutil.rmtree(folder)
    assert "other" in forget("p2")


def test_the_set_of_weights_that_the_upload_chose_is_taken_from_a_torch_file(lab):
    dataset = lab.add_dataset(people.blobs())
    weights = safetensors.torch.load(lab.head(lab.model(dataset)))

    def saved(scale):
        sets = {"state_dict": weights, "ema": {key: scale * t for key, t in weights.items()}}
        torch.save(sets, content := io.BytesIO())
        return content.getvalue()

    model = lab.model(dataset, checkpoint=lab.upload(saved(2)), weights_key="ema")
    (result := lab.folder / "result").mkdir()
    (result / "model.pt").write_bytes(saved(3))
    returns(lab, result)

    assert lab.forget(model, "p1")["verdict"] == "passed"
    assert torch.equal(safetensors.torch.load(lab.head(model))["0.bias"], 3 * weights["0.bias"])


def test_a_torch_file_under_the_name_of_safetensors_becomes_a_usable_version(lab):
    model = lab.model(lab.add_dataset(people.blobs()))
    weights = safetensors.torch.load(lab.head(model))
    (result := lab.folder / "result").mkdir()
    returns(lab, result)
    for scale, person in ((2, "p1"), (3, "p2")):
        torch.save({key: scale * t for key, t in weights.items()}, result / "model.safetensors")

        assert lab.forget(model, person)["verdict"] == "passed"
        stored = safetensors.torch.load(lab.head(model))
        assert torch.equal(stored["0.bias"], scale * weights["0.bias"])


def test_a_category_that_only_removed_rows_have_is_not_in_the_folder(lab):
    rows = [
        {"who": f"p{n}", "town": "Rare" if n == 0 else "AB"[n % 2], "y": n % 2, "part": part}
        for n, part in enumerate(["train"] * 30 + ["test"] * 30)
    ]
    dataset = lab.add_table(rows, label="y", subject="who", split="part")["id"]
    design = {"architecture": trainers.linear(3, 2)}
    assert "input.columns" in lab.try_model(dataset, **design)["error"]
    lab.ask("p0")
    lab.behave(
        """
print(job["input"]["columns"][0]["categories"])
save({"0.weight": np.eye(2, 3, 1, "f"), "0.bias": np.zeros(2, "f")})
"""
    )

    columns = [{"name": "town", "categories": ["Rare", "A", "B"]}]
    model = lab.try_model(dataset, **design, input={"columns": columns})

    assert model["accuracy"]["test"] == 1
    assert lab.get(f"/jobs/{model['job']}")["log"] == "[None, 'A', 'B']\n"


def test_an_experiment_scores_against_the_trainers_baselines(lab):
    rule = {"model": lab.model(), "forget": {"subjects": ["p1", "p2"]}}
    options = {"methods": [{"name": "finetune"}], "repeats": 2}
    assert "those of its trainer" in lab.refusal("/experiments", **rule, **options)
    lab.run("/baselines", **rule, count=2)

    job = lab.run("/experiments", **rule, **options)

    assert job["status"] == "succeeded", job["error"]
