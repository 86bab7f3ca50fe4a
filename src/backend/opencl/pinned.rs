//! Pinned memory, by the vendors' idiom: a mapped buffer that the driver allocates on the host.

use std::ptr::{null, null_mut};

use super::api::{self, Api};
use crate::backend::loader::{call, check, out_of_memory_if};
use crate::backend::{BLOCK_ALIGN, ContextInfo, Pinned, Raw, heap};
use crate::error::Result;

/// What stands behind a chunk. A field is 0 until it has been made.
#[derive(Default)]
struct Mapping {
    buffer: Raw,
    /// The mapping's own, so that it never waits behind a caller's work.
    queue: Raw,
    base: Raw,
}

impl Mapping {
    fn fill(&mut self, cl: &Api, context: &ContextInfo, size: usize) -> Result<()> {
        let usage = api::MEM_READ_WRITE | api::MEM_ALLOC_HOST_PTR;
        let access = api::MAP_READ | api::MAP_WRITE;
        let (create, map, mut code) = (cl.clCreateCommandQueue, cl.clEnqueueMapBuffer, 0);
        // SAFETY: the context is retained, and each object is checked before it is used.
        unsafe {
            self.buffer = (cl.clCreateBuffer.call)(context.handle, usage, size, 0, &mut code);
            check(cl.clCreateBuffer.name, code)?;
            self.queue = (create.call)(context.handle, context.device, 0, &mut code);
            check(create.name, code)?;
            let Self { queue, buffer, .. } = *self;
            self.base =
                (map.call)(queue, buffer, 1, access, 0, size, 0, null(), null_mut(), &mut code);
        }
        check(map.name, code)
    }

    /// If it fails, nothing has changed.
    fn release(&self, cl: &Api) -> Result<()> {
        let Self { queue, buffer, base } = *self;
        // SAFETY: the mapping owns these objects, and is not used after this succeeds.
        unsafe {
            if base != 0 {
                call!(cl.clEnqueueUnmapMemObject, queue, buffer, base, 0, null(), null_mut())?;
            }
            if queue != 0 {
                (cl.clFinish.call)(queue);
                (cl.clReleaseCommandQueue.call)(queue);
            }
            if buffer != 0 {
                (cl.clReleaseMemObject.call)(buffer);
            }
        }
        Ok(())
    }
}

/// The memory is not pinned if there is no context, or if the device has no buffers so large.
pub fn allocate(cl: &Api, context: &ContextInfo, size: usize) -> Result<Pinned> {
    if context.handle == 0 {
        return heap::allocate(size);
    }
    let padded = size.checked_add(BLOCK_ALIGN).ok_or_else(|| heap::too_large(size))?;
    let mut mapping = Mapping::default();
    if let Err(error) = mapping.fill(cl, context, padded) {
        mapping.release(cl)?;
        return match error.code() {
            api::INVALID_BUFFER_SIZE => heap::allocate(size),
            _ => Err(out_of_memory_if(error, api::OUT_OF_MEMORY)),
        };
    }
    let address = mapping.base.next_multiple_of(BLOCK_ALIGN);
    Ok(Pinned { address, size, cookie: [Box::into_raw(Box::new(mapping)) as Raw, 0] })
}

/// # Safety
/// `chunk` came from `allocate`, and is not used again if this succeeds.
pub unsafe fn free(cl: &Api, chunk: Pinned) -> Result<()> {
    let mapping = chunk.cookie[0] as *mut Mapping;
    // SAFETY: the cookie is the box that `allocate` made, or 0 for heap memory.
    unsafe {
        if mapping.is_null() {
            heap::free(chunk);
        } else {
            (*mapping).release(cl)?;
            drop(Box::from_raw(mapping));
        }
    }
    Ok(())
}
