"""The operations allowed in a `graph`. Each computes on tensors and sizes, and nothing else."""

_ELEMENTWISE = """
    abs acos add asin atan atan2 ceil clamp clamp_max clamp_min clip cos cosh div erf exp expm1
    floor floor_divide fmod lerp log log10 log1p log2 logit masked_fill mul nan_to_num neg pow
    reciprocal relu remainder round rsqrt sigmoid sign sin sinh sqrt square sub tan tanh true_divide
    acosh addcdiv addcmul asinh atanh divide erfc erfinv exp2 hypot logaddexp multiply negative sgn
    subtract trunc xlogy lgamma sinc
"""
_COMPARISONS = """
    eq ge gt isfinite isinf isnan le logical_and logical_not logical_or lt maximum minimum ne where
    bitwise_and bitwise_not bitwise_or bitwise_xor greater less logical_xor not_equal
"""
_REDUCTIONS = """
    all amax amin any argmax argmin argsort cumprod cumsum log_softmax logsumexp max mean median min
    norm prod softmax sort std sum topk var
    count_nonzero cummax cummin diff logcumsumexp nanmean nansum renorm quantile
"""
_SHAPES = """
    broadcast_to chunk clone detach diagonal flatten flip gather index_select movedim narrow numel
    permute repeat_interleave reshape roll scatter scatter_add select split squeeze swapaxes t
    tensor_split tile transpose tril triu unbind unflatten unsqueeze
    diag diag_embed index_add index_fill masked_select moveaxis rot90 swapdims take_along_dim
"""
_PRODUCTS = "addmm baddbmm bmm dot inner matmul mm mv outer"
_SHARED = f"{_ELEMENTWISE} {_COMPARISONS} {_REDUCTIONS} {_SHAPES} {_PRODUCTS}"

FACTORIES = "arange empty eye full linspace ones rand randint randn randperm zeros"
"""These make a tensor from sizes alone."""

ARITHMETIC = frozenset(f"{_ELEMENTWISE} {_COMPARISONS} {_REDUCTIONS} {_PRODUCTS} cat stack".split())
"""These give a new tensor, and never a view of an operand."""

_BY_NAMESPACE = {
    "torch": f"""
        {_SHARED} {FACTORIES} bernoulli cat cdist concat concatenate dropout einsum empty_like
        full_like hstack meshgrid ones_like rand_like randn_like stack std_mean tensordot var_mean
        vstack zeros_like bucketize column_stack kron normal broadcast_tensors complex stft
        view_as_complex view_as_real
    """,
    "Tensor": f"""
        {_SHARED} add_ bernoulli_ bool clamp_ contiguous copy_ dim div_ double expand expand_as
        fill_ float floor_ int long masked_fill_ mul_ new_empty new_full new_ones new_zeros normal_
        relu_ repeat reshape_as scatter_ sigmoid_ size squeeze_ sub_ tanh_ to transpose_ tril_ triu_
        type_as unfold uniform_ unsqueeze_ view view_as zero_ abs_ addcmul_ clamp_max_ clamp_min_
        exp_ index_add_ index_fill_ neg_ pow_ scatter_add_ sqrt_
    """,
    "functional": """
        adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
        adaptive_max_pool2d adaptive_max_pool3d affine_grid alpha_dropout avg_pool1d avg_pool2d
        avg_pool3d batch_norm bilinear celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d
        cosine_similarity dropout dropout1d dropout2d dropout3d elu embedding fold gelu glu
        grid_sample group_norm hardshrink hardsigmoid hardswish hardtanh instance_norm interpolate
        layer_norm leaky_relu linear local_response_norm log_softmax logsigmoid lp_pool1d lp_pool2d
        max_pool1d max_pool2d max_pool3d mish normalize one_hot pad pixel_shuffle pixel_unshuffle
        prelu relu relu6 relu_ rms_norm scaled_dot_product_attention selu sigmoid silu softmax
        softplus softshrink softsign tanh tanhshrink threshold unfold channel_shuffle elu_
        embedding_bag gumbel_softmax hardtanh_ leaky_relu_ multi_head_attention_forward
        pairwise_distance rrelu softmin
    """,
    "fft": "fft fft2 fftshift ifft ifft2 irfft irfft2 rfft rfft2",
    "linalg": "inv norm vecdot vector_norm",
    "sequences": "pack pad values with_values",
    "math": "ceil exp floor log log2 prod sqrt",
    "operator": """
        abs add and_ eq floordiv ge getitem gt iadd imul invert isub itruediv le lt matmul mod mul
        ne neg or_ pos pow setitem sub truediv xor
    """,
    "attribute": "T data device dtype imag indices mT ndim real shape values",
    "builtins": "len",
}
OPERATIONS = frozenset(
    f"{namespace}.{name}" for namespace, names in _BY_NAMESPACE.items() for name in names.split()
)

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32")
"""The allowed dtypes. Every floating-point type is sent as float32, which the engine uses."""
