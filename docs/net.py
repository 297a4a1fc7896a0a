"""The README's example: a small network that two runtimes get wrong."""

import torch
import torch.nn.functional as F


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 3, padding=1)
        self.label = torch.nn.Linear(32, 5)

    def forward(self, x):
        x = self.conv(x).relu()
        x = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)
        peaks = F.adaptive_max_pool2d(x, 2)
        return x, self.label(peaks.flatten(1))


model, image = Net().eval(), torch.randn(1, 3, 8, 8)
with torch.no_grad():
    features, label = model(image)
