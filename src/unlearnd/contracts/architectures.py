"""Networks described as data, so that no uploaded code has to run."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StrictInt, field_validator

from unlearnd.contracts.base import Contract, Count, Name, PictureSize
from unlearnd.contracts.columns import Column
from unlearnd.contracts.graph import Graph, Ties
from unlearnd.contracts.layers import Layer as Layer


class Sequential(Contract):
    """A sequence of layers, with the state-dict keys of `nn.Sequential`."""

    name: Literal["sequential"] = "sequential"
    layers: list[Layer] = Field(min_length=1, max_length=1000)
    """Each names a `torch.nn` class as its `type`, and has torch's argument names."""
    tied: Ties = []
    """Groups of keys that name one tensor. The service finds equal parameters in a checkpoint. If
    the file holds only one copy, give them yourself: `[["0.weight", "2.weight"]]`."""


class _Sized(Contract):
    num_classes: Count | None = None
    """The number of outputs, if there are more than the dataset has classes."""


class Mlp(_Sized):
    """Linear layers with ReLU between them, on the flattened input.

    Its keys are those of an `nn.Sequential` that repeats Linear, an optional BatchNorm1d, ReLU and
    an optional Dropout. The first is `0.weight`.
    """

    name: Literal["mlp"] = "mlp"
    hidden: list[Count] = Field(default=[128], max_length=100)
    batch_norm: bool = False
    dropout: float = Field(default=0.0, ge=0, lt=1)
    tied: Ties = []
    """As for `sequential`."""


class MnistCnn(_Sized):
    """The four-convolution network of Jutglar Puig (2025), with the keys of an `nn.Sequential`.

    It has 3x3 convolutions of 32 and 64 channels, a pool, two of 64, a pool, and linear layers of
    10, 10 and the classes.
    """

    name: Literal["mnist_cnn"] = "mnist_cnn"


class AllCnn(_Sized):
    """The all-convolutional network of Chen et al. (2023), with the keys of an `nn.Sequential`.

    It has eight blocks of convolution, BatchNorm and ReLU, an average pool and a linear layer.
    """

    name: Literal["all_cnn"] = "all_cnn"


class CifarResnet(_Sized):
    """He et al.'s ResNet for small pictures, whose shortcuts subsample and pad with zeros.

    Its keys are `conv1`, `bn1`, `layer1` to `layer3`, and `linear`.
    """

    name: Literal["cifar_resnet"] = "cifar_resnet"
    depth: StrictInt = Field(default=20, ge=8, le=1202)
    """6n + 2, such as 20, 32 or 56."""

    @field_validator("depth")
    @classmethod
    def _whole_blocks(cls, depth: int) -> int:
        if (depth - 2) % 6:
            raise ValueError("must be 6n + 2, such as 20, 32, 44, 56 or 110")
        return depth


class Resnet(_Sized):
    """He et al.'s ResNet for ImageNet, with the state-dict keys of torchvision and timm."""

    name: Literal["resnet"] = "resnet"
    depth: Literal[18, 34, 50, 101, 152] = 18
    in_channels: Count = 3
    stem: Literal["imagenet", "cifar"] = "imagenet"
    """`cifar` begins with a 3x3 convolution and no pooling, as is usual for small pictures."""


class HuggingFace(Contract):
    """A classifier or a causal language model of `transformers`, described by its saved folder."""

    name: Literal["huggingface"] = "huggingface"
    max_length: Annotated[StrictInt, Field(ge=2, le=65_536)] | None = None
    """Texts are cut to this many tokens. By default as many as the model takes, up to 512, or for
    generation 1,024."""
    padding: Literal["right", "left", "none", "max_length"] | None = Field(
        default=None, exclude_if=lambda padding: padding is None
    )
    """How the texts of a batch are brought to one length. By default a text gets the outputs that
    it has by itself: the service pads on the right or, where that would change them, sets this to
    `left`, or to `none`, which runs each text alone. Give `max_length` if you pad every text to
    that length, on the tokenizer's side, and the model's outputs depend on it."""
    blocks_in_float32: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    """Whether only a language model's output layer may compute in bfloat16. By default the service
    sets it where bfloat16 clearly changes the predictions of `training.init`, as for Pythia."""
    adapter: bool = Field(default=False, exclude_if=lambda adapter: not adapter)
    """Whether the model is a LoRA adapter on its `training.init`. The service sets it."""


