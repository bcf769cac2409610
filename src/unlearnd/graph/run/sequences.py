"""The operations on packed sequences.

torch's kernels trust a packed sequence's `batch_sizes`, so only `pack` makes them.
"""

import torch
from torch import Tensor
from torch.nn.utils import rnn
from torch.nn.utils.rnn import PackedSequence

# Tracing replaces these two in every other module.
TORCH_PACK, TORCH_PAD = rnn.pack_padded_sequence, rnn.pad_packed_sequence


def pack(
    input: Tensor,
    lengths: Tensor | list[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs padded rows in any order, since the service shuffles them and sorts no batch.

    A row counts as at least one step long: the engine's made-up rows may be all padding.
    """
    steps = input.shape[1 if batch_first else 0]
    bounded = torch.as_tensor(lengths).to("cpu", torch.int64).clamp(1, steps)
    if bounded.shape != (input.shape[0 if batch_first else 1],):
        raise ValueError("a packed sequence needs one length for each row")
    return TORCH_PACK(input, bounded, batch_first, enforce_sorted=False)


def pad(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives a packed sequence's padded rows and their lengths, both on the rows' device."""
    padded, lengths = TORCH_PAD(_checked(sequence), batch_first, padding_value, total_length)
    return padded, lengths.to(padded.device)


def values(sequence: PackedSequence) -> Tensor:
    """Gives the steps of all rows, as a packed sequence holds them."""
    return _checked(sequence).data


def with_values(sequence: PackedSequence, data: Tensor) -> PackedSequence:
    """Gives a packed sequence with the same lengths and other values."""
    if len(data) != len(values(sequence)):
        raise ValueError("the values do not fit the packed sequence's lengths")
    return PackedSequence(data, *sequence[1:])


def _checked(sequence: object) -> PackedSequence:
    if not isinstance(sequence, PackedSequence):
        raise ValueError("its operand is not a packed sequence")
    return sequence
