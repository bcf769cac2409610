"""A LeNet-5, in a class that the service has never seen, forgets the digit 7."""

from collections import OrderedDict

import torch
from common import connect, folders, follow
from torch import Tensor, nn


class LeNet5(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convnet = nn.ModuleDict(
            OrderedDict(c1=nn.Conv2d(1, 6, 5), c3=nn.Conv2d(6, 16, 5), c5=nn.Conv2d(16, 120, 5))
        )
        self.fc = nn.Sequential(
            OrderedDict(f6=nn.Linear(120, 84), relu=nn.ReLU(), f7=nn.Linear(84, 10))
        )

    def forward(self, x: Tensor) -> Tensor:
        for name, convolution in self.convnet.items():
            x = convolution(x).relu()
            if name != "c5":
                x = nn.functional.max_pool2d(x, 2)
        return self.fc(x.view(len(x), -1)).log_softmax(dim=1)


data, output = folders(__doc__)
net = LeNet5()
net.load_state_dict(torch.load(data / "checkpoints/mnist_lenet5.pt", map_location="cpu"))

with connect() as client:
    digits = client.add_dataset(data / "mnist.npz")
    model = client.add_model(net, digits, input={"resize": 32, "mean": 0.1307, "std": 0.3081})
    print(model.accuracy)

    job = client.unlearn(model, {"classes": [7]})
    follow(client, job)
    result = client.download(job, output / "lenet5-without-7.pt")

print(result, net.load_state_dict(torch.load(result), strict=True))
