"""A user's network with its preprocessing: rows in, logits out."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import BatchNormMode
from unlearnd.engine.models import work
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.modes import evaluating, freezing
from unlearnd.engine.models.network import Network
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.tasks import Task
from unlearnd.graph.run.pictures import reshaped

WEIGHTED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Classifier(nn.Module):
    """A network with its preprocessing and task. Checkpoints hold only `network`'s weights."""

    mean: Tensor
    std: Tensor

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
        self.output_path = next(reversed(self.weighted_layers()), "")
        self.has_output_layer = bool(self.weighted_layers())
        """False for a network without Linear or convolution layers, as of embeddings alone."""
        self._has_plain_head = self.has_output_layer
        self.mixed_precision = False
        """Whether training steps compute in bfloat16. Weights and evaluation stay in float32."""
        self.initial_weights: Callable[[], Mapping[str, Tensor]] = dict
        """Gives the values that the recipe's `decay_to_init` pulls the parameters towards."""
        self._frozen: set[Tensor] = set()
        self._frozen_norms: list[_NormBase] = []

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

    @property
    def output_layer(self) -> nn.Module:
        """The last Linear or convolution layer that runs."""
        return self.network.get_submodule(self.output_path)

    def weighted_layers(self) -> dict[str, nn.Module]:
        """Gives the Linear and convolution layers, by path."""
        return {p: m for p, m in self.network.named_modules() if isinstance(m, WEIGHTED_LAYERS)}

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

    def find_output_layer(self, sample: Tensor) -> None:
        """Finds the output layer by running the model on `sample`, and leaves it in eval mode.

        A network may declare its head first, or hold one that it never uses.
        """
        ran: list[str] = []
        with ExitStack() as hooks, torch.no_grad():
            for path, layer in self.weighted_layers().items():
                hooks.enter_context(layer.register_forward_hook(lambda *_, p=path: ran.append(p)))
            outputs = self.eval()(sample).shape[-1]
        self.has_output_layer = self._has_plain_head = bool(ran)
        if ran:
            self.output_path = ran[-1]
            self._has_plain_head = len(self.output_layer.get_parameter("weight")) in (1, outputs)

    def output_parameters(self, outputs: int) -> dict[str, nn.Parameter]:
        """Gives the parameters with a row for each output.

        They may lie outside any layer, as in a cosine head.
        """
        if self._has_plain_head:
            return dict(self.output_layer.named_parameters(self.output_path))
        return {
            path: parameter
            for owner, module in self.network.named_modules()
            if not isinstance(module, (*WEIGHTED_LAYERS, _BatchNorm, nn.LayerNorm))
            for path, parameter in module.named_parameters(owner, recurse=False)
            if parameter.shape[:1] == (outputs,)
        }

    @torch.no_grad()
    def reset_outputs(self, classes: list[int], outputs: int) -> None:
        """Replaces these classes' output weights with the mean of the other classes'."""
        for parameter in self.output_parameters(outputs).values():
            if len(parameter) == 1:  # one logit for two classes
                parameter.zero_()
            else:
                others = [row for row in range(len(parameter)) if row not in classes]
                parameter[classes] = parameter[others].mean(0)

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

    def forward(self, x: Tensor) -> Tensor:
        """Preprocesses a batch and gives its logits, or for regression its predictions."""
        x = x.long() if self.takes_tokens else self._preprocess(x.float())
        if not self.training:
            with without_tf32() if x.is_cuda else nullcontext():
                logits = self.run(self.network, x)
        else:
            # BatchNorm cannot take batch statistics of a single row.
            statistics = evaluating(*self.batch_norms()) if len(x) == 1 else nullcontext()
            with statistics, self.training_precision():
                logits = self.run(self.network, x)
        logits = logits.float() if logits.dtype == torch.bfloat16 else logits
        if logits.ndim == 1 and len(logits) == len(x):
            logits = logits[:, None]
        work.count_pass(logits, len(logits))
        return self.task.shaped(logits)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """Runs the model on a batch, and gives its task's mean loss."""
        return self.task.loss(self(x), targets)

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives a batch's logits and its last hidden layer, which the output layer reads.

        Without an output layer, the logits are all the features that there are.
        """
        if not self.has_output_layer:
            logits = self(x)
            return logits, logits.clone()
        seen: list[Tensor] = []

        def keep(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            seen.append(inputs[0] if self._has_plain_head else output.clone())

        with self.output_layer.register_forward_hook(keep):
            logits = self(x)
        passes = seen if self.reads_texts and len(seen) == len(x) else seen[-1:]  # one a text
        features = torch.cat([self._pooled(part.to(logits.dtype)) for part in passes])
        return logits, features[: len(x)].flatten(1)

    def _pooled(self, features: Tensor) -> Tensor:
        if features.ndim > 2 and not isinstance(self.output_layer, nn.Linear):
            features = features.flatten(2).mean(dim=2)
        elif features.ndim == 3 and self.takes_tokens:  # batches differ in length
            features = features.mean(dim=1)
        return features

    def _preprocess(self, x: Tensor) -> Tensor:
        x = reshaped(x, self.preprocessing)
        if self.preprocessing.mean or self.preprocessing.std:
            per_channel = (-1, *[1] * (x.ndim - 2))
            x = (x - self.mean.view(per_channel)) / self.std.view(per_channel)
        if x.ndim == 4 and self.channels_last:
            return x.contiguous(memory_format=torch.channels_last)
        return x.contiguous()

    def batch_norms(self) -> list[_BatchNorm]:
        """Lists the network's BatchNorm layers."""
        return [layer for layer in self.network.modules() if isinstance(layer, _BatchNorm)]

    def recurrent_layers(self) -> list[nn.RNNBase]:
        """Lists the network's LSTM, GRU and RNN layers, which cuDNN runs on a GPU."""
        return [layer for layer in self.network.modules() if isinstance(layer, nn.RNNBase)]
