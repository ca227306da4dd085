"""Models and data whose answers can be worked out by hand."""

import numpy as np
import torch
from torch import nn

# The class is whether the first of two values is above a half. At a distance of 0.1, the rows within 0.1 of that break.
FIRST = np.float32(np.r_[0.025:1:0.05])
X, Y = np.stack([FIRST, FIRST[::-1]], 1), (FIRST > 0.5).astype(int)
BREAKS = [8, 9, 10, 11]


class Line(nn.Module):
    def __init__(self, before=None, after=None, threshold=0.5):
        super().__init__()
        self.before, self.after = before or nn.Identity(), after or nn.Identity()
        self.hidden, self.out = nn.Linear(2, 1), nn.Linear(1, 2, bias=False)
        self.hidden.weight.data, self.hidden.bias.data = torch.tensor([[1.0, 0]]), torch.tensor([-threshold])
        self.out.weight.data = torch.tensor([[-5.0], [5.0]])

    def forward(self, x):
        return self.after(self.out(self.hidden(self.before(x))))


def holed(x):
    """NaN where the second value is below 0.02 or above 0.98, which the two rows at each end can reach."""
    return x + 0 * (0.48 - (x[:, 1:] - 0.5).abs()).sqrt()