class Plugin(Contract):
    """An architecture that the operator has installed."""

    name: Literal["plugin"] = "plugin"
    plugin: Name
    """The name of its entry point."""
    arguments: dict[Name, JsonValue] = {}
    takes_tokens: bool = False
    """Whether its inputs are integer token ids."""


class Opaque(Contract):
    """A model that the service cannot run, such as a detector. Only its trainer knows it."""

    name: Literal["opaque"] = "opaque"


Architecture = Annotated[
    Sequential
    | Mlp
    | MnistCnn
    | AllCnn
    | CifarResnet
    | Resnet
    | Graph
    | HuggingFace
    | Plugin
    | Opaque,
    Field(discriminator="name"),
]


class Preprocessing(Contract):
    """What is done to a row before the network sees it, in the order of these fields."""

    columns: list[Column] | None = Field(default=None, min_length=1)
    """For a table: which columns the network takes, and how each becomes numbers. A bare name is a
    number as it is. Without it, an uploaded model gets a table of numbers as it is, in the file's
    order, and is refused for one with categories or dates.

    A model that the service trains gets an encoding that is fitted on its training rows, and stays
    as it is through deletions and retraining. Numbers are standardised, with the mean and deviation
    rounded to the deviation's second digit. A category gets an input if five subjects have it, up
    to the 100 commonest of a column. Columns that name rows, such as e-mail addresses, are left
    out."""
    orientation: Literal["upright", "stored"] | None = Field(
        default=None, exclude_if=lambda value: value is None
    )
    """For pictures with an EXIF rotation tag: whether they are turned by it, or read as they are
    stored, as `Image.open` and `ImageFolder` do. For an upload the service sets it to the way that
    the checkpoint saw them. A model that the service trains sees them upright."""
    channels: Literal[1, 3] | None = None
    """3 repeats a grey channel, and 1 turns colour into grey. `resnet` and `huggingface` set it
    themselves, and three means imply 3."""
    resize: PictureSize | None = None
    """Height and width. One number stands for both."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """Resizing is antialiased, as Pillow does it."""
    crop: PictureSize | None = None
    """The height and width to keep, from the centre."""
    mean: list[float] | None = Field(default=None, min_length=1)
    """The input becomes (x - mean) / std. Give one value, or one for each channel of a picture or
    each column of the encoded row."""
    std: list[Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    class_outputs: list[Annotated[StrictInt, Field(ge=0, lt=100_000)]] | None = Field(
        default=None, min_length=1, fail_fast=True, exclude_if=lambda value: value is None
    )
    """For each of the dataset's `classes`, the position of the model's output for it, if their
    orders differ. The service sets it from a Hugging Face folder's `id2label`. If you give it, it
    is taken on trust, and not tested on the training rows."""

    @field_validator("class_outputs")
    @classmethod
    def _one_class_an_output(cls, outputs: list[int] | None) -> list[int] | None:
        if outputs and len(set(outputs)) < len(outputs):
            raise ValueError("names an output twice")
        return outputs

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _number_as_list(cls, value: object) -> object:
        return [value] if isinstance(value, int | float) else value

    def shape_of(self, row: tuple[int, ...]) -> tuple[int, ...]:
        """Gives the shape of a dataset's row after preprocessing."""
        if self.columns:
            return (sum(column.width for column in self.columns),)
        if len(row) != 3:
            return row
        values = max(len(self.mean or ()), len(self.std or ()))
        channels = self.channels or (3 if (row[0], values) == (1, 3) else row[0])
        return (channels, *(self.crop or self.resize or row[1:]))
