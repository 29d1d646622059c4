//! Checks on what C passes in. All of these rely on the rules at the top of the header.

use crate::status::{
    DATAFLAG_ERROR_ALIGNMENT, DATAFLAG_ERROR_INVALID, DATAFLAG_ERROR_NULL, DATAFLAG_ERROR_STATE,
    DATAFLAG_ERROR_STRUCT_SIZE, Result, ensure,
};
use core::{ffi::c_void, mem::MaybeUninit, slice};

#[inline(always)]
pub(crate) fn check<T>(pointer: *const T) -> Result {
    #[cfg_attr(target_os = "none", inline(never))]
    fn check_address(address: usize, low_bits: usize) -> Result {
        ensure(address != 0, DATAFLAG_ERROR_NULL)?;
        ensure(address & low_bits == 0, DATAFLAG_ERROR_ALIGNMENT)
    }
    check_address(pointer.addr(), align_of::<T>() - 1)
}

/// A place for a result.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    check(pointer)?;
    // SAFETY: it is aligned, the caller says that it is valid, and it may hold anything.
    Ok(unsafe { &mut *pointer.cast() })
}

/// A struct that starts with its size, and is valid whatever bits it holds.
pub(crate) trait Settings: Sized {
    /// Its size in the first header that had it.
    const LEAST_SIZE: usize = size_of::<Self>();
}

/// Checks a struct's address and size: either `least`, or at least the `known` one.
///
/// A caller with a later header may pass a longer one, if it leaves the new fields at zero.
#[inline(never)]
unsafe fn check_size(pointer: *const usize, least: usize, known: usize) -> Result {
    /// Anything beyond this is a field that was never set.
    const MAX_SIZE: usize = 4096;
    check(pointer)?;
    // SAFETY: the struct starts with its size.
    let size = unsafe { pointer.read() };
    ensure(size == least || (known..=MAX_SIZE).contains(&size), DATAFLAG_ERROR_STRUCT_SIZE)?;
    // SAFETY: the struct has `size` bytes.
    let rest_is_zero = (known..size).all(|at| unsafe { pointer.cast::<u8>().add(at).read() } == 0);
    ensure(rest_is_zero, DATAFLAG_ERROR_STRUCT_SIZE)
}

/// Copies a struct of settings. Fields that the caller's header lacks are zero.
#[inline(always)]
pub(crate) unsafe fn settings<T: Settings>(pointer: *const T) -> Result<T> {
    if align_of::<T>() > align_of::<usize>() {
        check(pointer)?;
    }
    let mut copy = MaybeUninit::<T>::zeroed();
    let (from, to) = (pointer.cast::<u8>(), copy.as_mut_ptr().cast::<u8>());
    // SAFETY: the struct has that many bytes, which a `T` has room for, and any bits are valid.
    unsafe {
        // Two copies of constant sizes, so that the compiler reads only the fields that are used.
        check_size(pointer.cast(), T::LEAST_SIZE, size_of::<T>())?;
        from.copy_to_nonoverlapping(to, T::LEAST_SIZE);
        if pointer.cast::<usize>().read() > T::LEAST_SIZE {
            let added = size_of::<T>() - T::LEAST_SIZE;
            from.add(T::LEAST_SIZE).copy_to_nonoverlapping(to.add(T::LEAST_SIZE), added);
        }
        Ok(copy.assume_init())
    }
}

/// Like [`settings`], for a pointer that may be null.
#[inline(always)]
pub(crate) unsafe fn optional<T: Settings>(pointer: *const T) -> Result<Option<T>> {
    // SAFETY: as the caller says.
    if pointer.is_null() { Ok(None) } else { unsafe { settings(pointer) }.map(Some) }
}

/// Checks that the caller has set the size of a struct for results, and gives that size.
pub(crate) unsafe fn report_size<T>(pointer: *mut T) -> Result<usize> {
    check(pointer)?;
    // SAFETY: the struct starts with its size.
    let size = unsafe { pointer.cast::<usize>().read() };
    ensure(size >= size_of::<T>(), DATAFLAG_ERROR_STRUCT_SIZE).map(|()| size)
}

/// The `count` things at `first`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(first)?;
    ensure(count <= isize::MAX as usize / size_of::<T>(), DATAFLAG_ERROR_INVALID)?;
    // SAFETY: the caller says that they are valid and private.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// Like [`array`], for things that will be written.
pub(crate) unsafe fn array_mut<'a, T>(first: *mut T, count: usize) -> Result<&'a mut [T]> {
    // SAFETY: the caller says that they are valid and private, and `array` checks the rest.
    unsafe {
        let is_empty = array(first, count)?.is_empty();
        Ok(if is_empty { &mut [] } else { slice::from_raw_parts_mut(first, count) })
    }
}

pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: as the caller says.
    unsafe { array(data.cast(), len) }
}

pub(crate) unsafe fn bytes_mut<'a>(data: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: as the caller says.
    unsafe { array_mut(data.cast(), len) }
}

/// The caller's storage for a Rust value.
pub(crate) trait Handle {
    type Value;
    /// What the storage starts with while it holds a value.
    const TAG: u32;
}

/// What a handle's storage holds.
#[repr(C)]
pub(crate) struct Stored<V> {
    tag: u32,
    value: V,
}

const fn stored<H: Handle>(handle: *mut H) -> *mut Stored<H::Value> {
    const {
        assert!(size_of::<Stored<H::Value>>() <= size_of::<H>());
        assert!(align_of::<Stored<H::Value>>() <= align_of::<H>());
    }
    handle.cast()
}

/// Sets `handle` up with `value`.
#[inline(always)]
pub(crate) unsafe fn store<H: Handle>(handle: *mut H, value: H::Value) -> Result {
    check(handle)?;
    // SAFETY: as the caller says.
    unsafe { store_checked(handle, value) };
    Ok(())
}

/// Like [`store`], for a `handle` that has passed [`check`].
#[inline(always)]
pub(crate) unsafe fn store_checked<H: Handle>(handle: *mut H, value: H::Value) {
    // SAFETY: the storage is valid, aligned and large enough.
    unsafe { stored(handle).write(Stored { tag: H::TAG, value }) };
}

/// Makes `handle` as if it had never been set up.
pub(crate) unsafe fn clear<H: Handle>(handle: *mut H) -> Result {
    check(handle)?;
    // SAFETY: the storage is valid, and starts with the tag.
    unsafe { handle.cast::<u32>().write(0) };
    Ok(())
}

/// The value that [`store`] put in `handle`.
#[inline(always)]
pub(crate) unsafe fn value<'a, H: Handle>(handle: *mut H) -> Result<&'a mut H::Value> {
    #[inline(never)]
    unsafe fn check_tag(handle: *const u64, tag: u32) -> Result {
        check(handle)?;
        // SAFETY: the storage is valid, and starts with the tag or with zeros.
        ensure(unsafe { handle.cast::<u32>().read() } == tag, DATAFLAG_ERROR_STATE)
    }
    // SAFETY: as the caller says. Every handle is aligned as a `u64` is.
    unsafe { check_tag(handle.cast(), H::TAG) }?;
    // SAFETY: the tag shows that it holds a value, which one thread uses at a time.
    Ok(unsafe { &mut (*stored(handle)).value })
}

/// Makes `$handle` the storage of a `$value`.
macro_rules! handle {
    ($handle:ty => $value:ty, $tag:literal) => {
        impl crate::pointer::Handle for $handle {
            type Value = $value;
            const TAG: u32 = u32::from_le_bytes(*$tag);
        }
    };
}
pub(crate) use handle;
