"""The backend of torch.distributed. The scripts beside this file hold the checks."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import ROOT, Spawn, free_port, output_of

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def leaves_no_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("DATAFLAG_DIR", str(tmp_path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    assert list(tmp_path.iterdir()) == []


def torchrun(spawn: Spawn, ranks: int, *script: object) -> str:
    flags = ["--master-addr", "127.0.0.1", "--master-port", free_port(), "--nproc-per-node", ranks]
    return output_of(spawn(sys.executable, "-m", "torch.distributed.run", *flags, *script))


@pytest.mark.parametrize(("ranks", "flags"), [(2, []), (3, []), (3, ["--hosts"])])
def test_it_agrees_with_gloo(ranks: int, flags: list[str], spawn: Spawn) -> None:
    assert "agrees with Gloo" in torchrun(spawn, ranks, HERE / "beside_gloo.py", *flags)


def test_its_behaviour(spawn: Spawn) -> None:
    assert "the backend behaves" in torchrun(spawn, 3, HERE / "behaviour.py")


def test_a_killed_rank_is_named(spawn: Spawn) -> None:
    # Without torchrun, which would end the other ranks before they could tell.
    job = {"WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    ranks = [spawn(sys.executable, HERE / "killed_rank.py", RANK=rank, **job) for rank in range(3)]
    for rank in ranks[:2]:
        lines = output_of(rank).splitlines()
        assert len(lines) == 5, lines
        assert all("rank 2" in line and "gone" in line for line in lines), lines


def test_the_training_example(spawn: Spawn) -> None:
    lines = torchrun(spawn, 2, ROOT / "examples/ddp_training.py").splitlines()
    first, last = (float(line.split()[-1]) for line in (lines[0], lines[-1]))
    assert last < first / 10
