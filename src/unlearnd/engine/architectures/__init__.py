"""Builds a network from its description."""

from torch import nn

from unlearnd.contracts import architectures as specs
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.architectures.cifar_resnet import CifarResnet
from unlearnd.engine.architectures.convnets import all_cnn, mnist_cnn
from unlearnd.engine.architectures.imagenet_resnet import ImagenetResnet
from unlearnd.engine.architectures.sequential import mlp, sequential


def build_network(
    spec: specs.Architecture, input_shape: tuple[int, ...], classes: int
) -> nn.Module:
    if isinstance(spec, specs.Sequential):
        return sequential(spec)
    outputs = spec.num_classes or classes
    if isinstance(spec, specs.Mlp):
        return mlp(spec, input_shape, outputs)
    if len(input_shape) != 3:
        raise InvalidInput(
            f"{spec.name} takes pictures, but this dataset's rows have shape {input_shape}. "
            "Use mlp, or save the inputs as uint8 NHW or NHWC, or as floats in NCHW."
        )
    match spec:
        case specs.MnistCnn():
            return mnist_cnn(input_shape, outputs)
        case specs.AllCnn():
            return all_cnn(input_shape[0], outputs)
        case specs.CifarResnet():
            return CifarResnet(spec.depth, input_shape[0], outputs)
        case specs.Resnet():
            return ImagenetResnet(spec, outputs)
