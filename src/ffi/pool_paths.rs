//! The warm paths behind the acquires of pools and workspaces, and their way to the cold one.

use std::slice::from_raw_parts;

use super::handle::{self, Asked, Handle};
use super::lease::gpulease_lease;
use super::status::{GPULEASE_OK, gpulease_status};
use super::{args, entry};
use crate::backend::{Raw, is_plainly_own};
use crate::device::{StreamId, StreamTable};
use crate::error::Error;
use crate::pool::{Opener, Want};
use crate::resource::Resource;
use crate::slot::{Lease, Slot};

/// The warm paths of a plain pool. Each is compiled alone, so that none saves registers for, or
/// branches around, what only another does.
///
/// # Safety
/// `handle::if_ordinary` has passed the call.
#[inline(never)]
pub unsafe extern "C" fn acquire_plain<
    H: Handle<Inner = Opener>,
    const DIRECT: bool,
    const RESETS: bool,
>(
    pool: *mut H,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let opener = &*pool.cast::<Opener>();
        let asked = if DIRECT { None } else { opener.pool.base().identify_quickly(stream) };
        let id = if DIRECT {
            Some(StreamTable::id_by_address(stream))
        } else {
            asked.map(StreamId::Running)
        };
        let Some((slot, lease)) = id.and_then(|id| opener.try_take_any(id)) else {
            return acquire_any(pool, stream, timeout, out, asked);
        };
        let status = handle::give(lease, out);
        if RESETS { reset(opener, slot, out) } else { status }
    }
}

/// # Safety
/// The pointers are null or valid.
#[inline(never)]
#[allow(improper_ctypes_definitions)] // The C convention only lets its callers jump to it.
pub unsafe extern "C" fn acquire_any<H: Handle<Inner = Opener>>(
    pool: *mut H,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
    id: Option<u64>,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        match handle::if_ordinary(pool, timeout, out) {
            Some(opener) if !opener.plain => {
                acquire_ordinarily(pool, Want::Any, stream, timeout, out)
            }
            // The handle may lie further on in the index than `acquire_plain` looks.
            Some(_) => acquire_identified(pool, Want::Any, stream, timeout, out, id),
            None => acquire_fully(pool, &Want::Any, stream, timeout, out, id),
        }
    }
}

/// A keyed pool's warm path.
///
/// # Safety
/// `handle::if_ordinary` has passed the call, and `key` has `key_size` bytes.
#[inline(never)]
pub unsafe extern "C" fn acquire_keyed<H: Handle<Inner = Opener>>(
    pool: *mut H,
    key: *const u8,
    key_size: usize,
    argument: Raw,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe { acquire_by(pool, from_raw_parts(key, key_size), argument, stream, timeout, out) }
}

/// The same for a key of 8 bytes, such as a size or an address, with no branch on its length.
///
/// # Safety
/// As for `acquire_keyed`.
#[inline(never)]
pub unsafe extern "C" fn acquire_word<H: Handle<Inner = Opener>>(
    pool: *mut H,
    key: *const u8,
    argument: Raw,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe { acquire_by(pool, from_raw_parts(key, 8), argument, stream, timeout, out) }
}

/// # Safety
/// `handle::if_ordinary` has passed the call.
#[inline(always)]
unsafe fn acquire_by<H: Handle<Inner = Opener>>(
    pool: *mut H,
    key: &[u8],
    argument: Raw,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let opener = &*pool.cast::<Opener>();
        let id = opener.pool.base().identify_quickly(stream);
        let want = Want::keyed(key, argument);
        if let Some(id) = id.filter(|_| is_plainly_own(stream))
            && let Some((slot, lease)) = opener.try_take_rolling(want, StreamId::Running(id))
        {
            return hand_over(opener, slot, lease, out);
        }
        acquire_keyed_again(pool, key, argument, stream, timeout, out, id)
    }
}

