"""A user's network with its preprocessing: rows in, logits out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.methods import BatchNormMode

WEIGHTED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Classifier(nn.Module):
    """Only `network` has weights; checkpoints hold its keys."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.resize = preprocessing.resize
        self.takes_tokens = any(isinstance(layer, nn.Embedding) for layer in network.modules())
        self.register_buffer("mean", torch.tensor(preprocessing.mean or [0.0]), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std or [1.0]), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def output_layer(self) -> nn.Module:
        return [layer for layer in self.network.modules() if isinstance(layer, WEIGHTED_LAYERS)][-1]

    def start_training(self, batch_norm: BatchNormMode = "train") -> None:
        """`frozen` keeps BatchNorm's statistics as they are; its scale and shift still learn."""
        self.train()
        for layer in self._batch_norms():
            layer.train(batch_norm == "train")

    def forward(self, x: Tensor) -> Tensor:
        x = x.long() if self.takes_tokens else self._preprocess(x.float())
        if len(x) == 1 and self.training:
            with self._stored_statistics():  # one row has no variance of its own
                logits: Tensor = self.network(x)
        else:
            logits = self.network(x)
        if logits.ndim == 2 and logits.shape[1] == 1:  # one logit for two classes
            return torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Features are the last hidden layer: what the output layer reads."""
        seen: list[Tensor] = []
        with self.output_layer.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
            logits = self(x)
        features = seen[-1]
        if features.ndim > 2 and not isinstance(self.output_layer, nn.Linear):
            features = features.flatten(2).mean(dim=2)
        return logits, features.flatten(1)

    def _preprocess(self, x: Tensor) -> Tensor:
        if self.resize:
            x = F.interpolate(x, self.resize, mode="bilinear", antialias=True)
        per_channel = (-1, *[1] * (x.ndim - 2))
        x = (x - self.mean.view(per_channel)) / self.std.view(per_channel)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def _batch_norms(self) -> list[_BatchNorm]:
        return [layer for layer in self.network.modules() if isinstance(layer, _BatchNorm)]

    @contextmanager
    def _stored_statistics(self) -> Iterator[None]:
        training = [layer for layer in self._batch_norms() if layer.training]
        for layer in training:
            layer.eval()
        try:
            yield
        finally:
            for layer in training:
                layer.train()
