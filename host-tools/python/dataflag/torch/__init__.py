"""Importing this registers the backend "dataflag" of torch.distributed.

    import dataflag.torch
    torch.distributed.init_process_group("dataflag")

| module | job |
|---|---|
| `_process_group` | torch's calls, as operations on flat tensors |
| `_tensors` | making tensors flat, and putting results back |
| `_scheduler` | where and when an operation runs |
| `_engines` | those operations on the host's group and on the GPU's |
| `_mailbox` | send and recv, on a link to each peer |
| `_meeting` | finding the other ranks through torch's store |
| `_work` | operations in the background |
"""

import torch.distributed as _dist

from ._process_group import create as _create

_dist.Backend.register_backend("dataflag", _create, extended_api=True, devices=["cpu", "cuda"])
