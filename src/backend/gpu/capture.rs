//! Graph capture: noticing it, staying out of its way, and following a graph to its end.

use std::ffi::c_void;
use std::sync::Arc;

use super::vendor::Vendor;
use super::{Gpu, api};
use crate::backend::loader::call;
use crate::backend::{GraphLife, Raw};
use crate::error::{Error, Result, Status};

pub(super) struct Capture {
    pub id: u64,
    pub graph: Raw,
}

/// The destructor of a graph's user object.
unsafe extern "C" fn end_life(life: *const c_void) {
    // SAFETY: `watch` gave the user object this reference, and it is destroyed once.
    unsafe { Arc::from_raw(life.cast::<GraphLife>()) }.end();
}

impl<V: Vendor> Gpu<V> {
    /// Runs `calls`, which the driver would take for a threat to some thread's capture if they
    /// were made in this thread's own capture mode.
    pub(super) fn relaxed<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = api::MODE_RELAXED;
        // SAFETY: the mode is a valid one, and writable.
        unsafe { call!(self.api.exchange_capture_mode, &mut mode) }?;
        let result = calls();
        // SAFETY: the mode is the one that the driver gave.
        unsafe { (self.api.exchange_capture_mode.call)(&mut mode) };
        result
    }

    /// The one question that can be asked about any stream. An invalidated capture counts.
    #[inline]
    pub(super) fn is_capturing(&self, stream: Raw) -> Result<bool> {
        let mut status = api::CAPTURE_NONE;
        // SAFETY: the stream is alive, and the status is writable.
        unsafe { call!(self.api.is_capturing, stream, &mut status) }?;
        Ok(status != api::CAPTURE_NONE)
    }

    pub(super) fn capture(&self, stream: Raw) -> Result<Option<Capture>> {
        // ROCm 5 fails the full query on the legacy stream.
        if !self.is_capturing(stream)? {
            return Ok(None);
        }
        let (mut status, mut id, mut graph) = (api::CAPTURE_NONE, 0, 0);
        // SAFETY: the stream is alive, and every result is writable.
        unsafe {
            call!(self.api.capture_info, stream, &mut status, &mut id, &mut graph, &mut 0, &mut 0)
        }?;
        match status {
            api::CAPTURE_NONE => Ok(None),
            api::CAPTURE_ACTIVE => Ok(Some(Capture { id, graph })),
            _ => Err(Error::new(
                Status::Capturing,
                "the stream's capture has been invalidated; end it and capture again",
            )
            .with_code(api::CAPTURE_INVALIDATED)),
        }
    }

    /// Gives `graph` a user object that ends `life`. Clones and executables share the object.
    pub(super) fn watch(&self, graph: Raw, life: Arc<GraphLife>) -> Result<()> {
        let (Some(create), Some(retain), Some(release)) = (
            self.api.user_object_create,
            self.api.graph_retain_user_object,
            self.api.user_object_release,
        ) else {
            return Err(Error::new(
                Status::Capturing,
                "this driver cannot tell when a graph is destroyed; take the lease before the \
                 capture and hold it while the graph lives, or use ROCm 5.3 or later",
            ));
        };
        let (life, mut object) = (Arc::into_raw(life), 0);
        // SAFETY: the reference to `life` goes to the object, or is taken back if there is none.
        // The reference to the object goes to the graph, or is released.
        unsafe {
            call!(create, &mut object, life.cast(), end_life, 1, api::NO_DESTRUCTOR_SYNC)
                .inspect_err(|_| drop(Arc::from_raw(life)))?;
            call!(retain, graph, object, 1, api::RETAIN_MOVE)
                .inspect_err(|_| _ = (release.call)(object, 1))
        }
    }
}
