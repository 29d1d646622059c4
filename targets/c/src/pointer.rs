//! Checks on what C passes in. All of these rely on the rules at the top of the header.

use crate::status::{
    DATAFLAG_ERROR_ALIGNMENT, DATAFLAG_ERROR_INVALID, DATAFLAG_ERROR_NULL, DATAFLAG_ERROR_STATE,
    DATAFLAG_ERROR_STRUCT_SIZE, Result, ensure,
};
use core::{ffi::c_void, mem::MaybeUninit, slice};

pub(crate) fn check<T>(pointer: *const T) -> Result {
    ensure(!pointer.is_null(), DATAFLAG_ERROR_NULL)?;
    ensure(pointer.is_aligned(), DATAFLAG_ERROR_ALIGNMENT)
}

/// A place for a result.
pub(crate) unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    check(pointer)?;
    // SAFETY: it is aligned, the caller says that it is valid, and it may hold anything.
    Ok(unsafe { &mut *pointer.cast() })
}

fn check_buffer(data: *const c_void, len: usize) -> Result {
    ensure(!data.is_null(), DATAFLAG_ERROR_NULL)?;
    ensure(isize::try_from(len).is_ok(), DATAFLAG_ERROR_INVALID)
}

pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_buffer(data, len)?;
    // SAFETY: the caller says that the bytes are valid and private.
    Ok(unsafe { slice::from_raw_parts(data.cast(), len) })
}

pub(crate) unsafe fn bytes_mut<'a>(data: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check_buffer(data, len)?;
    // SAFETY: the caller says that the bytes are valid and private.
    Ok(unsafe { slice::from_raw_parts_mut(data.cast(), len) })
}

/// Copies a struct that starts with its size, and is valid whatever bits it holds.
///
/// A caller with a later header may pass a longer one, if it leaves the new fields at zero. No
/// struct has grown yet, so a shorter one is a mistake.
pub(crate) unsafe fn settings<T>(pointer: *const T) -> Result<T> {
    /// Anything beyond this is a field that was never set.
    const MAX_SIZE: usize = 4096;
    check(pointer)?;
    // SAFETY: the struct starts with its size.
    let size = unsafe { pointer.cast::<usize>().read() };
    ensure((size_of::<T>()..=MAX_SIZE).contains(&size), DATAFLAG_ERROR_STRUCT_SIZE)?;
    // SAFETY: the struct has `size` bytes, which are at least a `T`.
    let (known, rest) =
        unsafe { (pointer.read(), bytes(pointer.add(1).cast(), size - size_of::<T>())?) };
    ensure(rest.iter().all(|&byte| byte == 0), DATAFLAG_ERROR_STRUCT_SIZE)?;
    Ok(known)
}

/// Like [`settings`], for a pointer that may be null.
pub(crate) unsafe fn optional<T>(pointer: *const T) -> Result<Option<T>> {
    // SAFETY: as the caller says.
    (!pointer.is_null()).then(|| unsafe { settings(pointer) }).transpose()
}

/// The caller's storage for a Rust value.
pub(crate) trait Handle {
    type Value;
    /// What the storage starts with while it holds a value.
    const TAG: u64;
}

/// What a handle's storage holds.
#[repr(C)]
pub(crate) struct Stored<V> {
    tag: u64,
    value: V,
}

const fn stored<H: Handle>(handle: *mut H) -> *mut Stored<H::Value> {
    const {
        assert!(size_of::<Stored<H::Value>>() <= size_of::<H>());
        assert!(align_of::<Stored<H::Value>>() <= align_of::<H>());
        assert!(!core::mem::needs_drop::<H::Value>());
    }
    handle.cast()
}

/// Sets `handle` up with `value`.
pub(crate) unsafe fn store<H: Handle>(handle: *mut H, value: H::Value) -> Result {
    check(handle)?;
    // SAFETY: the storage is valid, aligned and large enough.
    unsafe { stored(handle).write(Stored { tag: H::TAG, value }) };
    Ok(())
}

/// Makes `handle` as if it had never been set up.
pub(crate) unsafe fn clear<H: Handle>(handle: *mut H) -> Result {
    check(handle)?;
    // SAFETY: the storage is valid, and starts with the tag.
    unsafe { handle.cast::<u64>().write(0) };
    Ok(())
}

/// The value that [`store`] put in `handle`.
pub(crate) unsafe fn value<'a, H: Handle>(handle: *mut H) -> Result<&'a mut H::Value> {
    check(handle)?;
    // SAFETY: the storage is valid, and starts with the tag or with zeros.
    ensure(unsafe { handle.cast::<u64>().read() } == H::TAG, DATAFLAG_ERROR_STATE)?;
    // SAFETY: the tag shows that it holds a value, which one thread uses at a time.
    Ok(unsafe { &mut (*stored(handle)).value })
}

/// Makes `$handle` the storage of a `$value`.
macro_rules! handle {
    ($handle:ty => $value:ty, $tag:literal) => {
        impl crate::pointer::Handle for $handle {
            type Value = $value;
            const TAG: u64 = u64::from_le_bytes(*$tag);
        }
    };
}
pub(crate) use handle;
