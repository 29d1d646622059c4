//! A mapping that keeps an open file, and so its locks, alive without a descriptor.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub(super) use linux::Anchor;

#[cfg(target_os = "linux")]
mod linux {
    use std::os::{fd::AsRawFd, unix::fs::MetadataExt};
    use std::{fs::File, ptr};

    /// The file systems whose mappings are known to refer to the open file itself. Those of
    /// overlayfs refer to the file underneath, whose locks are others.
    const RELIABLE: [u32; 8] = [
        0x0102_1994, // tmpfs
        0x8584_58F6, // ramfs
        0x9584_58F6, // hugetlbfs
        0x0000_EF53, // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683E, // Btrfs
        0xF2F5_2010, // F2FS
        0x2FC1_2FC1, // ZFS
    ];

    /// One block of a file, mapped without access. No kind of fork copies it.
    pub(crate) struct Anchor {
        address: usize,
        len: usize,
        is_reliable: bool,
    }

    impl Anchor {
        pub(crate) fn new(file: &File) -> Option<Self> {
            // On hugetlbfs only whole blocks can be unmapped.
            let len = usize::try_from(file.metadata().ok()?.blksize()).ok()?;
            let is_reliable = RELIABLE.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32));
            let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE;
            // SAFETY: the system chooses a free address, and nothing reads or writes there.
            let address = unsafe {
                libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, file.as_raw_fd(), 0)
            };
            if address == libc::MAP_FAILED {
                return None;
            }
            let anchor = Self { address: address.addr(), len, is_reliable };
            anchor.set_inherited(false).then_some(anchor)
        }

        /// Whether the file's locks are sure to outlive its descriptors.
        pub(crate) fn is_reliable(&self) -> bool {
            self.is_reliable
        }

        /// Sets whether a fork copies the mapping, and says whether that worked.
        pub(crate) fn set_inherited(&self, inherited: bool) -> bool {
            let advice = if inherited { libc::MADV_DOFORK } else { libc::MADV_DONTFORK };
            // SAFETY: the range is this mapping, and the advice changes no memory.
            unsafe {
                libc::madvise(ptr::without_provenance_mut(self.address), self.len, advice) == 0
            }
        }

        /// Drops it in a child, where its address is free or holds something else.
        pub(crate) fn forget(self) {
            std::mem::forget(self);
        }
    }

    impl Drop for Anchor {
        fn drop(&mut self) {
            // SAFETY: the range is this mapping, to which nothing refers.
            unsafe { libc::munmap(ptr::without_provenance_mut(self.address), self.len) };
        }
    }
}

/// Other systems tie a mapping to the file, and not to the open file.
#[cfg(not(target_os = "linux"))]
pub(super) enum Anchor {}

#[cfg(not(target_os = "linux"))]
impl Anchor {
    pub(super) fn new(_: &std::fs::File) -> Option<Self> {
        None
    }

    pub(super) fn is_reliable(&self) -> bool {
        match *self {}
    }

    pub(super) fn set_inherited(&self, _: bool) -> bool {
        match *self {}
    }

    pub(super) fn forget(self) {
        match self {}
    }
}
