//! Ordinary memory for staging, where there is no driver to pin it.

use std::alloc::{self, Layout};

use super::{BLOCK_ALIGN, Pinned};
use crate::error::{Error, Result, Status};

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), BLOCK_ALIGN).ok()
}

/// The chunk's cookie is all zeros.
pub fn allocate(size: usize) -> Result<Pinned> {
    // SAFETY: the layout's size is not 0.
    match layout(size).map(|layout| unsafe { alloc::alloc(layout) } as usize) {
        None | Some(0) => Err(too_large(size)),
        Some(address) => Ok(Pinned { address, size, cookie: [0; 2] }),
    }
}

/// # Safety
/// `chunk` came from `allocate`, and is not used again.
pub unsafe fn free(chunk: Pinned) {
    if let Some(layout) = layout(chunk.size) {
        // SAFETY: `allocate` used this layout.
        unsafe { alloc::dealloc(chunk.address as *mut u8, layout) }
    }
}

pub(super) fn too_large(size: usize) -> Error {
    Error::new(Status::OutOfMemory, format!("cannot allocate {size} bytes of host memory"))
}
