"""The products by oneDNN, and the doubt of a language model, against torch's own formulas."""

import pytest
import torch
from torch.nn import functional as F

from unlearnd.engine.models import products
from unlearnd.engine.models.causal.doubt import odds_and_entropy

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def with_gradients(outputs, inputs):
    torch.manual_seed(1)
    return outputs, *torch.autograd.grad(outputs, inputs, torch.randn(outputs.shape))


@needs_onednn
@pytest.mark.parametrize("sizes", [(96, 320), (320, 96)])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x, weight, bias: F.linear(x, weight, bias),
        lambda x, weight, bias: F.linear(x.transpose(0, 1), weight) + bias,
        lambda x, weight, bias: torch.addmm(bias, x.flatten(0, 1), weight.T.contiguous()),
    ],
    ids=["linear", "strided", "gpt2"],
)
def test_a_product_by_onednn_is_torchs_with_its_gradients(monkeypatch, layer, sizes):
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    calls, product = [], products._product
    monkeypatch.setattr(products, "_product", lambda *a: calls.append(1) or product(*a))
    torch.manual_seed(0)
    shapes = (4, 50, sizes[1]), sizes, sizes[:1]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with products.fast_products():
        ours = with_gradients(layer(*inputs), inputs)
    assert len(calls) == 3
    torch.testing.assert_close(ours, with_gradients(layer(*inputs), inputs), atol=1e-3, rtol=1e-4)


def test_the_odds_and_the_entropy_are_exact_even_for_a_token_that_is_all_but_certain():
    torch.manual_seed(0)
    logits, tokens = 3 * torch.randn(6, 40), torch.arange(6)
    logits[0, 0], logits[1, 1], logits[2, 9] = 30, -30, -1e4
    logits.requires_grad_()
    log_p = logits.double().log_softmax(1)
    others = log_p.scatter(1, tokens[:, None], -torch.inf).logsumexp(1)
    plain = torch.stack([others - log_p[range(6), tokens], -(log_p.exp() * log_p).sum(1)], 1)
    torch.testing.assert_close(
        with_gradients(odds_and_entropy(logits, tokens, tokens), [logits]),
        with_gradients(plain.float(), [logits]),
        atol=1e-4,
        rtol=1e-4,
    )
