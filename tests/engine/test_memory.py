"""Networks whose weights lie in untouched pages, or in the file that they were loaded from."""

import io

import safetensors.torch
import torch
from torch import nn

from unlearnd.data.content import Content, Extent
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.checkpoints.stored import StoredWeights, write_weights
from unlearnd.engine.models.memory import ZeroWeights, take_over


def tied_network():
    network = nn.Sequential(nn.Embedding(300, 256), nn.Linear(256, 256), nn.Linear(256, 300))
    network[2].weight = network[0].weight
    return network


def test_weights_are_written_as_the_library_would_and_read_from_any_pieces(tmp_path):
    types = (torch.float64, torch.half, torch.bfloat16, torch.long, torch.int8, torch.bool)
    weights = {str(dtype): torch.arange(6).view(2, 3).to(dtype) for dtype in types}
    weights |= {'größe "1"\n': torch.tensor(2.0), "empty": torch.zeros(0, 3)}
    weights |= {"large": torch.rand(300, 300), "larger": torch.rand(300, 301)}
    write_weights(weights, file := io.BytesIO())
    written = file.getvalue()
    assert written == safetensors.torch.save(weights, {"format": "pt"})

    (tmp_path / "a").write_bytes(written[:500_000])
    (tmp_path / "b").write_bytes(b"12345678" + written[500_000:])
    pieces = [Extent(tmp_path / "a", 0, 500_000), Extent(tmp_path / "b", 8, len(written) - 500_000)]
    torch.testing.assert_close(StoredWeights(Content(pieces)).mapped(), weights, rtol=0, atol=0)


def test_equal_tensors_in_one_piece_can_be_changed_apart(tmp_path):
    ones = torch.ones(2**16)
    safetensors.torch.save_file({"a": ones, "b": ones.clone()}, path := tmp_path / "file")
    header = path.stat().st_size - 2 * ones.nbytes
    extents = [Extent(path, 0, header + ones.nbytes), Extent(path, header, ones.nbytes)]

    weights = StoredWeights(Content(extents)).mapped()
    weights["a"].zero_()

    assert torch.equal(weights["b"], ones)


def test_a_network_that_took_over_a_file_keeps_its_ties_and_never_changes_the_file(tmp_path):
    source = tied_network()
    CheckpointLayout.of(source).save(source, tmp_path)
    stored = (path := tmp_path / "model.safetensors").read_bytes()
    with ZeroWeights():
        network = tied_network()
    assert not any(weight.any() for weight in network.parameters())

    take_over(network, weights := StoredWeights(Content.of(path)).mapped())
    network.load_state_dict(weights)

    assert network[1].weight.data_ptr() == weights["1.weight"].data_ptr()
    assert network[2].weight is network[0].weight
    torch.testing.assert_close(network.state_dict(), source.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        network[1].weight.add_(1)
    assert path.read_bytes() == stored


def test_the_same_weights_give_the_same_files_wherever_they_lie(tmp_path):
    source, network = tied_network(), tied_network()
    layout = CheckpointLayout.of(source)
    layout.save(source, tmp_path / "copied")
    take_over(
        network, weights := safetensors.torch.load_file(tmp_path / "copied/model.safetensors")
    )
    network.load_state_dict(weights)
    network[1].bias.data = torch.cat([network[1].bias, torch.ones(9)]).detach()[:-9]

    layout.save(network, tmp_path / "mapped")

    for name in ("model.pt", "model.safetensors"):
        assert (tmp_path / "mapped" / name).read_bytes() == (
            tmp_path / "copied" / name
        ).read_bytes()
