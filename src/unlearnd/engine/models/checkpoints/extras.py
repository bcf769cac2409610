"""The objects that training scripts save beside weights, and that are safe to unpickle."""

import argparse
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import torch

# Their values are never used, so each is loaded as an inert mapping.
_MAPPINGS = """
    pytorch_lightning.utilities.parsing.AttributeDict lightning_fabric.utilities.data.AttributeDict
    lightning.pytorch.utilities.parsing.AttributeDict lightning.fabric.utilities.data.AttributeDict
    easydict.EasyDict types.SimpleNamespace yacs.config.CfgNode
"""
_VALUES = """
    collections.defaultdict collections.deque builtins.dict builtins.list builtins.tuple
    builtins.int builtins.float builtins.str builtins.range builtins.frozenset
    datetime.date datetime.datetime datetime.timedelta datetime.timezone
    pathlib.Path pathlib.PosixPath pathlib.WindowsPath pathlib.PurePosixPath
    pathlib._local.PosixPath pathlib._local.WindowsPath torch.torch_version.TorchVersion
"""


class _Inert(OrderedDict[Any, Any]):
    def __new__(cls, *_: object) -> "OrderedDict[Any, Any]":  # type: ignore[misc]
        return OrderedDict()  # torch fills in no other kind of mapping


def unsafe_names(file: IO[bytes]) -> list[str]:
    """Lists what a torch file names that torch does not load by itself. It only parses the file."""
    if not zipfile.is_zipfile(file):
        return []
    file.seek(0)
    return torch.serialization.get_unsafe_globals_in_checkpoint(file)


def foreign_among(named: Sequence[str]) -> list[str]:
    """Lists the names from other libraries and users' code, such as a config's class.

    Names of Python, torch and numpy are left out, so that a file that asks for one of their
    functions, or holds a whole module, is still refused.
    """
    own = {*sys.stdlib_module_names, "torch", "numpy"}
    return sorted(name for name in named if name.partition(".")[0] not in own)


def harmless_extras(foreign: Sequence[str] = ()) -> list[Any]:
    """Lists the globals that `torch.load(weights_only=True)` may accept beyond its own.

    Each `foreign` name stands for an empty mapping: its module is never imported.
    """
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    number_types = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    return [
        *(argparse.Namespace, np.dtype, np.ndarray, scalar, array, *number_types),
        (scalar, "numpy.core.multiarray.scalar"),  # as numpy 1 names them
        (array, "numpy.core.multiarray._reconstruct"),
        *((_Inert, name) for name in (*(_MAPPINGS + _VALUES).split(), *foreign)),
    ]
