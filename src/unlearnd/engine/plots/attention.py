"""Draws attention maps of forget pictures with Grad-CAM (Selvaraju et al., 2017)."""

import base64
import struct
import zlib
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unlearnd.contracts.plots import Attention, AttentionPlot, AttentionRow, Side
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.plots.sides import NoPlot, Sides, rows_to_show
from unlearnd.engine.training.rows import MiniBatch
from unlearnd.engine.training.splitter import Splitter

_LONGEST_SIDE = 96
_SMALLEST_MAP = 3
_HEAT = torch.tensor([[0, 0, 40], [90, 20, 130], [210, 60, 80], [250, 150, 20], [255, 250, 170]])


def attention_plot(
    context: AuditContext, sides: Sides, requests: Sequence[Index] = ()
) -> AttentionPlot:
    """Draws a few forget pictures of each request, with every side's map for their true class."""
    if len(context.dataset.summary.input_shape) != 3:
        raise NoPlot("They are for pictures, and this dataset has none.")
    rows = context.original.rows.at(rows_to_show(context.partition.forget, requests))
    x, labels, _ = batch = rows.whole()
    pictures = _for_display(x.cpu().float(), from_zero_to_one=context.dataset.summary.pictures)
    made = [_maps_in_parts(with_head(models[0].model), batch) for models in sides.values()]
    heats = torch.stack([heat for heat, _ in made], dim=1).cpu().nan_to_num(0, 0, 0)
    heats = F.interpolate(heats, pictures.shape[2:], mode="bilinear", antialias=True)
    heats = heats / heats.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)  # one scale a picture
    maps: list[dict[Side, Attention]] = [{} for _ in pictures]
    for column, (side, (model, *_)) in enumerate(sides.items()):
        for n, probabilities in enumerate(model.logits(rows.index).softmax(1)):
            maps[n][side] = Attention(
                png=_png(_overlaid(pictures[n], heats[n, column])),
                predicted=int(probabilities.argmax()),
                probability=float(probabilities[int(labels[n])]),
            )
    return AttentionPlot(
        method="grad_cam" if made[0][1] else "gradient",
        rows=[
            AttentionRow(png=_png(picture), label=int(label), row=int(row), maps=own)
            for picture, label, row, own in zip(pictures, labels, rows.index, maps, strict=True)
        ],
    )


def _maps_in_parts(model: Classifier, batch: MiniBatch) -> tuple[Tensor, bool]:
    made = Splitter().run(lambda parts: [attention_maps(model, x, y) for x, y, _ in parts], batch)
    return torch.cat([heat for heat, _ in made]), made[0][1]


@torch.enable_grad()
def attention_maps(model: Classifier, x: Tensor, labels: Tensor) -> tuple[Tensor, bool]:
    """Returns a map for each picture, and whether the maps are Grad-CAM.

    A model without a convolutional feature map gets the gradient of its input instead.
    """
    x = x.detach().float().requires_grad_()
    logits, features = _with_last_feature_map(model.eval(), x)
    own = logits.gather(1, labels[:, None]).sum()
    if logits.shape[1] == 2:  # the first of two may be a constant zero: see `Task.shaped`
        own = 2 * own - logits.sum()
    if features is None:
        return torch.autograd.grad(own, x)[0].abs().amax(1), False
    weights = torch.autograd.grad(own, features)[0].mean((2, 3), keepdim=True)
    return (weights * features.detach()).sum(1).relu(), True


def _with_last_feature_map(model: Classifier, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Runs the model, and returns its logits and its last convolutional feature map, if any.

    The map is taken after the convolution's norm, activation and shortcut. A transformer's patch
    embedding does not count as a convolution.
    """
    found: list[Tensor] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        if not isinstance(output, Tensor) or output.ndim != 4:
            return
        if isinstance(layer, nn.Conv2d):
            cuts_patches = layer.stride == layer.kernel_size != (1, 1)
            if min(output.shape[2:]) >= _SMALLEST_MAP and not cuts_patches:
                found[:] = [output]
        elif found and output.shape == found[0].shape:
            found[:] = [output]

    with ExitStack() as hooks:
        for layer in model.network.modules():
            hooks.enter_context(layer.register_forward_hook(note))
        logits = model(x)
    return logits, found[0] if found else None


def _for_display(x: Tensor, *, from_zero_to_one: bool) -> Tensor:
    """Converts inputs to three channels from 0 to 1, at a size that keeps the page small."""
    if not from_zero_to_one:
        x = x - x.amin((1, 2, 3), keepdim=True)
        x = x / x.amax((1, 2, 3), keepdim=True).clamp_min(1e-12)
    x = x[:, :3] if x.shape[1] in (3, 4) else x.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    scale = _LONGEST_SIDE / max(x.shape[2:])
    size = [max(1, round(side * scale)) for side in x.shape[2:]]
    return F.interpolate(x, size, mode="area" if scale < 1 else "nearest-exact")


def _overlaid(picture: Tensor, heat: Tensor) -> Tensor:
    palette = F.interpolate(_HEAT.T[None] / 255, 256, mode="linear", align_corners=True)[0]
    return 0.4 * picture.mean(0) + 0.6 * palette[:, (255 * heat).long()]


def _png(picture: Tensor) -> str:
    """Encodes a picture as base64 PNG. The engine does not depend on an imaging library."""
    pixels = (255 * picture).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels)),
        b"IEND": b"",
    }
    content = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return base64.b64encode(content).decode()
