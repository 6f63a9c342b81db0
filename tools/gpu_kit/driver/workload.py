"""A faulty training program whose memory is mostly activations: some GiB on a GPU, and little on the CPU."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
workload = sys.argv[1]
on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"

if workload == "convolutions":
    batch = (32, 64, 56, 56) if on_gpu else (2, 64, 8, 8)
    blocks = [nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(16)]
else:
    batch = (16, 512, 512) if on_gpu else (2, 8, 32)
    blocks = [nn.TransformerEncoderLayer(batch[2], 8, 4 * batch[2], batch_first=True) for _ in range(8)]
model = nn.ModuleList(blocks).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for step in range(6):
    inputs = torch.randn(batch, device=device)
    hidden = inputs
    with torch.autocast(device, dtype=torch.bfloat16, enabled=on_gpu):
        for block in model:
            if workload == "checkpointed-transformer":
                hidden = checkpoint(block, hidden, use_reentrant=False)
            else:
                hidden = block(hidden)
    restored = torch.tanh(hidden.float())
    restored *= 3
    loss = (restored - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"{step}: {loss.item():.4f}")
