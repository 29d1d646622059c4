//! Each diagnosis: live, from a fresh dump, and word for word from a committed one.

use crate::scenes::{SCRIPTS, Scene, stage};
use crate::{Outcome, command, eventually, outcome, run};
use dataflag::inspect::Inspector;
use dataflag::window::{Memory, Window};
use std::path::{Path, PathBuf};
use std::{fs, process::Stdio};

fn committed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/debugger/dumps/{name}.dump"))
}

fn kind(outcome: &Outcome) -> String {
    outcome.json()["diagnosis"][0]["kind"].as_str().unwrap().to_owned()
}

/// Dumps `scene` beside itself, and checks that the dump shows `expected`.
fn dump(scene: &Scene, expected: &str) -> PathBuf {
    let dump = scene.path.with_extension("dump");
    let attempt = || {
        outcome(command("dump", &scene.path, "--interval 50ms --force -o").arg(&dump)).ok();
        run("inspect", &dump, "--json")
    };
    eventually(attempt, |outcome| kind(outcome) == expected);
    dump
}

/// With `RECORD_DUMPS` set, it also writes the dumps that are not committed yet.
#[test]
fn a_live_link_and_its_dump_get_the_same_diagnosis() {
    for &(name, expected, stage) in SCRIPTS {
        let scene = stage();
        let live = || run("inspect", &scene.path, "--json --interval 50ms");
        eventually(live, |outcome| kind(outcome) == expected);
        let dump = dump(&scene, expected);
        if std::env::var_os("RECORD_DUMPS").is_some() && !committed(name).exists() {
            fs::write(committed(name), fs::read(dump).unwrap()).unwrap();
        }
    }
}

#[test]
fn committed_dumps_read_as_they_did() {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path("dumps");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _scope = settings.bind_to_scope();
    for &(name, expected, _) in SCRIPTS {
        assert_eq!(kind(&run("inspect", committed(name), "--json")), expected);
        let Outcome { code, stdout, stderr } = run("inspect", committed(name), "");
        insta::assert_snapshot!(name, format!("{stdout}{stderr}\nexit code {code}"));
    }
    insta::assert_snapshot!("json", run("inspect", committed("checksum-mismatch"), "--json").ok());
}

#[test]
fn a_raw_image_is_searched_and_never_taken_for_hung() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ram.bin");
    let image = |name| {
        let mut link = fs::read(committed(name)).unwrap();
        link.truncate(link.len() & !511);
        fs::write(&path, [vec![0x5A; 0x12340], link, vec![0; 100]].concat()).unwrap();
        // Elsewhere, nothing tells an image from a file that an emulator has mapped.
        run("inspect", &path, if cfg!(target_os = "linux") { "--json" } else { "--json --image" })
    };
    let partial = image("partial-message");
    assert_eq!(kind(&partial), "partial-message");
    assert!(partial.stderr.contains("offset 0x12340"), "{partial:?}");

    let idle = image("idle");
    assert_eq!(kind(&idle), "idle");
    assert_eq!(idle.json()["link"]["ends"][1]["life"], "unknown");
    assert_eq!(kind(&image("damaged-header")), "damaged-header");
}

#[test]
fn a_killed_process_is_named() {
    let scene = Scene::small();
    let spawn =
        |name| command(name, &scene.path, "").stdin(Stdio::piped()).stderr(Stdio::null()).spawn();
    let (mut receiver, mut sender) = (spawn("recv").unwrap(), spawn("send").unwrap());
    let look = || run("inspect", &scene.path, "--json --interval 50ms");
    eventually(look, |outcome| kind(outcome) == "idle");
    sender.kill().unwrap();
    sender.wait().unwrap();
    assert_eq!(receiver.wait().unwrap().code(), Some(3));
    let diagnosis = &look().json()["diagnosis"];
    assert_eq!((&diagnosis[0]["kind"], &diagnosis[0]["side"]), (&"peer-dead".into(), &"a".into()));
    assert_eq!(diagnosis.as_array().unwrap().len(), 1, "{diagnosis}");
}

#[test]
fn inboxes_in_two_windows_read_as_one_link() {
    let scene = stage("partial-message");
    let (half, path) = (scene.window.size() / 2, scene.path.display());
    // The second inbox is named first.
    let split = format!("--offset {half} --peer-window {path} --interval 50ms");
    let live = run("inspect", &scene.path, &format!("{split} --json"));
    assert_eq!(kind(&live), "partial-message");

    let dump = scene.path.with_extension("dump");
    outcome(command("dump", &scene.path, &split).arg("-o").arg(&dump)).ok();
    let text = |outcome: Outcome| outcome.json()["diagnosis"][0]["text"].clone();
    assert_eq!(text(run("inspect", &dump, "--json")), text(live));

    let alone = run("inspect", committed("idle"), "--offset 1024 --json");
    assert_eq!(kind(&alone), "unknown", "one inbox cannot show that nothing was lost");
}

#[test]
fn looking_changes_nothing() {
    let scene = stage("aborted");
    let before = fs::read(&scene.path).unwrap();
    run("inspect", &scene.path, "--interval 1ms").ok();
    run("peek", &scene.path, "-n 64").ok();
    let raw = command("dump", &scene.path, "--raw -o -").output().unwrap();
    assert_eq!(raw.stdout, before);
    assert_eq!(fs::read(&scene.path).unwrap(), before);
}

#[test]
fn no_word_of_a_dump_can_cause_a_panic_or_an_escape() {
    let memory = Memory::<8192>::new();
    for name in ["partial-message", "partial-sentinel", "checksum-mismatch", "aborted", "unsound"] {
        let dump = fs::read(committed(name)).unwrap();
        let window = memory.window().part(0, dump.len()).unwrap();
        window.write(0, &dump).unwrap();
        for at in (0..dump.len()).step_by(4) {
            let old = window.load(at).unwrap();
            for word in [0, u32::MAX, old ^ 1, old ^ 1 << 30, u32::from_le_bytes(*b"\x1b[2J")] {
                window.store(at, word).unwrap();
                let text = Inspector::new(window).image().unwrap().to_string();
                let plain = |byte| matches!(byte, b' '..=b'~' | b'\n');
                assert!(text.bytes().all(plain), "{word:#x} at {at} of {name}: {text:?}");
            }
            window.store(at, old).unwrap();
        }
    }
}
