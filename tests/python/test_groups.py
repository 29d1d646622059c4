"""Groups on buffers. The ranks are threads, which also shows that waits release the GIL."""

import array
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from conftest import PATIENCE, Spawn, free_port, output_of, python

import dataflag

RANKS = 3
NUMBERS = ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def on_every_rank(window: Any, work: Callable[[dataflag.Group], None]) -> None:
    def rank_main(rank: int) -> None:
        with dataflag.Group(window, rank, RANKS, timeout=PATIENCE) as group:
            work(group)

    with ThreadPoolExecutor(RANKS) as pool:
        ranks = [pool.submit(rank_main, rank) for rank in range(RANKS)]
    errors = [error for rank in ranks if (error := rank.exception())]
    if errors:
        raise ExceptionGroup("ranks failed", errors)


def data_of(rank: int, dtype: str, count: int = 11) -> Any:
    return np.random.default_rng(rank).integers(0, 4, count).astype(dtype)


def test_reductions(path: Path) -> None:
    def work(group: dataflag.Group) -> None:
        own = dataflag.part(11, RANKS, group.rank)
        for dtype in NUMBERS:
            every = np.stack([data_of(rank, dtype) for rank in range(RANKS)])
            for op in ("sum", "prod", "min", "max"):
                expected = getattr(every, op)(0)
                data = data_of(group.rank, dtype)
                data.flags.writeable = False
                out = np.zeros(len(own), dtype)
                group.reduce_scatter(data, out, op=op)
                assert (out == expected[own]).all()
                out = np.zeros_like(data)
                group.reduce(data, out, root=1, op=op)
                assert (out == (expected if group.rank == 1 else 0)).all()
                data = data.copy()
                group.all_reduce(data, op=op)
                assert (data == expected).all()
        # 1.0, 2.0 and 3.0 in bfloat16, which NumPy lacks.
        bits = array.array("H", [[0x3F80, 0x4000, 0x4040][group.rank]])
        group.all_reduce(bits, op="avg", dtype="bfloat16")
        assert bits[0] == 0x4000

    on_every_rank(path, work)


@pytest.mark.parametrize("dtype", ["f4", "i2", "?", "c16", ">i4"])
def test_any_type_is_moved(dtype: str, path: Path) -> None:
    def work(group: dataflag.Group) -> None:
        rank = group.rank
        count = 12 if dtype == "c16" else 11
        every = [data_of(other, dtype, count) for other in range(RANKS)]
        parts = [dataflag.part(count, RANKS, other) for other in range(RANKS)]
        whole = np.concatenate([data[part] for data, part in zip(every, parts, strict=True)])
        data, own = every[rank], parts[rank]

        out = np.zeros_like(data)
        group.all_gather(data[own], out)
        assert (out == whole).all()
        out = np.zeros(count if rank == 2 else 0, dtype)
        group.gather(data[own], out, root=2)
        assert rank != 2 or (out == whole).all()
        out = np.zeros(len(own), dtype)
        group.scatter(data if rank == 1 else b"", out, root=1)
        assert (out == every[1][own]).all()
        out = data.copy()
        group.broadcast(out, root=2)
        assert (out == every[2]).all()
        group.sendrecv(data, out, to=(rank + 1) % RANKS, source=(rank - 1) % RANKS)
        assert (out == every[rank - 1]).all()
        out = np.zeros(RANKS * len(own), dtype)
        group.alltoall(data, out)
        assert (out == np.concatenate([theirs[own] for theirs in every])).all()
        out = np.zeros(RANKS * rank, dtype)
        group.alltoallv(data[:3], out, [0, 1, 2], [rank] * RANKS)
        start = [0, 0, 1][rank]
        assert (out == np.concatenate([theirs[start : start + rank] for theirs in every])).all()

    on_every_rank(path, work)


