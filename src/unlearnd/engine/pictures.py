"""Brings pictures to the size and the channels that a network takes."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.architectures import Preprocessing

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow converts to grey


def reshaped(x: Tensor, steps: Preprocessing) -> Tensor:
    if steps.channels == 1 and x.shape[1] == 3:
        x = (x * x.new_tensor(_LUMA).view(3, 1, 1)).sum(dim=1, keepdim=True)
    if steps.resize and steps.resize != x.shape[2:]:
        x = F.interpolate(x, steps.resize, mode=steps.interpolation, antialias=True)
    if steps.crop:
        (height, width), (top, left) = steps.crop, (x.shape[2], x.shape[3])
        top, left = round((top - height) / 2), round((left - width) / 2)
        x = x[:, :, top : top + height, left : left + width]
    if steps.channels == 3 and x.shape[1] == 1:
        x = x.expand(-1, 3, -1, -1)
    return x
