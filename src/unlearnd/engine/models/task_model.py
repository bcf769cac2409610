"""A user's network with its task: all that training, strategies and utility checks need of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import BatchNormMode
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.tokens import TokenRunner
from unlearnd.engine.models.modes import freezing
from unlearnd.engine.models.network import Network
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.tasks import Task


class TaskModel(nn.Module, ABC):
    """A network with its preprocessing and task. Checkpoints hold only `network`'s weights."""

    mean: Tensor
    std: Tensor
    may_hold_unused_weights = True
    """Whether weights that a sample of rows never reads count as unused, like an EMA copy's."""
    gradient_checkpointing = False
    """Whether a backward pass computes the blocks again, if the model can, to save memory."""
    accumulation_steps = 1
    """The parts in which its recipe runs a batch, and so do methods."""

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing,
        task: Task,
        saved: SavedModel | None = None,
    ) -> None:
        super().__init__()
        self.task = task
        self.network, self.run = network.module, network.run
        self.takes_tokens, self.channels_last = network.takes_tokens, network.channels_last
        self.built_in = network.built_in
        self.preprocessing = preprocessing
        self.saved = saved
        self.register_buffer("mean", torch.tensor(preprocessing.mean or [0.0]), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std or [1.0]), persistent=False)
        self.mixed_precision = False
        """Whether training steps compute in bfloat16. Weights and evaluation stay in float32."""
        self.initial_weights: Callable[[], Mapping[str, Tensor]] = dict
        """Gives the values that the recipe's `decay_to_init` pulls the parameters towards."""
        self._frozen: set[Tensor] = set()
        self._frozen_norms: list[_NormBase] = []

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Gives a few outputs for each row of a batch, from which the task scores that row."""

    @abstractmethod
    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """Runs the model on a batch, and gives its task's mean loss."""

    def trial_loss(self, x: Tensor) -> Tensor:
        """Gives any number whose gradient runs through the network, to try a training step."""
        return self.forward(x).sum()

    def by_length(self, read: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> Sequence[Tensor]:
        """Gives `read(x)`, whose tensors have an entry for each row, with little work on padding.

        A classifier's texts are read in groups of similar length, unless BatchNorm needs them all.
        """
        if not isinstance(self.run, TokenRunner) or (self.batch_norms() and not self.run.alone):
            return read(x)
        if len(groups := self.run.groups(self.network, x)) < 2:
            return read(x)
        order = torch.tensor([row for rows in groups for row in rows]).argsort()
        results = zip(*(read(x[rows]) for rows in groups), strict=True)
        return [torch.cat(parts)[order] for parts in results]

    def tokens_in(self, features: Tensor, x: Tensor) -> Tensor:
        """Tells which places of a batch's sequences of features belong to a row, not to padding."""
        if isinstance(self.run, TokenRunner):
            present = self.run.padded(self.network, x.long())[1]
            if present.shape == features.shape[:2]:
                return present
        return features.new_ones(features.shape[:2], dtype=torch.bool)

    def batch_size(self, x: Tensor) -> int:
        """Counts the terms of which a batch's `loss` is the mean."""
        return len(x)

    @abstractmethod
    def inspect(self, sample: Tensor) -> dict[str, object]:
        """Gives the attributes that only a run can show of a network that is not built in."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Puts a copy's recurrent weights into one block again, or cuDNN would in every call."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for layer in self.recurrent_layers():
            layer.flatten_parameters()

    @property
    def device(self) -> torch.device:
        """The device that the model is on."""
        return self.mean.device

    @property
    def reads_texts(self) -> bool:
        """Whether it is a Hugging Face text model, which cuts each batch to its longest text."""
        return self.takes_tokens and self.saved is not None

    def output_parameters(self, outputs: int) -> dict[str, nn.Parameter]:
        """Gives the parameters with a row for each output. Only a head has any."""
        return {}

    def parameters_under(self, frozen: Sequence[str]) -> set[nn.Parameter]:
        """Gives the parameters that a recipe's `frozen` names.

        Raises `InvalidInput` if a name is unknown, or if nothing would be left to train.
        """
        found = self.parameters_named(frozen, "frozen")
        if found and found == set(self.network.parameters()):
            raise InvalidInput("`training.frozen` leaves nothing to train. Name fewer layers.")
        return found

    def parameters_named(self, names: Sequence[str], field: str) -> set[nn.Parameter]:
        """Gives the parameters of the layers that a recipe's `field` names; all must exist."""
        parameters = dict(self.network.named_parameters(remove_duplicate=False))
        found: set[nn.Parameter] = set()
        for name in names:
            if not (keys := [key for key in parameters if f"{key}.".startswith(f"{name}.")]):
                raise InvalidInput(
                    f"`training.{field}` names {name!r}, which the network lacks. It has "
                    f"{some(parameters)}."
                )
            found.update(parameters[key] for key in keys)
        return found

    def anchors(self) -> dict[Tensor, Tensor]:
        """Gives `initial_weights` by parameter."""
        initial = self.initial_weights()
        return {w: initial[name] for name, w in self.network.named_parameters() if name in initial}

    @contextmanager
    def changing_only(self, names: Collection[str], with_statistics: bool = True) -> Iterator[None]:
        """Freezes all other parameters for a block.

        If `with_statistics` is set, a frozen normalisation layer keeps its running statistics too.
        """
        frozen = {weight for key, weight in self.network.named_parameters() if key not in names}
        norms = (layer for layer in self.network.modules() if isinstance(layer, _NormBase))
        if frozen and with_statistics:
            self._frozen_norms = [n for n in norms if all(w in frozen for w in n.parameters())]
        self._frozen = {*frozen, *(b for norm in self._frozen_norms for b in norm.buffers())}
        try:
            with freezing(frozen):
                yield
        finally:
            self._frozen, self._frozen_norms = set(), []

    def may_change(self, tensor: Tensor) -> bool:
        """Tells whether `changing_only` leaves a parameter or a buffer free."""
        return tensor not in self._frozen

    def start_training(self, batch_norm: BatchNormMode = "train") -> None:
        """Enters training mode. `frozen` fixes BatchNorm's statistics, not its scale and shift."""
        self.train()
        for layer in self.batch_norms():
            layer.train(batch_norm == "train")
        for frozen in self._frozen_norms:
            frozen.eval()

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        """Makes a block's training steps compute in float32."""
        mixed, self.mixed_precision = self.mixed_precision, False
        try:
            with without_tf32() if self.mean.is_cuda else nullcontext():
                yield
        finally:
            self.mixed_precision = mixed

    def training_precision(self) -> AbstractContextManager[object]:
        """Gives a context that autocasts to bfloat16 if the model uses mixed precision."""
        if not self.mixed_precision:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def batch_norms(self) -> list[_BatchNorm]:
        """Lists the network's BatchNorm layers."""
        return [layer for layer in self.network.modules() if isinstance(layer, _BatchNorm)]

    def recurrent_layers(self) -> list[nn.RNNBase]:
        """Lists the network's LSTM, GRU and RNN layers, which cuDNN runs on a GPU."""
        return [layer for layer in self.network.modules() if isinstance(layer, nn.RNNBase)]
