//! HIP's own part. A context is a device here, and only ROCm 7.1 and later give streams an id.

use std::ffi::c_char;

use super::Gpu;
use super::api::{self, Api};
use super::vendor::{EventRules, Vendor};
use crate::backend::loader::{Library, call, functions};
use crate::backend::{ContextInfo, Driver, Raw};
use crate::error::{Error, Result};

/// Some frameworks bundle a copy under the bare name, which says nothing of its version.
const SONAMES: &[&str] =
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];

/// No address of a process reaches this bit.
const DEVICE_SHIFT: u32 = 52;

functions! {
    struct Own;
    required {
        hipGetDevice: fn(*mut i32);
        hipGetErrorName: fn(i32) -> *const c_char;
        hipGetLastError: fn();
        hipGetStreamDeviceId: fn(Raw);
        hipSetDevice: fn(i32);
    }
    optional {
        hipStreamGetId: fn(Raw, *mut u64);
    }
}

struct Hip {
    hip: Own,
    is_rocm_7: bool,
}

pub(in crate::backend) fn load() -> Result<impl Driver> {
    let mut library = Library::open(SONAMES)?;
    library.dialect = api::HIP_DIALECT;
    let hip = Hip { hip: Own::load(&library)?, is_rocm_7: library.name == SONAMES[0] };
    Ok(Gpu::new(Api::load(&library)?, hip))
}

fn context_of(device: i32) -> ContextInfo {
    ContextInfo { handle: 0, device: device as Raw, id: device as u64 }
}

impl Hip {
    fn current_device(&self) -> Result<i32> {
        let mut device = 0;
        // SAFETY: the result is writable.
        unsafe { call!(self.hip.hipGetDevice, &mut device) }.map(|()| device)
    }
}

impl Vendor for Hip {
    const NAME: &'static str = "HIP";

    fn event_rules(&self) -> EventRules {
        EventRules {
            needs_live_stream: true,
            needs_running_stream: !self.is_rocm_7,
            sleep_blocks_queries: true,
        }
    }

    fn default_context(&self) -> Result<(ContextInfo, bool)> {
        Ok((context_of(self.current_device()?), true))
    }

    fn stream_context(&self, stream: Raw) -> Result<ContextInfo> {
        let function = self.hip.hipGetStreamDeviceId;
        // SAFETY: the caller keeps its stream alive during the call.
        match unsafe { (function.call)(stream) } {
            device @ 0.. => Ok(context_of(device)),
            _ => Err(Error::driver(function.name, api::INVALID_HANDLE)),
        }
    }

    fn stream_id(&self, stream: Raw) -> Result<u64> {
        let Some(get_id) = self.hip.hipStreamGetId else {
            return Ok(stream as u64 ^ (self.stream_context(stream)?.id << DEVICE_SHIFT));
        };
        let mut id = 0;
        // SAFETY: the caller keeps its stream alive during the call.
        unsafe { call!(get_id, stream, &mut id) }.map(|()| id)
    }

    fn enter(&self, context: &ContextInfo) -> Result<Raw> {
        let previous = self.current_device()?;
        if previous as Raw != context.device {
            // SAFETY: the driver checks the ordinal.
            unsafe { call!(self.hip.hipSetDevice, context.device as i32) }?;
        }
        Ok(previous as Raw)
    }

    fn leave(&self, entered: Raw) {
        // SAFETY: the driver checks the ordinal.
        unsafe { (self.hip.hipSetDevice.call)(entered as i32) };
    }

    fn error_name(&self, code: i32) -> *const c_char {
        // SAFETY: it takes any number.
        unsafe { (self.hip.hipGetErrorName.call)(code) }
    }

    fn clear_error(&self) {
        // SAFETY: it has no preconditions.
        unsafe { (self.hip.hipGetLastError.call)() };
    }
}
