"""A network that ends in a head: rows in, logits or numbers out."""

from contextlib import ExitStack, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.engine.models import work
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.modes import evaluating
from unlearnd.engine.models.network import Network
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks import Task
from unlearnd.graph.run.pictures import reshaped

WEIGHTED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Classifier(TaskModel):
    """A model whose outputs are those of its head, with the tools that read and reset that head."""

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing,
        task: Task,
        saved: SavedModel | None = None,
    ) -> None:
        super().__init__(network, preprocessing, task, saved)
        self.output_path = next(reversed(self.weighted_layers()), "")
        self.has_output_layer = bool(self.weighted_layers())
        """False for a network without Linear or convolution layers, as of embeddings alone."""
        self._has_plain_head = self.has_output_layer

    @property
    def output_layer(self) -> nn.Module:
        """The last Linear or convolution layer that runs."""
        return self.network.get_submodule(self.output_path)

    def weighted_layers(self) -> dict[str, nn.Module]:
        """Gives the Linear and convolution layers, by path."""
        return {p: m for p, m in self.network.named_modules() if isinstance(m, WEIGHTED_LAYERS)}

    def inspect(self, sample: Tensor) -> dict[str, object]:
        """Finds the output layer by running the model on `sample`.

        A network may declare its head first, or hold one that it never uses.
        """
        ran: list[str] = []
        with ExitStack() as hooks, torch.no_grad():
            for path, layer in self.weighted_layers().items():
                hooks.enter_context(layer.register_forward_hook(lambda *_, p=path: ran.append(p)))
            outputs = self.eval()(sample).shape[-1]
        if not ran:
            return {"has_output_layer": False, "_has_plain_head": False}
        is_plain = len(self.network.get_submodule(ran[-1]).get_parameter("weight")) in (1, outputs)
        return {"output_path": ran[-1], "_has_plain_head": is_plain}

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
        [logits] = self.by_length(lambda part: [self(part)], x)
        return self.task.loss(logits, targets)

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives a batch's logits and its last hidden layer, which the output layer reads.

        Without an output layer, the logits are all the features that there are.
        """
        if not self.has_output_layer:
            logits = self(x)
            return logits, logits.clone()
        logits, features = self.by_length(self._read_at_the_head, x)
        return logits, features

    def _read_at_the_head(self, x: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []

        def keep(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            seen.append(inputs[0] if self._has_plain_head else output.clone())

        with self.output_layer.register_forward_hook(keep):
            logits = self(x)
        return logits, self._pooled(seen[-1][: len(x)].to(logits.dtype), x).flatten(1)

    def _pooled(self, features: Tensor, x: Tensor) -> Tensor:
        if features.ndim > 2 and not isinstance(self.output_layer, nn.Linear):
            features = features.flatten(2).mean(dim=2)
        elif features.ndim == 3 and self.reads_texts:  # a decoder classifies at its last token
            last = self.tokens_in(features, x).cumsum(1).argmax(1)
            features = features[torch.arange(len(features)), last]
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


def with_head(model: TaskModel) -> Classifier:
    """Gives the model as a `Classifier`, in code that only tasks with logits reach."""
    assert isinstance(model, Classifier)
    return model
