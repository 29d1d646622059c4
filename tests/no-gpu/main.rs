//! What the GPU commands say on a machine that has no GPU, and to what they cannot run.

use std::process::Command;

/// Runs `dataflag` with every GPU hidden. Returns its exit code and its one line of complaint.
fn refusal(arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dataflag"));
    let output =
        command.args(arguments.split(' ')).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (complaint.lines().count(), &output.stdout[..]),
        (1, &[][..]),
        "{arguments}: {complaint}"
    );
    (output.status.code().unwrap(), complaint)
}

#[test]
fn every_command_says_that_there_is_no_gpu() {
    for arguments in [
        "ping cuda:0",
        "ping cuda:7 --protocol line --atomic 64 --json",
        "qualify cuda:0",
        "soak cuda:0",
        "bench pingpong --window cuda:0",
        "bench pingpong --window cuda:0 -g 2 --protocol all",
        "bench sendrecv --window cuda:0 --json",
        "bench alltoall --window cuda:0 -g 8",
        "bench all_reduce --window cuda:0 -g 4",
        "bench moe --window cuda:0 -g 8 --tokens 4",
        "soak cuda:0 -g 4",
    ] {
        let (code, complaint) = refusal(arguments);
        assert!(code == 1 && complaint.starts_with("dataflag: no GPU"), "{arguments}: {complaint}");
    }
}

#[test]
fn no_file_is_left_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("link");
    assert_eq!(refusal(&format!("ping cuda:0 --share {}", path.display())).0, 1);
    assert!(!path.exists());
}

#[test]
fn what_cannot_run_is_refused_before_a_gpu_is_looked_for() {
    for (arguments, reason) in [
        ("ping link --share other", "--share needs a cuda:N window"),
        ("ping cuda:0 --protocol ll128", "ll128 is unsound with atomic 8 B, order fenced"),
        ("ping cuda:0 --protocol checksum-markers --atomic 512", "does not speak checksum-markers"),
        ("ping cuda:0 --order none", "does not speak auto"),
        ("ping cuda:0 --side b", "--side b does not apply"),
        ("ping cuda:0 --slots 5000", "5000"),
        ("soak cuda:0 --vectors Cargo.toml", "line 1 is no part of a wire vector"),
        ("soak /dev/null", "soak runs on a GPU"),
        ("soak cuda:0 --protocol checksum-markers", "does not speak checksum-markers"),
        ("bench pingpong --window cuda:0 --protocol line", "line is unsound"),
        ("bench pingpong --window cuda:0 -g 3", "takes 2 ranks"),
        ("bench pingpong --window cuda:0 -e 1G", "134217728"),
        ("bench pingpong --window cuda:0 -n 1000000000000", "at most"),
        ("bench alltoall --window cuda:0 -g 1 --in-kernel", "at least 2 ranks"),
        ("bench alltoall --window cuda:0 -g 100000", "4 GiB"),
        ("bench alltoall --window cuda:0 --protocol sentinel", "does not run on sentinel"),
        ("bench alltoall --window cuda:0 --protocol tff --order ordered", "tff is unsound"),
        ("bench gather --window cuda:0", "not gather"),
        ("bench all_reduce --window cuda:0 -g 17", "1 to 16 ranks"),
        ("bench all_reduce --window cuda:0 --protocol checksum", "auto, ll or signal"),
        ("bench all_reduce --window cuda:0 --algo ring", "direct or two-shot"),
        ("bench all_reduce --window cuda:0 --blocks 129", "1 to 128 blocks"),
        ("bench all_reduce --blocks 4", "need --window cuda:N"),
        ("bench moe --window cuda:0 -g 8 --tokens 257", "1 to 256 tokens"),
        ("bench moe --window cuda:0 -g 3", "multiple of the 3 ranks"),
        ("bench moe --window cuda:0 --hidden 7", "multiple of 16 B"),
        ("soak cuda:0 -g 2 --share group --rank 2", "has no rank 2"),
    ] {
        let (code, complaint) = refusal(arguments);
        assert!(code == 2 && complaint.contains(reason), "{arguments}: {code}, {complaint}");
    }
}
