"""One of 3 ranks, of which rank 2 is killed. The others print what each kind of call raises."""

import os
import signal
from collections.abc import Callable

import torch
import torch.distributed as dist

import dataflag.torch  # noqa: F401

dist.init_process_group("dataflag")
rank = dist.get_rank()
groups = [dist.new_group() for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
data = torch.ones(2)
if rank == 2:
    for other in (0, 1):
        dist.send(data, other, groups[2])
else:
    dist.recv(data, 2, groups[2])
dist.barrier()
if rank == 2:
    os.kill(os.getpid(), signal.SIGKILL)

calls: dict[str, Callable[[], object]] = {
    "all_reduce": lambda: dist.all_reduce(data, group=groups[0]),
    "async": lambda: dist.all_reduce(data, group=groups[1], async_op=True).wait(),
    "recv on an open link": lambda: dist.recv(data, 2, groups[2]),
    "first recv": lambda: dist.recv(data, 2, groups[3]),
    "DDP": lambda: model(data).sum().backward(),
}
for name, call in calls.items():
    try:
        call()
    except RuntimeError as error:
        print(f"{name}: {str(error).splitlines()[0]}", flush=True)
# Rank 0 serves the store, and neither may leave while the other still looks for the dead rank.
dist.all_reduce(data, group=dist.new_group([0, 1], use_local_synchronization=True))
