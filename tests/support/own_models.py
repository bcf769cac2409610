"""Networks as users write them, with nothing from the service."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Mlp(nn.Module):
    def __init__(self, features=8, classes=4):
        super().__init__()
        self.head = nn.Linear(32, classes)  # listed first, run last
        self.body = nn.Sequential(nn.Linear(features, 32), nn.BatchNorm1d(32), nn.GELU())
        self.unused = nn.Linear(3, 3)

    def forward(self, x, return_features=False):
        features = self.body(x.view(len(x), -1))
        return features if return_features else self.head(features)


class DropoutCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 3)
        self.drop = nn.Dropout2d(0.25)
        self.fc1, self.fc2 = nn.Linear(24, 16), nn.Linear(16, 4)

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv1(x), 2), inplace=True)
        x = F.max_pool2d(self.drop(self.conv2(x)), 2).relu().view(-1, 24)
        x = F.dropout(F.relu(self.fc1(x)), 0.5, training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


class Encoder(nn.Module):
    def __init__(self, words=20, width=16, classes=4):
        super().__init__()
        self.embed = nn.Embedding(words, width, padding_idx=0)
        self.cls_token = nn.Parameter(torch.randn(1, 1, width))
        self.register_buffer("positions", torch.arange(64 * width).view(1, 64, width).sin())
        layer = nn.TransformerEncoderLayer(width, 2, 32, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, norm=nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, tokens):
        x = self.embed(tokens) * math.sqrt(self.embed.embedding_dim)
        x = torch.cat([self.cls_token.expand(x.size(0), -1, -1), x], dim=1)
        padding = F.pad(tokens == 0, (1, 0), value=False)
        x = self.encoder(x + self.positions[:, : x.size(1)], src_key_padding_mask=padding)
        return self.head(x[:, 0])


class HandwrittenAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.qkv = nn.Conv2d(1, 8, 4, 4), nn.Linear(8, 24)
        self.position = nn.Embedding(16, 8)
        self.attention = nn.MultiheadAttention(8, 2, dropout=0.1, batch_first=True)
        self.gamma, self.head = nn.Parameter(torch.ones(8)), nn.Linear(8, 4)

    def forward(self, x):
        assert x.shape[1] == 1, "grey pictures only"
        x = self.patches(x).flatten(2).transpose(1, 2)
        batch, length, width = x.shape
        x = x + self.position(torch.arange(length, device=x.device))
        q, k, v = (
            part.view(batch, length, 2, -1).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)
        )
        scores = q @ k.transpose(-2, -1) / width**0.5
        later = torch.ones(length, length).triu(1).bool()
        mixed = scores.masked_fill(later, float("-inf")).softmax(-1) @ v
        x = x + self.gamma * mixed.transpose(1, 2).reshape(*x.shape[:2], -1)
        x, _ = self.attention(x, x, x)
        return {"logits": self.head(x.mean(1)), "tokens": x}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 5, 2, batch_first=True, dropout=0.2, bidirectional=True)
        self.cell, self.out = nn.GRUCell(10, 6), nn.Linear(6, 1)

    def forward(self, x):
        start = torch.zeros(4, x.size(0), 5).to(x.device)
        steps, _ = self.lstm(x, (start, start))
        state = x.new_zeros(x.size(0), 6)
        for step in range(steps.size(1)):
            state = self.cell(steps[:, step], state)
        return torch.sigmoid(self.out(state)).squeeze()


class Aliasing(nn.Module):
    """Each of its habits is one that plain torch.fx gets wrong in silence."""

    def __init__(self):
        super().__init__()
        self.first, self.frozen = nn.Linear(8, 8), nn.Linear(8, 8)
        self.norm, self.head = nn.BatchNorm1d(8), nn.Linear(8, 4)
        self.shift = torch.linspace(0, 1, 8)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self

    def forward(self, x):
        x -= self.shift
        with torch.no_grad():
            fixed = self.frozen(x)
        hidden = alias = self.first(x)
        hidden += fixed
        total = torch.zeros(1, 8)
        total += self.first.bias
        if self.training:
            hidden = hidden + torch.randn(8)
        self.last_features = self.norm(alias + hidden + total)
        return self.last_features, self.head(self.last_features)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.again = nn.Linear(8, 8), nn.Linear(8, 8)
        self.again.weight = self.encode.weight
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))] * 2)
        self.prototypes = nn.Parameter(torch.randn(4, 8))

    def forward(self, x):
        x = self.again(self.encode(x).tanh())
        for block in self.blocks:
            x = block(x).relu() + x
        return 8 * F.linear(F.normalize(x), F.normalize(self.prototypes))


class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleDict({"job title": nn.Embedding(5, 3), "land": nn.Embedding(7, 3)})
        self.out = nn.Linear(8, 4)

    def forward(self, x):
        if x.dim() == 1:
            x = x[None]
        codes = [table(x[:, n].long()) for n, table in enumerate(self.tables.values())]
        return self.out(torch.cat([*codes, x[..., 2:]], 1)).softmax(-1)
