"""Compares the service with `transformers`, for every classifier and image processor that it ships.

Each is built at a tiny size with random weights, saved with `save_pretrained`, and opened as an
upload is. Its outputs on one batch must equal the library's on each row by itself, and so must
those of the download.

    python -m benchmarks.folders [--only NAME ...] [--csv FILE]
"""

import argparse
import copy
import csv
import os
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configurations name a backbone on the Hub

import torch
import transformers
from transformers.models.auto import image_processing_auto, modeling_auto

from tests.support import saved_models as folders
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout

Gap = tuple[float, str | None]
"""The largest difference from the library, and the `padding` that the service chose."""
Case = tuple[str, str, Callable[[str, Path], Callable[[], Gap]]]
"""A kind of class, its name, and the function that saves it and gives the comparison."""

_TOLERANCE = 1e-4  # of the largest logit
_MOST_PARAMETERS = 30_000_000
_SIZES = {
    r"(hidden|embedding|emb|input_embedding|output_embedding|true_hidden)_(size|dim)|d_model|n_embd"
    r"|dim|word_embed_proj_dim|pooler_hidden_size|intra_bottleneck_size|d_latents": 32,
    r".*(intermediate|ffn|feed_forward|ffn_hidden)_(size|dim)(_mlp)?|d_ff|dff|d_inner|n_inner": 32,
    r"num_(hidden_|decoder_)?layers|n_layers?|(en|de)coder_layers|num_self_attends_per_block": 2,
    r"(num|encoder|decoder)_(attention_|key_value_|kv_)?heads|n_heads?": 2,
    r"(global_)?head_dim|d_kv|d_head|v_head_dim|(kv|q)_lora_rank": 16,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r"(num|num_local|n_routed)_experts|linear_num_(key|value)_heads": 4,
    r"num_experts_per_tok|experts_per_token": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"vocab_size|entity_vocab_size": 64,
    r"pad_token_id|pad_index": 0,
    r"bos_token_id|cls_token_id|decoder_start_token_id": 2,
    r"eos_token_id|sep_token_id": 3,
}
_LISTED_BY_LAYER = ("layer_types", "mlp_layer_types", "no_rope_layers", "layers_block_type")
_ROPE = {"rope_type": "default", "rope_theta": 10_000.0}
_BY_MODEL_TYPE: dict[str, dict[str, Any]] = {
    **{name: {"head_dim": 8} for name in ("axk1", "deepseek_v3")},
    **{name: {"head_dim": 16} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE, "sliding_attention": _ROPE}
    },
    "layoutlmv3": {"coordinate_size": 4, "shape_size": 8, "visual_embed": False},
    "nemotron": {"num_key_value_heads": 2},
    "t5": {"decoder_start_token_id": 0},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]}
    | {"use_mamba_kernels": False},
    "canine": {"num_hash_buckets": 64, "max_position_embeddings": 64},
    "efficientnet": {"width_coefficient": 1.0, "depth_coefficient": 0.2, "hidden_dim": 1280}
    | {"image_size": 64},
    "hiera": {"depths": [1, 1, 1, 1]},
    "perceiver": {"num_cross_attention_heads": 1},
    "esm": {"vocab_size": 64, "pad_token_id": 0},
    "funnel": {"block_sizes": [1, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "attention_layers": None},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lilt": {"hidden_size": 48},
    "longformer": {"attention_window": 4},
    "reformer": {"axial_pos_embds_dim": [16, 16], "attn_layers": ["local", "local"]},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(config: Any) -> dict[str, Any]:
    """Gives the arguments that make a default configuration tiny."""
    changes: dict[str, Any] = {}
    for key, value in config.to_dict().items():
        if isinstance(inner := getattr(config, key, None), transformers.PreTrainedConfig):
            changes[key] = _shrunk(inner) | {"model_type": inner.model_type}
        for pattern, size in _SIZES.items():
            is_set = value is not None or key.endswith("_token_id")
            if re.fullmatch(pattern, key) and is_set and not isinstance(value, dict):
                changes[key] = [size] * len(value) if isinstance(value, list) else size
        if key in _LISTED_BY_LAYER and value:
            changes[key] = [value[0], next((v for v in value if v != value[0]), value[0])]
    return changes


def tiny(model_class: Any, *, shrink: bool = True, is_decoder: bool = False) -> Any:
    """Builds a model at a tiny size, with random weights."""
    config_class = model_class.config_class
    default = config_class()
    changes = (_shrunk(default) if shrink else {}) | _BY_MODEL_TYPE.get(default.model_type, {})
    config = config_class(**{key: value for key, value in changes.items() if value is not None})
    config.num_labels = 3
    if is_decoder and hasattr(config, "is_decoder"):
        config.is_decoder = True
    with torch.device("meta"):
        parameters = model_class(copy.deepcopy(config)).num_parameters()
    if parameters > _MOST_PARAMETERS:
        raise ValueError(f"it still has {parameters} parameters")
    return folders.randomised(model_class(config))


def _text_classifier(name: str, scratch: Path) -> Callable[[], Gap]:
    tiny(getattr(transformers, name)).save_pretrained(scratch / "saved")
    folders.word_tokenizer().save_pretrained(scratch / "saved")
    theirs = folders.library_logits(scratch / "saved", name)
    return partial(_gap, scratch, folders.text_dataset(scratch), theirs, name)


def _image_processor(name: str, scratch: Path) -> Callable[[], Gap]:
    """Saves the processor, with its default settings, beside a ResNet, which takes any size."""
    folders.any_size_resnet().save_pretrained(scratch / "saved")
    shipped = getattr(transformers, f"{name}Pil", None)
    if shipped is None or getattr(shipped, "is_dummy", False):  # its owner has torchvision
        settings = f'{{"image_processor_type": "{name}"}}'
        (scratch / "saved" / "preprocessor_config.json").write_text(settings)
    else:
        shipped().save_pretrained(scratch / "saved")
    return partial(_gap, scratch, folders.picture_dataset(scratch), None, None)


def _picture_classifier(name: str, scratch: Path) -> Callable[[], Gap]:
    model_class = getattr(transformers, name)
    is_flat = not hasattr(
        model_class.config_class(), "depths"
    )  # else its sizes depend on each other
    model = tiny(model_class, shrink=is_flat)
    model.save_pretrained(scratch / "saved")
    side = getattr(getattr(model.config, "vision_config", model.config), "image_size", 224)
    side = side[0] if isinstance(side, list | tuple) else side
    transformers.ViTImageProcessorPil(size=side).save_pretrained(scratch / "saved")
    theirs = folders.library_logits(scratch / "saved", name, folders.PICTURES)
    return partial(_gap, scratch, folders.picture_dataset(scratch), theirs, name)


def _gap(scratch: Path, dataset: Path, theirs: torch.Tensor | None, name: str | None) -> Gap:
    """Compares both the service and its download with the library."""
    opened = folders.upload(scratch / "saved", dataset)
    rows = folders.PICTURES if opened.factory.saved.pictures else None
    if theirs is None:
        theirs = folders.library_logits(scratch / "saved", name, rows)
    downloaded = folders.library_logits(opened.download(scratch / "after"), name, rows)
    opened.layout = CheckpointLayout.of(opened.model.network)  # that of a model trained here
    trained = folders.library_logits(opened.download(scratch / "trained"), name, rows)
    gaps = torch.stack([opened.logits(), downloaded, trained]) - theirs
    return float(gaps.abs().max() / theirs.abs().max()), opened.spec.architecture.padding


def class_names(mapping: dict[str, Any]) -> list[str]:
    """Lists the classes in one of the library's mappings."""
    return sorted({n for v in mapping.values() for n in ([v] if isinstance(v, str) else v)})


def _cases() -> Iterator[Case]:
    for name in class_names(modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES):
        yield "sequence classifier", name, _text_classifier
    backends = image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES.values()
    for name in sorted({n.removesuffix("Pil") for each in backends for n in each.values() if n}):
        yield "image processor", name, _image_processor
    for name in class_names(modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES):
        yield "image classifier", name, _picture_classifier


def _outcome(name: str, prepare: Callable[[str, Path], Callable[[], Gap]]) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            compare = prepare(name, Path(scratch))
        except Exception as error:  # the library alone has failed
            return "not built", f"{type(error).__name__}: {error}"
        try:
            gap, padding = compare()
        except InvalidInput as error:
            return "refused", str(error)
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {error}"
    return "equal" if gap <= _TOLERANCE else "different", f"{gap:.0e}" + (
        f", with the padding {padding}" if padding else ""
    )


def sweep(cases: Iterator[Case], description: str) -> None:
    """Prints each outcome and the counts. It fails if an output differs, or on a crash."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", default=[""], help="patterns for the classes' names")
    parser.add_argument("--csv", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    results = []
    for kind, name, prepare in cases:
        if any(re.search(pattern, name) for pattern in arguments.only):
            outcome, detail = _outcome(name, prepare)
            results.append((kind, name, outcome, " ".join(detail.split())[:200]))
            print(*results[-1][1:], sep="\t", flush=True)
    if arguments.csv:
        with arguments.csv.open("w", newline="") as file:
            header = ("kind", "class", "outcome", "gap or cause")
            csv.writer(file, lineterminator="\n").writerows([header, *results])
    counts = Counter((kind, outcome) for kind, _, outcome, _ in results)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}: {count} {outcome}")
    raise SystemExit(any(outcome in ("different", "crashed") for _, outcome in counts))


if __name__ == "__main__":
    sweep(_cases(), __doc__)
