"""Brings pictures to the size and the channels that a network takes."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.architectures import Preprocessing


def reshaped(x: Tensor, steps: Preprocessing) -> Tensor:
    """Resizes, centre-crops and converts the channels of NCHW pictures, as `steps` says."""
    if steps.channels == 1 and x.shape[1] == 3:
        red, green, blue = x.split(1, dim=1)
        x = 0.299 * red + 0.587 * green + 0.114 * blue  # as Pillow converts to grey
    if steps.resize and steps.resize != x.shape[2:]:
        x = F.interpolate(x, steps.resize, mode=steps.interpolation, antialias=True)
    if steps.crop:
        (height, width), (top, left) = steps.crop, (x.shape[2], x.shape[3])
        top, left = round((top - height) / 2), round((left - width) / 2)
        x = x[:, :, top : top + height, left : left + width]
    if steps.channels == 3 and x.shape[1] == 1:
        x = x.expand(-1, 3, -1, -1)
    return x
