"""Pictures reach a saved model through the library's own image processor."""

import json

import pytest
import torch
import transformers

from tests.support import saved_models as folders
from tests.support.saved_models import PICTURES, SMALL, library_logits, upload
from unlearnd.contracts.errors import InvalidInput


@pytest.fixture
def folder(tmp_path):
    folders.any_size_resnet().save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


def write_settings(folder, settings):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 20}},
        {"image_processor_type": "MobileViTImageProcessor"},  # blue first
        {"image_processor_type": "EfficientNetImageProcessor"},  # divides by the deviation twice
        {"image_processor_type": "LevitImageProcessorFast"},  # resizes beyond `size`, and crops
        {"feature_extractor_type": "CLIPFeatureExtractor", "size": 20, "crop_size": 20},
        {"size": 20, "resample": 0},  # the model type says which
    ],
    ids=lambda settings: str(next(iter(settings.values()))),
)
def test_the_model_sees_what_its_processor_gives(folder, tmp_path, settings):
    write_settings(folder, settings)
    ours = upload(folder, folders.picture_dataset(tmp_path))
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    assert torch.equal(ours.rows.whole().x, processor(PICTURES, return_tensors="pt").pixel_values)
    torch.testing.assert_close(ours.logits(), library_logits(folder, rows=PICTURES))


def test_renamed_weights_and_a_nested_processor_come_back_in_the_download(tmp_path):
    folder = tmp_path / "saved"
    folders.picture_folder(folder, **SMALL, image_size=16, patch_size=4)
    pictures = transformers.CLIPImageProcessorPil(size=18, crop_size=16)
    transformers.CLIPProcessor(pictures, folders.word_tokenizer()).save_pretrained(folder)
    assert not (folder / "preprocessor_config.json").exists()
    grey = [picture.convert("L") for picture in PICTURES]
    ours = upload(folder, folders.picture_dataset(tmp_path, grey))
    theirs = library_logits(folder, rows=grey)
    torch.testing.assert_close(ours.logits(), theirs)
    torch.testing.assert_close(library_logits(ours.download(tmp_path / "after"), rows=grey), theirs)


def test_weights_that_a_layer_caches_are_the_loaded_ones(tmp_path):
    sizes = {"hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "key_dim": [8] * 3}
    config = transformers.LevitConfig(**sizes, depths=[1] * 3, image_size=64)
    net = folders.randomised(transformers.LevitForImageClassification(config))
    net.save_pretrained(tmp_path / "saved")
    transformers.ViTImageProcessorPil(size=64).save_pretrained(tmp_path / "saved")
    ours = upload(tmp_path / "saved", folders.picture_dataset(tmp_path))
    assert torch.equal(ours.logits(), net(ours.rows.whole().x).logits)


def test_stated_steps_take_the_processors_place_as_they_do_in_stored_models(folder, tmp_path):
    write_settings(folder, {"image_processor_type": "MyImageProcessor"})
    ours = upload(folder, folders.picture_dataset(tmp_path), {"mean": [0.5], "std": [0.25]})
    x = ours.rows.whole().x
    assert x.shape == (2, 3, 48, 64)
    torch.testing.assert_close(ours.logits(), ours.model.network((x - 0.5) / 0.25).logits)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"image_processor_type": "MyImageProcessor"}, "MyImageProcessor is not one that"),
        ({"image_processor_type": "DINOv3ViTImageProcessor"}, "needs torchvision"),
        ({"auto_map": {"AutoImageProcessor": "mine.Processor"}}, "remote code never runs"),
        ({"image_processor_type": "Siglip2ImageProcessor"}, "tiles, patches or tokens"),
        ({"image_processor_type": "ViTImageProcessor", "image_mean": [0, 1]}, "cannot apply"),
    ],
)
def test_a_processor_that_cannot_be_used_says_why(folder, tmp_path, settings, cause):
    write_settings(folder, settings)
    with pytest.raises(InvalidInput, match=cause):
        upload(folder, folders.picture_dataset(tmp_path))
