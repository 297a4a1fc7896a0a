"""The README's example: an image classifier in bfloat16."""

import torch
import torch.nn.functional as F

conv = torch.nn.Conv2d(3, 16, 3, padding=1).bfloat16()
image = torch.rand(1, 3, 112, 112).bfloat16()
with torch.no_grad():
    x = F.max_pool2d(conv(image).relu(), 2)
    x = F.adaptive_avg_pool2d(x.sigmoid(), 1)
print(x.shape)
