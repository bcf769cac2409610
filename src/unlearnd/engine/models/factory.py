"""Builds a model's network: untrained, freshly initialised or from a checkpoint."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from unlearnd.contracts.architectures import Architecture, Plugin, Preprocessing, Sequential
from unlearnd.contracts.digested import recipe_text
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.content import Content
from unlearnd.engine.models import memo, start, work
from unlearnd.engine.models.architectures import build_network
from unlearnd.engine.models.checkpoints.layout import (
    CheckpointLayout,
    load_pretrained,
    load_weights,
)
from unlearnd.engine.models.checkpoints.reading import map_checkpoint, read_checkpoint
from unlearnd.engine.models.checkpoints.stored import StoredWeights
from unlearnd.engine.models.huggingface import PADDING, SavedModel
from unlearnd.engine.models.huggingface.kinds import check_kind
from unlearnd.engine.models.huggingface.weights import load_whole
from unlearnd.engine.models.memory import ZeroWeights
from unlearnd.engine.models.network import Network
from unlearnd.engine.models.offsets import starting_at
from unlearnd.engine.models.recipe_fit import check_recipe_fits
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks import Classification, Task

_TOKENS_TO_TRY = 9
_MISMATCH_ERRORS = (
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
)


@dataclass(frozen=True)
class ModelFactory:
    """Builds instances of one model. It holds the description, and none of the trained weights."""

    architecture: Architecture
    preprocessing: Preprocessing
    input_shape: tuple[int, ...]
    classes: int
    """The number of classes, labels or numbers to predict."""
    recipe: Recipe | None = None
    pretrained: Path | None = None
    """The file that `recipe.init` names."""
    device: str = "cpu"
    saved: SavedModel | None = None
    """The folder that describes a `huggingface` model."""
    mixed_precision: bool = False
    task: Task = field(default_factory=Classification)
    label_mean: float | None = None
    """The mean label of the rows that stay, for a graph that adds it to its output."""
    reads_every_weight: bool = False
    """Whether a trial has shown that the network holds no unused weights."""

    def recall(self, trial: Callable[[], memo.Found], *named: object) -> memo.Found:
        """Runs a trial of this kind of network, unless the worker remembers its result.

        `named` tells it from other trials. Its draws and its work leave no trace, so that nothing
        depends on whether it ran.
        """

        def apart() -> memo.Found:
            with torch.random.fork_rng(devices=[]), work.counting(None):
                torch.default_generator.manual_seed(0)
                return trial()

        return memo.recall(repr((self._description, named)), apart)

    @cached_property
    def _description(self) -> str:
        """A digest of all that a trial may depend on."""
        adapter = self.saved and self.saved.adapter
        parts = (self.architecture, self.preprocessing, adapter and adapter.lora)
        described = [
            [part and part.model_dump(mode="json") for part in parts],
            self.saved and self.saved.config,
            self.recipe and recipe_text(self.recipe),
            (self.input_shape, self.classes, self.task.name, self.device),
        ]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()

    def untrained(self) -> TaskModel:
        """Builds the model on the CPU, with torch's default initialisation."""
        network = self._network()
        task = self.task.with_loss_of(self.recipe) if self.recipe else self.task
        model: TaskModel = task.part("model")(network, self.preprocessing, task, self.saved)
        if not network.built_in:
            vars(model.eval()).update(self.recall(partial(self._inspect, model), "inspection"))
        return model

    def _inspect(self, model: TaskModel) -> dict[str, object]:
        sample = torch.ones(2, *self.input_shape)
        if model.reads_texts:  # a short text, which ends in padding so that all of it counts
            sample = sample[:, :_TOKENS_TO_TRY]
            sample[:, -1] = PADDING
        with self._explaining_mismatch():
            return model.inspect(sample)

    def drawn(self) -> TaskModel:
        """Works like `untrained` on the model's device. Zeros would pass most trials."""
        return self._place(self.untrained())

    def blank(self) -> TaskModel:
        """Builds the model on its device, for weights to be loaded into."""
        return self._place(self._unfilled())

    def _unfilled(self) -> TaskModel:
        """Skips the random initialisation, which takes longer than loading the weights."""
        with ZeroWeights() if self.saved else nullcontext():
            return self.untrained()

    def fresh(self) -> TaskModel:
        """Builds the model on its device, initialised as the recipe says, to train from scratch.

        It is independent of the forget rows unless the pretrained weights, or a graph's kept
        buffers, were derived from them.
        """
        is_whole = (
            self.pretrained and self.saved and self.saved.generates and not self.saved.adapter
        )
        model = self._unfilled() if is_whole else self.untrained()
        with starting_at(self.label_mean, model.network, self.architecture):
            if self.recipe is not None:
                self._draw(model, self.recipe)
            elif isinstance(self.architecture, Graph | Sequential):  # others bring their own start
                start.scale_embeddings(model, start.fitting_std(model, self.input_shape, "sgd"))
            self._load_pretrained(model)
        return self._place(model)

    def _load_pretrained(self, model: TaskModel) -> None:
        if self.pretrained is None or (self.saved and self.saved.adapter):  # it is on its base
            return
        weights = map_checkpoint(self.pretrained)
        if self.saved and self.saved.generates:
            load_whole(self.saved, model.network, weights)
        else:
            load_pretrained(model, weights)

    def _draw(self, model: TaskModel, recipe: Recipe) -> None:
        if recipe.init == "orthogonal":
            start.draw_orthogonal(model)
        if std := recipe.embedding_std:
            fitting = start.fitting_std(model, self.input_shape, recipe.optimizer)
            start.scale_embeddings(model, fitting if std == "auto" else std)
        if recipe.start:
            start.draw_start(model, recipe.start)

    def load(
        self, checkpoint: Path, weights_key: str | None = None
    ) -> tuple[TaskModel, CheckpointLayout]:
        """Loads a checkpoint onto the device, and gives the model with the file's layout."""
        if self.saved:
            check_kind(checkpoint, type(self.saved), pictures=self.saved.pictures)
            if self.saved.adapter:
                self.saved.adapter.check_folder(checkpoint)
        model = self._unfilled()
        layout = load_weights(model, read_checkpoint(checkpoint, weights_key))
        return self._place(model), layout

    def load_stored(self, checkpoint: Content) -> TaskModel:
        """Loads one network that the service has stored."""
        load_weights(model := self.blank(), StoredWeights(checkpoint).mapped(), is_mapped=True)
        return model

    def count_parameters(self) -> int:
        """Counts the parameters without allocating them. Of an adapter, it counts the base's.

        A plugin is built for real: its code may need values, and is trusted.
        """
        with nullcontext() if isinstance(self.architecture, Plugin) else torch.device("meta"):
            module = self.saved.module() if self.saved else self._network().module
            return sum(parameter.numel() for parameter in module.parameters())

    def check(self, sample: Tensor) -> TaskModel:
        """Runs an untrained model on `sample`, and gives it.

        Raises `InvalidInput` if the architecture, preprocessing or recipe does not fit the data.
        """
        self._check_pictures_only()
        self._check_preprocessing()
        model = self._unfilled().eval()
        if next(model.parameters(), None) is None:
            raise InvalidInput("The architecture has no layer with weights. Add one.")
        with self._explaining_mismatch(), torch.no_grad():
            logits = model(sample)
        if logits.ndim != 2 or len(logits) != len(sample):
            raise InvalidInput(
                f"For {len(sample)} rows the architecture gives shape {tuple(logits.shape)}. "
                "It must end in one logit for each class; add a Flatten or a Linear layer."
            )
        if self.task.has_logits and not self.task.has_classes and logits.shape[1] != self.classes:
            raise InvalidInput(
                f"The dataset has {self.classes} values to predict for each row, and the model "
                f"{logits.shape[1]} outputs. Give `label` one column for each output, in their "
                "order, and check the dataset's `task`."
            )
        if logits.shape[1] < self.classes:
            raise InvalidInput(
                f"The dataset has labels beyond the model's outputs: {self.classes} classes, but "
                f"{logits.shape[1]} outputs. Use the dataset that the model was trained on."
            )
        if self.recipe:
            check_recipe_fits(self.recipe, model, logits)
        return model

    @contextmanager
    def _explaining_mismatch(self) -> Iterator[None]:
        try:
            yield
        except _MISMATCH_ERRORS as error:
            raise InvalidInput(
                f"The architecture cannot take this dataset's rows, of shape {self.input_shape}: "
                f"{error}. Check the layers' sizes, a missing Flatten, and `input`."
            ) from error

    def _check_pictures_only(self) -> None:
        steps, augments = self.preprocessing, self.recipe is not None and self.recipe.augment
        for_pictures = steps.resize or steps.crop or steps.channels or augments
        if for_pictures and len(self.input_shape) != 3:
            raise InvalidInput(
                "`training.augment` and `resize`, `crop` and `channels` of `input` are for "
                "pictures, and this dataset has none. Leave them out."
            )
        size = steps.resize or self.input_shape[1:]
        if steps.crop and (steps.crop[0] > size[0] or steps.crop[1] > size[1]):
            raise InvalidInput(f"`input.crop` is larger than the pictures, {size}. Set `resize`.")

    def _check_preprocessing(self) -> None:
        channels = self.preprocessing.shape_of(self.input_shape)[0]
        for name, values in (("mean", self.preprocessing.mean), ("std", self.preprocessing.std)):
            if values and len(values) not in (1, channels):
                raise InvalidInput(
                    f"`input.{name}` has {len(values)} values, but rows have {channels} channels "
                    "or columns. Give one value, or one for each."
                )

    def _network(self) -> Network:
        shape = self.preprocessing.shape_of(self.input_shape)
        squashes = not self.task.has_probabilities
        return build_network(self.architecture, shape, self.classes, self.saved, squashes)

    @cached_property
    def _initial_weights(self) -> dict[str, Tensor]:
        """The pretrained weights, and zeros for the layers that they lack."""
        assert self.pretrained is not None
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model = self._unfilled()
            for weight in model.parameters():
                weight.zero_()
        self._load_pretrained(model)
        return {name: w.detach().to(self.device) for name, w in model.network.named_parameters()}

    def _place(self, model: TaskModel) -> TaskModel:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d) and model.channels_last:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        model.mixed_precision = self.mixed_precision
        if self.recipe:
            model.gradient_checkpointing = self.recipe.gradient_checkpointing
            model.accumulation_steps = self.recipe.gradient_accumulation_steps
        if self.recipe and self.recipe.decay_to_init:  # a function, so that copies share them
            model.initial_weights = lambda: self._initial_weights
        return model.to(self.device).eval()