/// What follows a miss of `acquire_by`.
///
/// # Safety
/// `handle::if_ordinary` has passed the call.
#[inline(never)]
unsafe fn acquire_keyed_again<H: Handle<Inner = Opener>>(
    pool: *mut H,
    key: &[u8],
    argument: Raw,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
    id: Option<u64>,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe { acquire_identified(pool, Want::keyed(key, argument), stream, timeout, out, id) }
}

/// A keyed acquire whose arguments have yet to be checked. Apart, so that the export needs no frame.
///
/// # Safety
/// The pointers are null or valid.
#[cold]
#[inline(never)]
pub unsafe extern "C" fn acquire_keyed_fully<H: Handle<Inner = Opener>>(
    pool: *mut H,
    key: *const u8,
    key_size: usize,
    argument: Raw,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let acquire = |opener: &Opener, timeout| {
            opener.acquire(Want::keyed(args::key(key, key_size)?, argument), stream, timeout)
        };
        handle::acquire(pool, timeout, out, || Asked::on(stream), acquire)
    }
}

/// The acquire of every shape of pool, from the warm path that identifies the stream on.
///
/// # Safety
/// `handle::if_ordinary` has passed the call.
#[inline(always)]
pub unsafe fn acquire_ordinarily<H: Handle<Inner = Opener>>(
    pool: *mut H,
    want: Want<'_>,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let id = (*pool.cast::<Opener>()).pool.base().identify_quickly(stream);
        acquire_identified(pool, want, stream, timeout, out, id)
    }
}

/// The same once `identify_quickly` has given `id`.
#[inline(always)]
unsafe fn acquire_identified<H: Handle<Inner = Opener>>(
    pool: *mut H,
    want: Want<'_>,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
    id: Option<u64>,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let opener = &*pool.cast::<Opener>();
        let by_address = || opener.direct.then(|| StreamTable::id_by_address(stream));
        // No closure, which the compiler would not inline.
        if let Some(known) = id.map(StreamId::Running).or_else(by_address)
            && let Some((slot, lease)) = opener.try_take(want, known)
        {
            return hand_over(opener, slot, lease, out);
        }
        acquire_fully(pool, &{ want }, stream, timeout, out, id)
    }
}

/// # Safety
/// `out` is valid.
#[inline(always)]
unsafe fn hand_over(
    opener: &Opener,
    slot: &'static Slot,
    lease: Lease,
    out: *mut gpulease_lease,
) -> gpulease_status {
    // SAFETY: as the caller promises.
    unsafe {
        let status = handle::give(lease, out);
        if opener.has_reset { reset(opener, slot, out) } else { status }
    }
}

/// # Safety
/// `out` holds the lease of `slot`.
#[inline(always)]
unsafe fn reset(opener: &Opener, slot: &'static Slot, out: *mut gpulease_lease) -> gpulease_status {
    let about = |error: Error| error.about(&opener.pool.base().meter.label);
    let status = entry::guarded(|| opener.finish_with_reset(slot).map_err(about));
    if status != GPULEASE_OK {
        // SAFETY: as the caller promises.
        unsafe { out.write(Lease::default().into()) };
    }
    status
}

/// `id` is the stream's, if a warm path has asked for it already.
///
/// # Safety
/// The pointers are null or valid.
#[inline(never)]
pub unsafe fn acquire_fully<H: Handle<Inner = Opener>>(
    pool: *mut H,
    want: &Want<'_>,
    stream: Raw,
    timeout: i64,
    out: *mut gpulease_lease,
    id: Option<u64>,
) -> gpulease_status {
    let acquire = |opener: &Opener, timeout| match id {
        Some(id) => opener.acquire_as(*want, stream, Some(StreamId::Running(id)), timeout),
        None => opener.acquire(*want, stream, timeout),
    };
    // SAFETY: as the caller promises.
    unsafe { handle::acquire(pool, timeout, out, || Asked::on(stream), acquire) }
}
