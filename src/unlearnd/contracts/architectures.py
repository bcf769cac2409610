"""Networks described as data, so that no uploaded code has to run."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, field_validator, model_validator

from unlearnd.contracts.base import Contract, Count

_CONVOLUTION = (
    "in_channels out_channels kernel_size stride padding dilation groups bias padding_mode"
)
_NORM = "num_features eps momentum affine track_running_stats"
_MAX_POOL = "kernel_size stride padding dilation ceil_mode"
_AVERAGE_POOL = "kernel_size stride padding ceil_mode count_include_pad"

# The `torch.nn` classes that `sequential` may build, each with the arguments it may be given.
LAYER_ARGUMENTS: dict[str, list[str]] = {
    layer: arguments.split()
    for layers, arguments in {
        "Linear": "in_features out_features bias",
        "Conv1d Conv2d Conv3d": _CONVOLUTION,
        "Embedding": "num_embeddings embedding_dim padding_idx",
        "BatchNorm1d BatchNorm2d BatchNorm3d InstanceNorm1d InstanceNorm2d": _NORM,
        "LayerNorm": "normalized_shape eps elementwise_affine bias",
        "GroupNorm": "num_groups num_channels eps affine",
        "MaxPool1d MaxPool2d MaxPool3d": _MAX_POOL,
        "AvgPool1d AvgPool2d AvgPool3d": _AVERAGE_POOL,
        "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d": "output_size",
        "AdaptiveMaxPool1d AdaptiveMaxPool2d": "output_size",
        "Dropout Dropout1d Dropout2d AlphaDropout": "p inplace",
        "ReLU ReLU6 SiLU SELU Mish Hardswish Hardsigmoid": "inplace",
        "LeakyReLU": "negative_slope inplace",
        "ELU": "alpha inplace",
        "GELU": "approximate",
        "PReLU": "num_parameters init",
        "Softplus": "beta threshold",
        "Tanh Sigmoid Identity": "",
        "Softmax LogSoftmax": "dim",
        "Flatten": "start_dim end_dim",
        "Unflatten": "dim unflattened_size",
        "ZeroPad2d": "padding",
    }.items()
    for layer in layers.split()
}

LayerArgument = StrictBool | StrictInt | float | str | list[StrictInt] | None


class Layer(Contract):
    """A `torch.nn` layer: its class name as `type`, and its arguments under torch's names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, LayerArgument] = Field(init=False)

    type: str = Field(json_schema_extra={"enum": list(LAYER_ARGUMENTS)})

    @model_validator(mode="after")
    def _on_the_allow_list(self) -> Self:
        if self.type not in LAYER_ARGUMENTS:
            raise ValueError(f"unknown layer type; use one of {', '.join(LAYER_ARGUMENTS)}")
        allowed = LAYER_ARGUMENTS[self.type]
        if unknown := [name for name in self.__pydantic_extra__ if name not in allowed]:
            raise ValueError(f"{self.type} does not take {unknown}; it takes {allowed}")
        return self


class Sequential(Contract):
    """Layers in a row, with the keys of `nn.Sequential`."""

    name: Literal["sequential"] = "sequential"
    layers: list[Layer] = Field(min_length=1, max_length=1000)


class _Sized(Contract):
    num_classes: Count | None = None
    """The number of outputs. By default, the dataset's number of classes."""


class Mlp(_Sized):
    """Linear layers with ReLU between them, on the flattened input."""

    name: Literal["mlp"] = "mlp"
    hidden: list[Count] = Field(default=[128], max_length=100)
    batch_norm: bool = False
    dropout: float = Field(default=0.0, ge=0, lt=1)


class MnistCnn(_Sized):
    """The four-convolution network of Jutglar Puig (2025)."""

    name: Literal["mnist_cnn"] = "mnist_cnn"


class AllCnn(_Sized):
    """The all-convolutional network of Chen et al. (2023)."""

    name: Literal["all_cnn"] = "all_cnn"


class CifarResnet(_Sized):
    """He et al.'s ResNet for small pictures, whose shortcuts subsample and pad with zeros."""

    name: Literal["cifar_resnet"] = "cifar_resnet"
    depth: StrictInt = Field(default=20, ge=8, le=1202)

    @field_validator("depth")
    @classmethod
    def _whole_blocks(cls, depth: int) -> int:
        if (depth - 2) % 6:
            raise ValueError("must be 6n + 2, such as 20, 32, 44, 56 or 110")
        return depth


class Resnet(_Sized):
    """He et al.'s ResNet for ImageNet, with the keys of torchvision and timm."""

    name: Literal["resnet"] = "resnet"
    depth: Literal[18, 34, 50, 101, 152] = 18
    in_channels: Count = 3
    stem: Literal["imagenet", "cifar"] = "imagenet"
    """`cifar` begins with a 3x3 convolution and no pooling, as is usual for small pictures."""


Architecture = Annotated[
    Sequential | Mlp | MnistCnn | AllCnn | CifarResnet | Resnet, Field(discriminator="name")
]


_Side = Annotated[StrictInt, Field(ge=1, le=4096)]


class Preprocessing(Contract):
    """What is done to a row before the network sees it: resize, then (x - mean) / std."""

    mean: list[float] | None = Field(default=None, min_length=1)
    """One value, or one for each channel of a picture or column of a flat array."""
    std: list[Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    resize: tuple[_Side, _Side] | None = None
    """Height and width. One number stands for both."""

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _number_as_list(cls, value: object) -> object:
        return [value] if isinstance(value, int | float) else value

    @field_validator("resize", mode="before")
    @classmethod
    def _side_as_square(cls, value: object) -> object:
        return [value, value] if isinstance(value, int) else value
