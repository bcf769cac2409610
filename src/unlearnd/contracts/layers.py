"""The `torch.nn` layers that a description may name."""

from typing import Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, model_validator

from unlearnd.contracts.base import Contract

_CONVOLUTION = (
    "in_channels out_channels kernel_size stride padding dilation groups bias padding_mode"
)
_NORM = "num_features eps momentum affine track_running_stats"
_MAX_POOL = "kernel_size stride padding dilation ceil_mode"
_AVERAGE_POOL = "kernel_size stride padding ceil_mode count_include_pad"
_RECURRENT = "input_size hidden_size num_layers bias batch_first dropout bidirectional"
_ENCODER = (
    "d_model nhead dim_feedforward dropout activation layer_norm_eps batch_first norm_first bias"
)

# Each class with the arguments it may be given.
LAYER_ARGUMENTS: dict[str, list[str]] = {
    layer: arguments.split()
    for layers, arguments in {
        "Linear": "in_features out_features bias",
        "Conv1d Conv2d Conv3d": _CONVOLUTION,
        "ConvTranspose1d ConvTranspose2d ConvTranspose3d": f"{_CONVOLUTION} output_padding",
        "Embedding": (
            "num_embeddings embedding_dim padding_idx max_norm norm_type scale_grad_by_freq"
        ),
        "EmbeddingBag": "num_embeddings embedding_dim mode padding_idx",
        "BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm": _NORM,
        "InstanceNorm1d InstanceNorm2d InstanceNorm3d": _NORM,
        "LayerNorm": "normalized_shape eps elementwise_affine bias",
        "RMSNorm": "normalized_shape eps elementwise_affine",
        "GroupNorm": "num_groups num_channels eps affine",
        "LocalResponseNorm": "size alpha beta k",
        "MaxPool1d MaxPool2d MaxPool3d": _MAX_POOL,
        "AvgPool1d AvgPool2d AvgPool3d": _AVERAGE_POOL,
        "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d": "output_size",
        "AdaptiveMaxPool1d AdaptiveMaxPool2d": "output_size",
        "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout": "p inplace",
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
        "RNN": f"{_RECURRENT} nonlinearity",
        "GRU": _RECURRENT,
        "LSTM": f"{_RECURRENT} proj_size",
        "RNNCell": "input_size hidden_size bias nonlinearity",
        "GRUCell LSTMCell": "input_size hidden_size bias",
        "MultiheadAttention": (
            "embed_dim num_heads dropout bias add_bias_kv add_zero_attn kdim vdim batch_first"
        ),
        "TransformerEncoderLayer": _ENCODER,
        # It also takes its inner layer's arguments. `norm` is the eps of a final LayerNorm.
        "TransformerEncoder": f"{_ENCODER} num_layers norm enable_nested_tensor",
    }.items()
    for layer in layers.split()
}
_MOST_INNER_LAYERS = 1000

LayerArgument = StrictBool | StrictInt | float | str | list[StrictInt | None] | None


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
        depth = self.__pydantic_extra__.get("num_layers")
        if isinstance(depth, int) and depth > _MOST_INNER_LAYERS:
            raise ValueError(f"num_layers must be at most {_MOST_INNER_LAYERS}")
        return self
