"""The ResNets for ImageNet of He et al. (2016), under the key names of torchvision and timm."""

from torch import Tensor, nn
from torch.nn import functional as F

from unlearnd.contracts.architectures import Resnet

_BLOCKS_A_STAGE = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        convolutions = (
            [(inputs, width, 1), (width, width, 3, stride), (width, self.outputs, 1)]
            if bottleneck
            else [(inputs, width, 3, stride), (width, width, 3)]
        )
        self._depth = len(convolutions)
        for number, sizes in enumerate(convolutions, start=1):
            self.add_module(f"conv{number}", _convolution(*sizes))
            self.add_module(f"bn{number}", nn.BatchNorm2d(sizes[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.append(_convolution(inputs, self.outputs, 1, stride))
            self.downsample.append(nn.BatchNorm2d(self.outputs))

    def forward(self, x: Tensor) -> Tensor:
        residual = x
        for number in range(1, self._depth + 1):
            residual = getattr(self, f"conv{number}")(residual)
            residual = getattr(self, f"bn{number}")(residual)
            if number < self._depth:
                residual = F.relu(residual)
        return F.relu(residual + self.downsample(x))


class ImagenetResnet(nn.Sequential):
    """ResNet-18 to ResNet-152, with the ImageNet stem or one for small pictures."""

    def __init__(self, spec: Resnet, outputs: int) -> None:
        super().__init__()
        large = spec.stem == "imagenet"
        self.conv1 = _convolution(spec.in_channels, 64, *((7, 2) if large else (3, 1)))
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, padding=1) if large else nn.Identity()
        channels = 64
        for stage, count in enumerate(_BLOCKS_A_STAGE[spec.depth]):
            blocks = []
            for position in range(count):
                stride = 2 if stage > 0 and position == 0 else 1
                blocks.append(_Block(channels, 64 * 2**stage, stride, spec.depth >= 50))
                channels = blocks[-1].outputs
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.flatten = nn.Flatten()
        self.fc = nn.Linear(channels, outputs)
