//! Giving a file its space, so that a full disk is an error now and no `SIGBUS` later.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::{fs::File, ops::Range};

/// How much is read and written back at a time.
const CHUNK: u64 = 1 << 16;

/// The size of a page of `file`, if it lies on hugetlbfs. Only whole pages can be had or mapped there.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn huge_page_size(file: &File) -> Option<u64> {
    #[cfg(target_os = "linux")]
    if let Ok(system) = rustix::fs::fstatfs(file)
        && system.f_type as u32 == 0x9584_58F6
    {
        return Some(system.f_bsize as u64);
    }
    None
}

/// Allocates `range` of `file`, which grows if it must. What it holds stays.
pub(super) fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags, fallocate};
        use rustix::io::{Errno, retry_on_intr};
        let len = range.end - range.start;
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), range.start, len)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
            Err(Errno::NOSPC | Errno::NOMEM) if huge_page_size(file).is_some() => {
                let why = "too few huge pages are free; raise /proc/sys/vm/nr_hugepages";
                return Err(io::Error::new(io::ErrorKind::StorageFull, why));
            }
            allocated => return Ok(allocated?),
        }
    }
    #[cfg(windows)]
    {
        use std::os::windows::fs::MetadataExt;
        use windows_sys::Win32::Storage::FileSystem::FILE_ATTRIBUTE_SPARSE_FILE;
        // Only a file that is marked sparse has holes. Unlike setting the length, a write is allowed
        // while others have the file mapped.
        if file.metadata()?.file_attributes() & FILE_ATTRIBUTE_SPARSE_FILE == 0 {
            return rewrite(file, range.end.saturating_sub(1)..range.end);
        }
    }
    rewrite(file, range)
}

/// Writes back what `range` holds, with zeros past the file's end.
fn rewrite(mut file: &File, range: Range<u64>) -> io::Result<()> {
    let mut chunk = Vec::new();
    for start in range.clone().step_by(CHUNK as usize) {
        let len = CHUNK.min(range.end - start);
        chunk.clear();
        file.seek(SeekFrom::Start(start))?;
        file.take(len).read_to_end(&mut chunk)?;
        chunk.resize(len as usize, 0);
        file.seek(SeekFrom::Start(start))?;
        file.write_all(&chunk)?;
    }
    // A network file system reports a full disk only now.
    file.sync_data()
}

/// Gives `file` the length `size`, all of it allocated. A full disk leaves it as long as it was.
pub(super) fn resize(file: &File, size: u64) -> io::Result<()> {
    let size = size.next_multiple_of(huge_page_size(file).unwrap_or(1));
    let before = file.metadata()?.len();
    match allocate(file, 0..size) {
        Ok(()) => shorten(file, size),
        Err(error) => shorten(file, before).and(Err(error)),
    }
}

/// Cuts `file` to `size`. On Windows one that another process has mapped stays longer.
fn shorten(file: &File, size: u64) -> io::Result<()> {
    if file.metadata()?.len() <= size {
        return Ok(());
    }
    let shortened = file.set_len(size);
    #[cfg(windows)]
    if shortened.as_ref().is_err_and(|error| {
        error.raw_os_error() == Some(windows_sys::Win32::Foundation::ERROR_USER_MAPPED_FILE as i32)
    }) {
        return Ok(());
    }
    shortened
}
