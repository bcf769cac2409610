"""The ResNet for small pictures of He et al. (2016), section 4.2.

It pools where the usual code slices or takes a mean. Those give gradients that are not in
channels-last order, which slows the backward pass of every layer below them.
"""

from torch import Tensor, nn
from torch.nn import functional as F


class _PaddedBlock(nn.Module):
    def __init__(self, narrow: int, wide: int) -> None:
        super().__init__()
        self.added_channels = wide - narrow
        stride = 2 if self.added_channels else 1
        self.conv1 = nn.Conv2d(narrow, wide, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(wide)
        self.conv2 = nn.Conv2d(wide, wide, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(wide)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.added_channels:
            each_side = self.added_channels // 2
            x = F.pad(F.avg_pool2d(x, 1, stride=2), (0, 0, 0, 0, each_side, each_side))
        return F.relu(residual + x)


def _stage(narrow: int, wide: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        _PaddedBlock(narrow, wide), *(_PaddedBlock(wide, wide) for _ in range(blocks - 1))
    )


class CifarResnetModule(nn.Module):
    """A ResNet of depth 6n + 2 with three stages and parameter-free shortcuts."""

    def __init__(self, depth: int, channels: int, outputs: int) -> None:
        super().__init__()
        blocks = (depth - 2) // 6
        self.conv1 = nn.Conv2d(channels, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = _stage(16, 16, blocks)
        self.layer2 = _stage(16, 32, blocks)
        self.layer3 = _stage(32, 64, blocks)
        self.linear = nn.Linear(64, outputs)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Gives the logits of a batch of NCHW pictures."""
        x = F.relu(self.bn1(self.conv1(x)))
        x = self.layer3(self.layer2(self.layer1(x)))
        logits: Tensor = self.linear(F.avg_pool2d(x, x.shape[2:]).flatten(1))
        return logits
