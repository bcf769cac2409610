"""What users write in `forward` either travels unchanged, or is refused by its cause."""

import random
import threading

import einops
import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import Variable
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.folding import folded
from unlearnd.graph.trace.describe import describe
from unlearnd.graph.trace.refusals import Untraceable


class Habit(nn.Module):
    def __init__(self, habit=lambda m, x: x, **parts):
        super().__init__()
        self.hidden, self.head, self.habit = nn.Linear(8, 8), nn.Linear(8, 4), habit
        self.register_buffer("seen", torch.zeros(8), persistent=False)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.head(self.habit(self, self.hidden(x)))


class Whole(Habit):
    def forward(self, x):
        return self.habit(self, x)


def loaded(module, folder):
    torch.save(module.state_dict(), folder / "weights")
    return ModelFactory(describe(module, (8,), 4), Preprocessing(), (8,), 4).load(
        folder / "weights"
    )


def changed(change):
    change((module := Habit()).hidden)
    return module


@torch.fx.wrap
def drop_rows(x, training):
    return x * torch.empty(len(x), 1).bernoulli_(0.8).div_(0.8) if training else x


def normalised(_, x):
    """As torchvision's `Normalize` does it."""
    mean, std = (torch.as_tensor(v, dtype=x.dtype, device=x.device) for v in ([0.5], range(1, 9)))
    return x if (std == 0).any() else x.clone().sub_(mean).div_(std)


def guarded(_, x):
    assert x.isfinite().all()
    if x.isnan().any():
        raise ValueError("NaN")
    return x if isinstance(x, torch.Tensor) else -x


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, gradient):
        [x] = context.saved_tensors
        return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class Reversal(Swish):
    @staticmethod
    def backward(context, gradient):
        return -gradient


class NormAct(nn.BatchNorm1d):
    def __init__(self):
        super().__init__(8)
        self.act = nn.ReLU()

    def forward(self, x):
        if self.training:
            self.num_batches_tracked.add_(1)
        statistics = self.running_mean, self.running_var
        return self.act(F.batch_norm(x, *statistics, self.weight, self.bias, self.training))


class Standardised(nn.Conv1d):
    def forward(self, x):
        return F.conv1d(F.pad(x[:, None], (1, 1)), self.weight - self.weight.mean())[:, 0]


HABITS = {
    "torch.fx.wrap": lambda: Habit(lambda m, x: drop_rows(x, m.training)),
    "Variable": lambda: Habit(lambda m, x: x + Variable(x.data.new(x.size(0), 8).fill_(2))),
    "einops": lambda: Habit(lambda m, x: einops.rearrange(x, "b (h w) -> b (w h)", h=2)),
    "Normalize": lambda: Habit(normalised),
    "guards": lambda: Habit(guarded),
    "autograd function": lambda: Habit(lambda m, x: Swish.apply(x)),
    "norm's subclass": lambda: Habit(lambda m, x: m.norm(x), norm=NormAct()),
    "convolution's subclass": lambda: Habit(lambda m, x: m.conv(x), conv=Standardised(1, 1, 3)),
    "range of rows": lambda: Habit(lambda m, x: x * x[range(len(x)), x.argmax(1)][:, None]),
    "batch size": lambda: Habit(lambda m, x: x.reshape(2 * len(x), 4).relu().view(len(x), 8)),
    "spectrum": lambda: Habit(lambda m, x: torch.fft.fft(x).real),
    "hook": lambda: changed(lambda layer: layer.register_forward_hook(lambda _, x, y: y / 2)),
    "pruning": lambda: changed(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "weight norm": lambda: changed(parametrizations.weight_norm),
}


@pytest.mark.parametrize("name", HABITS)
def test_a_habit_gives_the_modules_outputs_on_a_larger_batch_and_its_keys_back(name, tmp_path):
    module, x = HABITS[name]().eval(), torch.randn(19, 8)
    model, layout = loaded(module, tmp_path)
    torch.testing.assert_close(model(x), expected := module(x))
    module.load_state_dict(layout.export(model.network), strict=True)
    torch.testing.assert_close(module(x), expected)


def test_a_norms_subclass_is_a_batch_norm_to_the_engine(tmp_path):
    model, _ = loaded(HABITS["norm's subclass"](), tmp_path)
    x, norm = torch.randn(9, 8), model.network.norm
    model.start_training("frozen")
    model(x)
    assert not norm.running_mean.any()
    model.start_training()
    model(x)
    assert norm.running_mean.all()
    quicker = folded(model.eval(), x)
    assert not quicker.batch_norms()
    torch.testing.assert_close(quicker(x), model(x))


def test_a_forward_that_names_a_gpu_is_traced_without_one(tmp_path):
    def habit(_, x):
        return x + torch.ones(len(x), 8).cuda() + torch.arange(8, device="cuda:1").to("cuda")

    module, x = Habit(habit), torch.randn(9, 8)
    expected = module.head(module.hidden(x) + 1 + torch.arange(8))
    torch.testing.assert_close(loaded(module, tmp_path)[0](x), expected)


@pytest.mark.parametrize("pair", [lambda *a: a, lambda *a: a[::-1], lambda a, b: {"a": a, "b": b}])
def test_an_auxiliary_head_is_not_trained_and_counts_as_unused(pair, tmp_path):
    def habit(m, x):
        x = m.hidden(x)
        return pair(m.head(x), m.aux(x)) if m.training else m.head(x)

    module, x = Whole(habit, aux=nn.Linear(8, 4)), torch.randn(9, 8)
    model, _ = loaded(module, tmp_path)
    torch.testing.assert_close(model.train()(x), module.eval()(x))
    assert trace(model, x).unused == ["aux.weight", "aux.bias"]


def test_the_dataflow_of_a_layer_that_reads_a_learnt_query_is_followed(tmp_path):
    query = nn.Parameter(torch.randn(1, 8))
    module = Habit(lambda m, x: x * m.hidden(m.query.expand(len(x), 8)), query=query)
    model, _ = loaded(module, tmp_path)
    assert trace(model, torch.randn(9, 8)).cuts[-1].layer == "head"
    assert all(parameter.requires_grad for parameter in model.parameters())


class Versioned(Habit):
    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *others):
        assert metadata["version"] == 2
        super()._load_from_state_dict(state, prefix, metadata, *others)


