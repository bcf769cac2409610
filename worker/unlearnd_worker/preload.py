"""Imports, in the fork server, what a child would otherwise spend seconds on."""

import gc
import os
from contextlib import suppress
from importlib import import_module

_USUAL_MODEL_TYPES = ("bert", "distilbert", "roberta", "gpt2", "llama", "vit", "resnet")

# An import that asks for a GPU in the usual way starts CUDA, which no forked child could then use.
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
os.environ[_ASK_NVML] = "1"
# Or torch gives some matrix products to Triton, which needs a C compiler. It is read on import.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")

import_module("unlearnd_worker.compute")
import_module("torch._dynamo")  # optimisers import it on first use

os.environ["HF_HUB_OFFLINE"] = "1"  # it is read on import
# transformers is optional. If it is broken, only the jobs that need it must fail.
with suppress(Exception):
    for _name in ("modeling_utils", "models.auto.modeling_auto", "models.auto.tokenization_auto"):
        import_module(f"transformers.{_name}")
    for _name in _USUAL_MODEL_TYPES:
        import_module(f"transformers.models.{_name}.modeling_{_name}")
    # The first call compiles the patterns of every kind of model, which takes most of a second.
    import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("bert")

del os.environ[_ASK_NVML]
gc.freeze()  # or each child's collections would visit all these objects, and copy their pages
