//! A window's space is allocated when it is made or formatted, and only looking at one takes none.

#![allow(unsafe_code)]

use crate::forked::{Forked, mount};
use dataflag::core::link::Header;
use dataflag::window::{Mapped, OpenOptions, Window};
use dataflag::{Error, Options, Result};
use std::os::unix::fs::FileExt;
use std::{fs, fs::File, io, path::Path};

/// Makes `fallocate` fail in this process, as on a file system that lacks it.
fn remove_fallocate() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_fallocate as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call. The mount has given this process the privilege.
    let code = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(code, 0);
}

/// Runs `test` in a folder that holds 1 MiB, with `fallocate` and without.
fn on_a_small_disk(test: fn(&Path)) {
    for has_fallocate in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        Forked::new(|| {
            if mount("tmpfs", dir.path(), "size=1m") {
                if !has_fallocate {
                    remove_fallocate();
                }
                test(dir.path());
            }
        })
        .join();
    }
}

/// Options for a window of a little more than `kib` KiB.
fn sized(kib: usize) -> Options {
    Options::new().slots(kib / 8).slot_size(4096)
}

fn sparse(path: &Path, len: usize) -> Mapped {
    File::create(path).unwrap().set_len(len as u64).unwrap();
    Mapped::open(path).unwrap()
}

fn fill_disk(folder: &Path) {
    let error = fs::write(folder.join("filler"), vec![1; 2 << 20]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(result: Result<T>) {
    let full = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
    assert!(matches!(&result, Err(Error::Io { error, .. }) if full(error)), "{result:?}");
}

#[test]
fn a_window_that_does_not_fit_is_refused_and_nothing_is_lost() {
    on_a_small_disk(|folder| {
        let path = folder.join("link");
        let large = sized(2048).overwrite();
        assert_full(large.create(&path));
        assert!(!path.exists());

        sized(64).create(&path).unwrap();
        let before = fs::read(&path).unwrap();
        assert_full(large.format_file(&path));
        assert!(fs::read(&path).unwrap() == before);

        let window = sparse(&path, large.layout().window_size());
        assert_full(large.format_file(&path));
        assert_full(large.format(&window));
        let inbox = |index| {
            let size = large.layout().inbox_size();
            window.part(index * size, size).unwrap()
        };
        assert_full(large.format_split(&inbox(0), &inbox(1)));

        let window = sparse(&path, large.layout().window_size());
        fill_disk(folder);
        assert_full(large.format(&window));
    });
}

#[test]
fn every_byte_of_a_window_can_be_written_after_the_disk_has_filled() {
    on_a_small_disk(|folder| {
        let options = sized(128);
        let size = options.layout().window_size();
        let [made, copied, image] = ["made", "copied", "image"].map(|name| folder.join(name));
        options.create(&made).unwrap();

        // A link that was copied with holes needs no overwriting.
        let copy = sparse(&copied, size);
        copy.write(0, &fs::read(&made).unwrap()[..512]).unwrap();
        options.format_file(&copied).unwrap();

        // Only the window takes space, and what lies around it stays.
        let image = sparse(&image, 64 << 20);
        let start = (32 << 20) + 4;
        let neighbours = [start - 4, start + size];
        neighbours.iter().for_each(|&offset| image.store(offset, 7).unwrap());
        let part = image.part(start, size).unwrap();
        options.overwrite().format(&part).unwrap();
        assert_eq!(neighbours.map(|offset| image.load(offset)), [Ok(7); 2]);

        fill_disk(folder);
        for window in [Mapped::open(&made).unwrap(), copy, part] {
            Header::read_link(&window).unwrap();
            window.fill(0, size, 1).unwrap();
            assert_eq!(window.load(size - 4), Ok(1));
        }
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_read_only_window_of_any_size_follows_its_file_and_writes_go_nowhere() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    let window = Mapped::open_part(file.path(), &OpenOptions::new().read_only()).unwrap();
    for window in [window.part(0, 1 << 20).unwrap(), window] {
        window.store(0, 1).unwrap();
        window.write(0, &[1; 1 << 16]).unwrap();
        window.fill(0, 64, 1).unwrap();
        assert!(window.as_ram().is_none());
        assert_eq!(window.load(0), Ok(0));
        file.as_file().write_all_at(&[7], 0).unwrap();
        assert_eq!(window.load(0), Ok(7));
        file.as_file().write_all_at(&[0], 0).unwrap();
    }
}