@pytest.mark.parametrize("wrap", [lambda module: module, nn.DataParallel, nn.Sequential])
def test_a_download_has_the_version_that_a_class_asks_of_it(wrap, tmp_path):
    model, layout = loaded(wrap(Versioned()), tmp_path)
    layout.save(model.network, tmp_path)
    wrap(Versioned()).load_state_dict(torch.load(tmp_path / "model.pt"), strict=True)


def last_state(m, ids):
    lengths, order = (ids != 0).sum(1).sort(descending=True)
    _, last = m.gru(pack_padded_sequence(m.words(ids)[order], lengths.tolist(), batch_first=True))
    return m.head(last[0][order.argsort()])


def mean_state(m, ids):
    packed = pack_padded_sequence(m.words(ids), (ids != 0).sum(1).cpu(), True, False)
    states, lengths = pad_packed_sequence(m.gru(packed)[0], batch_first=True)
    real = torch.arange(states.size(1)) < lengths[:, None]
    return m.head((states * real[..., None]).sum(1) / lengths[:, None])


@pytest.mark.parametrize("habit", [last_state, mean_state])
def test_sequences_are_packed_by_each_batchs_own_lengths(habit, tmp_path):
    module = Whole(habit, words=nn.Embedding(20, 3), gru=nn.GRU(3, 8, batch_first=True))
    model, _ = loaded(module, tmp_path)
    for longest in (3, 8):
        lengths = torch.randint(1, longest + 1, (11, 1))
        ids = torch.randint(1, 20, (11, 8)) * (torch.arange(8) < lengths)
        torch.testing.assert_close(model(ids), module(ids))


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {"version": 1}


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Habit(lambda m, x: x if x.sum() > 0 else -x), r"use torch.where.*x\.sum\(\) > 0"),
        (Habit(lambda m, x: x * x.max().item()), r"Tensor.item takes.*test_habits.py, line"),
        (Habit(lambda m, x: torch.tensor(x.detach().numpy())), "hands a tensor to numpy"),
        (Habit(lambda m, x: torch.stack(list(x))), "depends on the batch size"),
        (Habit(lambda m, x: x.digamma()), r"digamma is not an operation.*x\.digamma\(\)"),
        (Habit(lambda m, x: x * random.random()), "random numbers from Python's `random`"),
        (Habit(lambda m, x: x * np.random.rand()), "random numbers from `numpy.random`"),
        (Habit(lambda m, x: x + m.seen.add_(x.detach().mean(0))), "`forward` changes seen"),
        (Habit(lambda m, x: Reversal.apply(x)), "gradient of hidden.weight.*'Reversal'"),
        (Habit(lambda m, x: x.half().float()), "half precision"),
        (Habit(lambda m, x: nn.Linear(8, 8)(x)), "makes a new layer"),
        (Habit(lambda m, x: m.more[0](x), more=[nn.Linear(8, 8)]), "nn.ModuleList"),
        (Habit(lambda m, x: x[:, :5]), r"rows of shape \(8,\).*set `input`"),
        (Habit(lambda m, x: m.conv(x), conv=nn.Conv2d(1, 1, 1)), "`picture_size`"),
        (Habit(lock=threading.Lock()), "remove the attribute"),
        (Habit(part=nn.LazyLinear(3)), "part is a lazy layer"),
        (Habit(part=WithExtraState(1, 1)), "part saves extra state"),
        (Whole(lambda m, x: m.head(x).argmax(1)), "return the logits"),
        (Whole(lambda m, x: m.head(x).detach()), "has no gradient"),
        (Whole(lambda m, x: m.head(x).sum() if m.training else m.head(x)), "in both modes"),
        (nn.Bilinear(8, 8, 4), "needs 'input1', 'input2'. Say in `inputs`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_traced_is_refused_with_its_cause_and_the_way_out(module, cause):
    with pytest.raises(Untraceable, match=f"(?s)cannot be sent.*{cause}.*plugin"):
        describe(module, (8,), 4)
