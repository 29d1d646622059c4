"""Under torchrun, on 3 ranks: what the backend does besides giving Gloo's numbers."""

import os
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import dataflag.torch

RANK = int(os.environ["RANK"])


def objects() -> None:
    every: list[Any] = [None] * 3
    dist.all_gather_object(every, {"rank": RANK})
    assert every == [{"rank": rank} for rank in range(3)]
    dist.gather_object("x" * RANK, every if RANK == 1 else None, dst=1)
    dist.broadcast_object_list(every, src=1)
    assert every == ["", "x", "xx"]
    own: list[Any] = [None]
    dist.scatter_object_list(own, every, src=2)
    assert own == ["x" * RANK]
    if RANK == 0:
        dist.send_object_list([b"sent"], dst=2)
    if RANK == 2:
        dist.recv_object_list(own, src=0)
        assert own == [b"sent"]


def tags_and_any_source() -> None:
    if RANK != 0:
        sends = [dist.isend(torch.tensor([RANK, n]), 0, tag=n % 3) for n in range(6)]
        assert all(work is not None and work.wait() for work in sends)
        return
    got = torch.zeros(2, dtype=torch.int64)
    for tag, number in [(2, 2), (1, 1), (2, 5), (1, 4)]:
        for rank in (2, 1):
            dist.recv(got, rank, tag=tag)
            assert got.tolist() == [rank, number]
    sources = [(dist.recv(got, tag=0), *got.tolist()) for _ in range(4)]
    assert sorted(sources) == [(1, 1, 0), (1, 1, 3), (2, 2, 0), (2, 2, 3)]


def a_batch_of_transfers() -> None:
    sent, got = torch.full((1 << 20,), RANK), torch.zeros(1 << 20, dtype=torch.int64)
    batch = [
        dist.P2POp(dist.isend, sent, (RANK + 1) % 3),
        dist.P2POp(dist.irecv, got, (RANK - 1) % 3),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert (got == (RANK - 1) % 3).all()


def async_ops_overlap() -> None:
    first, second = torch.ones(1 << 18), torch.ones(1)
    # The others call only when rank 0's call has returned, and end theirs while it waits elsewhere.
    if RANK != 0:
        dist.recv(torch.zeros(1), 0)
    work = dist.all_reduce(first, async_op=True)
    doubled = work.get_future().then(lambda future: future.value()[0] * 2)
    if RANK == 0:
        assert not work.is_completed()
        with pytest.raises(dataflag.Timeout):
            work.wait(timedelta(milliseconds=1))
        for rank in (1, 2):
            dist.send(torch.zeros(1), rank)
        dist.recv(torch.zeros(1), 1)
    if RANK == 1:
        work.wait()
        dist.send(torch.zeros(1), 0)
    dist.all_reduce(second)
    assert work.is_completed()
    assert (doubled.wait() == 6).all() and second == 3


def a_callback_waits_for_a_collective() -> None:
    def again(future: Any) -> Any:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    for _ in range(20):
        twice = dist.all_reduce(torch.ones(2), async_op=True).get_future().then(again)
        dist.barrier()
        assert twice.wait().tolist() == [9, 9]


def unusual_tensors() -> None:
    parameter = torch.nn.Parameter(torch.ones(2, 3).t())
    with torch.inference_mode():
        frozen = torch.ones(4)[::2]
    for tensor in (parameter, frozen, torch.tensor(1.0), torch.ones(2, dtype=torch.int16)):
        dist.all_reduce(tensor, async_op=True).wait()
        assert (tensor == 3).all()
    whole = torch.arange(3.0) * (RANK + 1)
    dist.reduce_scatter_tensor(whole[RANK : RANK + 1], whole)
    dist.all_gather_into_tensor(whole, whole[RANK : RANK + 1])
    assert whole.tolist() == [0, 6, 12]
    uneven = [torch.zeros(rank) for rank in range(3)]
    dist.all_gather(uneven, torch.full((RANK,), float(RANK)))
    assert torch.cat(uneven).tolist() == [1, 2, 2]
    world: Any = dist.group.WORLD
    assert functional.all_reduce(torch.ones(2), "sum", world).tolist() == [3, 3]
    assert functional.all_gather_tensor(torch.tensor([RANK]), 0, world).tolist() == [0, 1, 2]


def refusals() -> None:
    calls = {
        "sparse": lambda: dist.all_reduce(torch.ones(2).to_sparse()),
        "meta": lambda: dist.all_reduce(torch.ones(2, device="meta")),
        "BAND": lambda: dist.all_reduce(torch.ones(2), dist.ReduceOp.BAND),
        "float8": lambda: dist.all_reduce(torch.ones(2).to(torch.float8_e5m2)),
        "length": lambda: dist.all_gather_into_tensor(torch.ones(4), torch.ones(1)),
        "divide": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4)),
    }
    for message, call in calls.items():
        with pytest.raises(dataflag.UsageError, match=message):
            call()
    if RANK == 0:
        dist.send(torch.ones(2), 1)
    if RANK == 1:
        with pytest.raises(dataflag.UsageError, match="sent 8 B"):
            dist.recv(torch.ones(3), 0)


def groups_and_their_timeouts() -> None:
    group = dist.new_group([0, 2], timeout=timedelta(seconds=3))
    if RANK != 1:
        data = torch.tensor([RANK + 1])
        dist.all_reduce(data, group=group)
        assert data == 4
    if RANK == 0:
        receiving = dist.irecv(data, 2, group)
        assert receiving is not None
        with pytest.raises(dataflag.Timeout, match="rank 1"):
            receiving.wait(timedelta(milliseconds=10))
        with pytest.raises(dataflag.Timeout, match=r"rank 1 has not called.*global rank 2"):
            dist.all_reduce(data, group=group)


def main() -> None:
    # The second group finds the first one's keys in the store.
    dist.init_process_group("dataflag")
    dist.destroy_process_group()
    dist.init_process_group("dataflag")
    for check in (
        objects,
        tags_and_any_source,
        a_batch_of_transfers,
        async_ops_overlap,
        a_callback_waits_for_a_collective,
        unusual_tensors,
        refusals,
        groups_and_their_timeouts,
    ):
        check()
        dist.barrier()
    # It ends without `destroy_process_group`, as many scripts do.
    if RANK == 0:
        print("the backend behaves")


if __name__ == "__main__":
    main()
