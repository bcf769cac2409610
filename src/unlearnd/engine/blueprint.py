"""All that is needed to build one model's network, with no weights of its own."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.architectures import build_network
from unlearnd.engine.checkpoints import Layout, load_pretrained, load_weights, read_checkpoint
from unlearnd.engine.classifier import WEIGHTED_LAYERS, Classifier


@dataclass(frozen=True)
class Blueprint:
    architecture: Architecture
    preprocessing: Preprocessing
    input_shape: tuple[int, ...]
    classes: int
    recipe: Recipe | None = None
    pretrained: Path | None = None
    """The file that `recipe.init` names."""
    device: str = "cpu"

    def fresh(self) -> Classifier:
        """The start of a training. It owes nothing to any version of the model."""
        model = self._build()
        if self.pretrained is not None:
            load_pretrained(model, read_checkpoint(self.pretrained))
        elif self.recipe is not None and self.recipe.init == "orthogonal":
            _orthogonal_start(model)
        return self._place(model)

    def load(self, checkpoint: Path) -> tuple[Classifier, Layout]:
        model = self._build()
        layout = load_weights(model.network, read_checkpoint(checkpoint))
        return self._place(model), layout

    def count_parameters(self) -> int:
        """Without allocating them."""
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self._build().parameters())

    def check(self, sample: Tensor) -> Classifier:
        """An untrained model that ran on a few rows, or an error that names what does not fit."""
        self._check_pictures_only()
        self._check_preprocessing()
        model = self._build().eval()
        if not any(isinstance(layer, WEIGHTED_LAYERS) for layer in model.modules()):
            raise InvalidInput("The architecture has no Linear or convolution layer. Add one.")
        try:
            with torch.no_grad():
                logits = model(sample)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise InvalidInput(
                f"The architecture cannot take this dataset's rows, of shape {self.input_shape}: "
                f"{error}. Check the layers' sizes, a missing Flatten, and `input.resize`."
            ) from error
        if logits.ndim != 2 or len(logits) != len(sample):
            raise InvalidInput(
                f"For {len(sample)} rows the architecture gives shape {tuple(logits.shape)}. "
                "It must end in one logit for each class; add a Flatten or a Linear layer."
            )
        if logits.shape[1] < self.classes:
            raise InvalidInput(
                f"The dataset has labels beyond the model's outputs: {self.classes} classes, but "
                f"{logits.shape[1]} outputs. Use the dataset that the model was trained on."
            )
        return model

    def _check_pictures_only(self) -> None:
        augments = self.recipe is not None and self.recipe.augment
        if (self.preprocessing.resize or augments) and len(self.input_shape) != 3:
            raise InvalidInput(
                "`input.resize` and `training.augment` are for pictures, and this dataset has "
                "none. Leave them out."
            )

    def _check_preprocessing(self) -> None:
        channels = self.input_shape[0]
        if len(self.input_shape) == 3 and channels == 1 and len(self.preprocessing.mean or []) == 3:
            channels = 3
        for name, values in (("mean", self.preprocessing.mean), ("std", self.preprocessing.std)):
            if values and len(values) not in (1, channels):
                raise InvalidInput(
                    f"`input.{name}` has {len(values)} values, but rows have {channels} channels "
                    "or columns. Give one value, or one for each."
                )

    def _build(self) -> Classifier:
        shape = self.input_shape
        if self.preprocessing.resize:
            shape = (shape[0], *self.preprocessing.resize)
        return Classifier(build_network(self.architecture, shape, self.classes), self.preprocessing)

    def _place(self, model: Classifier) -> Classifier:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return model.to(self.device).eval()


def _orthogonal_start(model: Classifier) -> None:
    for layer in model.modules():
        if isinstance(layer, WEIGHTED_LAYERS):
            nn.init.orthogonal_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias)
