"""Proves the properties in formal/ with SymbiYosys, and shows that a seeded fault breaks each."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tools import HERE, SOURCES, elaborate

FORMAL = HERE / "formal"


@dataclass
class Proof:
    harness: str
    parameters: dict[str, int | str] = field(default_factory=dict)
    # The depth of an induction over the harness's own invariants. Without one, PDR finds the invariants.
    depth: int = 0

    def __str__(self) -> str:
        return "-".join([self.harness, *map(str, self.parameters.values())])


@dataclass
class Fault:
    proof: Proof
    property: str
    module: str
    right: str
    wrong: str

    def __str__(self) -> str:
        return f"{self.proof}-{self.property}"


OUTBOX, INBOX, CREDIT = Proof("outbox", depth=8), Proof("inbox", depth=3), Proof("credit", depth=4)
SENDERS = {protocol: Proof("sender", {"PROTOCOL": protocol}) for protocol in ("ll", "line", "sentinel", "checksum", "signal")}
DECODERS = {
    protocol: Proof("decoder", {"PROTOCOL": protocol, "DATA_WIDTH": width, "SLOT_SIZE": size})
    for protocol, width, size in [
        ("ll", 32, 12),
        ("line", 256, 100),
        ("sentinel", 512, 100),
        ("checksum", 256, 60),
        ("signal", 256, 60),
    ]
}

FAULTS = [
    Fault(OUTBOX, "aw_stable", "outbox", "if (m_axi_awready) m_axi_awvalid <= 0;", "m_axi_awvalid <= 0;"),
    Fault(OUTBOX, "w_stable", "outbox", "(m_axi_wready || !writing_kept)", "1"),
    Fault(OUTBOX, "wlast", "outbox", "writing_left == 1", "writing_left == 2"),
    Fault(OUTBOX, "page", "outbox", "(in_last_page ? run_end[PAGE-1:SHIFT] : '1)", "run_end[PAGE-1:SHIFT]"),
    Fault(OUTBOX, "in_inbox", "outbox", "PAGE'(0)} + ", "PAGE'(0)} ^ "),
    Fault(OUTBOX, "has_address", "outbox", "m_axi_awvalid <= holding", "m_axi_awvalid <= 1"),
    Fault(INBOX, "b_stable", "inbox", ".pop(s_axi_bvalid && s_axi_bready)", ".pop(s_axi_bvalid)"),
    Fault(INBOX, "b_follows", "inbox", ".push(w_beat && s_axi_wlast)", ".push(w_beat)"),
    Fault(INBOX, "r_stable", "inbox", "if (r_pending) begin", "if (r_pending || !s_axi_rready) begin"),
    Fault(INBOX, "r_follows", "inbox", "s_axi_rlast = r_left == 0", "s_axi_rlast = r_left <= 1"),
    Fault(CREDIT, "within_credit", "credit", "count[31:16] == 0 && !spend", "count[31:16] == 0"),
    Fault(SENDERS["line"], "in_inbox", "sender", "run_first <= run_last && ", ""),
    Fault(SENDERS["line"], "has_credit", "sender", "frame_valid && available && ", "frame_valid && "),
    Fault(DECODERS["ll"], "proven", "flagged_proof", "&fresh3[i*FLAGS+:FLAGS]", "|fresh3[i*FLAGS+:FLAGS]"),
    Fault(DECODERS["line"], "proven", "decoder", "clean3 && proven3 && ", "clean3 && (proven3 || started) && "),
    Fault(DECODERS["sentinel"], "proven", "sentinel_proof", "dataflag_layout::has_arrived(mask2) && ", ""),
    Fault(DECODERS["checksum"], "proven", "checksum_proof", "if (head_summed || !has_payload)", "if (1)"),
    Fault(DECODERS["signal"], "proven", "signal_proof", "flag2 == epoch", "flag2[15:0] == epoch[15:0]"),
]


def check(proof: Proof, work: Path, fault: Fault | None = None) -> str:
    """SymbiYosys's verdict: PASS for a proof that holds in every cycle, or FAIL for a counterexample."""
    stubs = {"dataflag_checksum": FORMAL / "checksum_stub.sv"}
    if proof.harness == "sender":
        stubs["dataflag_credit"] = FORMAL / "credit_stub.sv"
    sources = [stubs.get(source.stem, source) for source in SOURCES if source.stem != "dataflag_program"]
    parameters = dict(proof.parameters)
    if fault:
        (index,) = (index for index, source in enumerate(sources) if source.stem == f"dataflag_{fault.module}")
        text = sources[index].read_text()
        assert text.count(fault.right) == 1
        sources[index] = work / "faulty.sv"
        sources[index].write_text(text.replace(fault.right, fault.wrong))
        parameters["ONLY"] = fault.property
    script = elaborate(proof.harness, parameters, [*sources, FORMAL / "queue.sv", FORMAL / f"{proof.harness}.sv"]).replace(
        "-sv", "-sv -formal"
    )
    if proof.depth:
        script += "proc\nmemory_collect\nmemory_map\nflatten\nopt_clean\n"
    else:
        # Without `opt_reduce`, every bit of a RAM has a write enable of its own, which is slow to map.
        script += "proc\nflatten\nopt_expr -keepdc\nopt_clean\nopt_reduce\nopt_clean\nmemory_collect\nmemory_map\nopt_clean\n"
    if proof.harness == "decoder":
        # Its copies of the proofs start scrubbed.
        script += "setundef -zero -init w:*.ram.entries* %ci1\n"
    engine = "smtbmc --unroll z3" if proof.depth and not fault else "abc pdr"
    options = f"mode prove\ndepth {proof.depth or 1}\naigsmt none"
    (work / "proof.sby").write_text(f"[options]\n{options}\n[engines]\n{engine}\n[script]\n{script}")
    # With a job slot to spare, this version of SymbiYosys spins while it waits for its solver.
    done = subprocess.run(["sby", "-j", "1", "-f", "proof.sby"], cwd=work, capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr)
    return (work / "proof/status").read_text().split()[0]


def case(value: Proof | Fault) -> object:
    """Each protocol takes about a minute, so all but `line` are left to tests/long."""
    proof = value.proof if isinstance(value, Fault) else value
    is_long = proof.parameters.get("PROTOCOL", "line") != "line"
    return pytest.param(value, id=str(value), marks=[pytest.mark.long] if is_long else [])


@pytest.mark.parametrize("proof", [case(proof) for proof in (OUTBOX, INBOX, CREDIT, *SENDERS.values(), *DECODERS.values())])
def test_proof(proof: Proof, tmp_path: Path) -> None:
    assert check(proof, tmp_path) == "PASS"


@pytest.mark.parametrize("fault", [case(fault) for fault in FAULTS])
def test_fault(fault: Fault, tmp_path: Path) -> None:
    assert check(fault.proof, tmp_path, fault) == "FAIL"
