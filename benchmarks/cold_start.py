"""The time from a new process to the end of its first training step, beside PyTorch's."""

import os
import subprocess
import sys
import tempfile

from .timing import race

OURS = """
import numpy as np
import cudnngraph as cg
b = cg.Builder("cpu", seed=0)
x = b.input((16, 1, 32, 32))
h = cg.CompressionModule(b, [8, 8], kernel=4)(x)
net = cg.Network(x, b.deconv(1, 4, stride=2, padding=1)(h), loss="mse")
batch = np.ones(x.shape, np.float32)
float(net.train_step(batch, batch))
"""

TORCH = """
import torch
from torch import nn
down = nn.ModuleList(nn.Conv2d(1, 8, 4, 2, padding, dilation) for padding, dilation in ((1, 1), (4, 3)))
up = nn.ConvTranspose2d(16, 1, 4, 2, 1)
optimizer = torch.optim.Adam([*down.parameters(), *up.parameters()])
batch = torch.ones(16, 1, 32, 32)
h = nn.functional.leaky_relu(torch.cat([branch(batch) for branch in down], 1))
nn.functional.mse_loss(up(h), batch).backward()
optimizer.step()
"""


def run(program: str) -> None:
    with tempfile.TemporaryDirectory() as cache:  # empty, so that our time includes tuning
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"CUDNNGRAPH_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    best = race({"ours": lambda: run(OURS), "theirs": lambda: run(TORCH)}, rounds=2)
    print(f"{best['ours']:.2f} s against PyTorch's {best['theirs']:.2f} s: {best['ours'] / best['theirs']:.2f} of it")
