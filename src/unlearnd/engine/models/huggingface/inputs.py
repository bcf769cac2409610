"""Prepares a dataset's rows with a saved model's own tokenizer or image processor.

Rows are prepared batch by batch, so none stay in memory.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.library import as_invalid
from unlearnd.engine.models.huggingface.settings import WITHOUT_A_PROCESSOR
from unlearnd.engine.models.huggingface.tokens import PADDING, TYPE_STEP

_SHAPING = {"resize", "crop", "mean", "std"}


class _Tokens:
    """An array-like of token ids."""

    dtype = np.dtype(np.int64)

    def __init__(self, texts: PreparedDataset, saved: SavedModel, length: int) -> None:
        self._texts, self._tokenizer, self._length = texts, saved.tokenizer, length
        self._typed = saved.takes("token_type_ids")
        special = self._tokenizer.num_special_tokens_to_add(pair=texts.texts_a_row == 2)
        if length <= special:  # the tokenizer would then not truncate at all
            raise InvalidInput(
                f"`max_length` is {length}, and the tokenizer adds {special} tokens of its own. "
                "Raise it."
            )
        self.shape = (len(texts), length + 1)  # every row ends in padding

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Index) -> NDArray[np.int64]:
        rows = np.atleast_1d(index)
        tokens = np.full((len(rows), self.shape[1]), PADDING)
        if len(rows):
            texts = (self._texts.texts(rows, part) for part in range(self._texts.texts_a_row))
            encoded = self._tokenizer(*texts, truncation=True, max_length=self._length)
            for row, ids in zip(tokens, encoded["input_ids"], strict=True):
                row[: len(ids)] = ids
            if self._typed and "token_type_ids" in encoded:
                for row, types in zip(tokens, encoded["token_type_ids"], strict=True):
                    row[: len(types)] += TYPE_STEP * (np.array(types, dtype=np.int64) + 1)
        return tokens.reshape(*np.shape(index), self.shape[1])


class TokenisedDataset(PreparedDataset):
    """A text dataset whose inputs are token ids, truncated to `length` and padded."""

    def __init__(self, texts: PreparedDataset, saved: SavedModel, length: int) -> None:
        super().__init__(texts.folder)
        self._tokens = _Tokens(texts, saved, length)
        self.summary = self.summary.model_copy(update={"input_shape": [self._tokens.shape[1]]})

    @cached_property
    def inputs(self) -> Any:
        """The token ids, as an array-like that tokenises on access."""
        return self._tokens


class _PixelValues:
    """An array-like of what an image processor makes of each picture, as NCHW floats."""

    dtype = np.dtype(np.float32)

    def __init__(
        self, pictures: NDArray[np.uint8], saved: SavedModel, channels: int | None
    ) -> None:
        self._pictures, self._processor = pictures, saved.image_processor
        self._mode = {1: "L", 3: "RGB"}.get(channels or 0)
        name = type(self._processor).__name__.removesuffix("Pil")
        made_up = np.random.default_rng(0).integers(256, size=pictures.shape[1:], dtype=np.uint8)
        with as_invalid(f"apply the image processor {name} to a picture", WITHOUT_A_PROCESSOR):
            tensors = self._tensors(made_up)
        shape = tuple(getattr(tensors.get("pixel_values"), "shape", ()))
        needed = [key for key in tensors if key != "pixel_values" and saved.takes(key)]
        if len(shape) != 4 or shape[0] != 1 or needed:
            raise InvalidInput(
                f"The image processor {name} turns a picture into tiles, patches or tokens "
                f"({some(tensors)}), and the service runs only models that take it as one array of "
                "pixels. Add the model with the architecture `opaque` and a trainer."
            )
        self.shape = (len(pictures), *shape[1:])

    def _tensors(self, pixels: NDArray[np.uint8]) -> Any:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        given = self._processor(picture.convert(self._mode), return_tensors="pt")
        return {"pixel_values": given} if isinstance(given, torch.Tensor) else given

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Index) -> NDArray[np.float32]:
        rows = np.atleast_1d(index)
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for place, tensors in enumerate(threads.map(self._tensors, self._pictures[rows])):
                values[place] = tensors["pixel_values"][0].numpy()
        return values.reshape(*np.shape(index), *self.shape[1:])


class ProcessedDataset(PreparedDataset):
    """A picture dataset whose inputs are the `pixel_values` of the folder's image processor."""

    def __init__(self, pictures: PreparedDataset, saved: SavedModel, channels: int | None) -> None:
        super().__init__(pictures.folder)
        self._values = _PixelValues(pictures.inputs, saved, channels)
        shape = list(self._values.shape[1:])
        self.summary = self.summary.model_copy(update={"input_shape": shape, "pictures": False})

    @cached_property
    def inputs(self) -> Any:
        """The pixel values, as an array-like that processes the pictures on access."""
        return self._values


def processed(data: PreparedDataset, saved: SavedModel, steps: Preprocessing) -> PreparedDataset:
    """Applies the folder's image processor to a picture dataset, unless `steps` take its place."""
    if not data.summary.pictures or steps.model_dump(include=_SHAPING, exclude_none=True):
        return data
    return ProcessedDataset(data, saved, steps.channels) if saved.image_processor else data