def test_bad_arguments_are_refused_and_the_group_goes_on(path: Path) -> None:
    def work(group: dataflag.Group) -> None:
        data = np.ones(8, np.float32)
        refusals: list[tuple[Any, Any, type[Exception]]] = [
            ([1.0], {}, TypeError),
            (bytes(8), {}, TypeError),
            (np.ones(8, np.int16), {}, TypeError),
            (np.ones(8, ">f4"), {}, TypeError),
            (data, {"out": np.ones(8, np.int32)}, TypeError),
            (data[::2], {}, ValueError),
            (data[:4], {"out": data[2:6]}, ValueError),
            (data, {"out": np.ones(7, np.float32)}, ValueError),
            (data.view(np.uint8)[1:5], {"dtype": "float"}, ValueError),
            (bytearray(3), {"dtype": "half"}, ValueError),
            (data, {"op": "median"}, ValueError),
        ]
        for buffer, options, error in refusals:
            with pytest.raises(error):
                group.all_reduce(buffer, **options)
        for root in (-1, RANKS):
            with pytest.raises(dataflag.UsageError):
                group.broadcast(data, root=root)
        with pytest.raises(dataflag.UsageError, match="divide evenly"):
            group.all_gather(np.ones(4, np.complex128))
        group.all_reduce(data)
        assert (data == RANKS).all()
        group.close()
        with pytest.raises(dataflag.Closed):
            group.barrier()

    on_every_rank(path, work)


def test_a_call_after_a_refusal_does_not_pair_with_the_peers_present_one(path: Path) -> None:
    def work(group: dataflag.Group) -> None:
        if group.rank == 0:
            with pytest.raises(TypeError):
                group.all_reduce(bytes(4))
        with pytest.raises(dataflag.UsageError, match="disagree"):
            group.all_reduce(bytearray(4))

    on_every_rank(path, work)


@pytest.mark.parametrize("by_expert", [False, True])
def test_experts_match_a_plain_loop(by_expert: bool, path: Path) -> None:
    def work(group: dataflag.Group) -> None:
        random = np.random.default_rng(group.rank)
        tokens = random.random((5, 4), np.float32)
        choices = random.integers(-1, 7, (5, 2))
        weights = random.random((5, 2), np.float32)
        rows = np.zeros((RANKS * choices.size, 4), np.float32)
        with pytest.raises(dataflag.UsageError, match="expert"):
            group.dispatch(tokens, choices + 8, rows, experts=7)
        got = group.dispatch(tokens, choices, rows, experts=7, by_expert=by_expert)
        experts = [expert for _, _, expert in got.origins]
        assert got.counts == [experts.count(it) for it in dataflag.part(7, RANKS, group.rank)]
        assert not by_expert or experts == sorted(experts)
        # Expert e multiplies by e + 1, which makes 0 of the choice of none.
        rows[: len(got)] *= np.array(experts, np.float32)[:, None] + 1
        out = np.zeros_like(tokens)
        group.combine(got, rows, weights, out)
        assert np.allclose(out, tokens * (weights * (choices + 1)).sum(1, keepdims=True))

    on_every_rank(path, work)


def test_a_group_at_an_address_splits() -> None:
    def work(group: dataflag.Group) -> None:
        half = group.split(None if group.rank == 1 else 0, -group.rank % RANKS)
        assert (half is None) == (group.rank == 1)
        if half is not None:
            ranks = array.array("i", [group.rank] * 2)
            half.all_gather(ranks)
            assert list(ranks) == [0, 2]

    on_every_rank(f"net:127.0.0.1:{free_port()}", work)


def test_a_launched_group_names_the_rank_that_died(spawn: Spawn) -> None:
    code = """
group = dataflag.Group()
if group.rank == 1:
    os._exit(0)
try:
    group.barrier()
except dataflag.PeerError as error:
    print(error.rank, error)
"""
    job = {"WORLD_SIZE": 2, "MASTER_PORT": free_port()}
    ranks = [spawn(*python(code), RANK=rank, **job) for rank in range(2)]
    assert output_of(ranks[0]).startswith("1 rank 1 is gone")


def test_a_barrier_times_out(path: Path, spawn: Spawn) -> None:
    spawn(
        sys.executable,
        "-c",
        f"import dataflag as d, time; g = d.Group('{path}', 1, 2); time.sleep(600)",
    )
    with dataflag.Group(path, 0, 2) as group, pytest.raises(dataflag.Timeout, match="rank 1"):
        group.barrier(0.05)
