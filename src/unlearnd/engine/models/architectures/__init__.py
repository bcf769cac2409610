"""Builds a network from its description."""

from torch import nn

from unlearnd.contracts import architectures as specs
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph
from unlearnd.engine.models.architectures.cifar_resnet import CifarResnetModule
from unlearnd.engine.models.architectures.convnets import all_cnn, mnist_cnn
from unlearnd.engine.models.architectures.graph import graph_network
from unlearnd.engine.models.architectures.imagenet_resnet import ImagenetResnet
from unlearnd.engine.models.architectures.plugin import plugin_network
from unlearnd.engine.models.architectures.sequential import mlp, sequential
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.network import Network
from unlearnd.graph.run.network import tie


def build_network(
    spec: specs.Architecture,
    input_shape: tuple[int, ...],
    classes: int,
    saved: SavedModel | None = None,
    squashes: bool = False,
) -> Network:
    """Builds the untrained network that `spec` describes.

    `input_shape` is that of one row after preprocessing. A `huggingface` model needs `saved`.
    Losses need logits, so a final softmax or sigmoid is left out unless `squashes` is set.
    """
    match spec:
        case Graph():
            return graph_network(spec, squashes)
        case specs.Plugin():
            return plugin_network(spec, squashes)
        case specs.HuggingFace():
            assert saved is not None
            return saved.network(spec)
        case specs.Opaque():
            raise InvalidInput("The service cannot run an `opaque` model. Only its trainer can.")
        case specs.Sequential():
            layers = sequential(spec, squashes)
        case specs.Mlp():
            layers = mlp(spec, input_shape, spec.num_classes or classes)
        case _:
            return Network(_for_pictures(spec, input_shape, spec.num_classes or classes))
    tie(layers, spec.tied)
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in layers)
    return Network(layers, takes_tokens=embeds)


def _for_pictures(
    spec: specs.MnistCnn | specs.AllCnn | specs.CifarResnet | specs.Resnet,
    input_shape: tuple[int, ...],
    outputs: int,
) -> nn.Module:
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
            return CifarResnetModule(spec.depth, input_shape[0], outputs)
        case specs.Resnet():
            return ImagenetResnet(spec, outputs)
