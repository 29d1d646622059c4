"""Trains a small model under DistributedDataParallel.

torchrun --standalone --nproc-per-node 2 examples/ddp_training.py
"""

import torch
import torch.distributed as dist
from torch import nn

import dataflag.torch  # noqa: F401  (registers the backend)

dist.init_process_group("dataflag")
# Each rank draws its own batches. DDP starts them all from the weights of rank 0.
torch.manual_seed(dist.get_rank())
layers = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

for step in range(201):
    batch = torch.randn(32, 8)
    loss = nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        mean = loss.detach()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"step {step:3}: loss {mean:.4f}")

dist.destroy_process_group()
