//! CUDA's own part: finding the driver, and its contexts.
//!
//! cudarc supplies the constants. Its loader tries `libcuda.so` first, which finds a toolkit's stub
//! ahead of a driver that is already loaded, and its wrappers return a closed enum, in which a
//! newer driver's code is undefined behaviour. So the functions are looked up here.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null;

use super::Gpu;
use super::api::{self, Api};
use super::vendor::{EventRules, Vendor};
use crate::backend::loader::{Library, call, functions, unavailable};
use crate::backend::{ContextInfo, Driver, Raw};
use crate::error::{Error, Result};
use crate::sync::{Acquire, AtomicUsize, Release};

functions! {
    struct Own;
    required {
        cuCtxGetCurrent: fn(*mut Raw);
        cuCtxGetDevice: fn(*mut i32);
        cuCtxGetId: fn(Raw, *mut u64);
        cuCtxPopCurrent_v2: fn(*mut Raw);
        cuCtxPushCurrent_v2: fn(Raw);
        cuDeviceGet: fn(*mut i32, i32);
        cuDevicePrimaryCtxRetain: fn(*mut Raw, i32);
        cuGetErrorName: fn(i32, *mut *const c_char);
        cuStreamGetCtx: fn(Raw, *mut Raw);
        cuStreamGetId: fn(Raw, *mut u64);
    }
    optional {}
}

struct Cuda {
    cu: Own,
    /// Device 0's primary context, once a thread with no context has needed it. It stays retained,
    /// as it does under the CUDA runtime, since work may be running there that nobody else owns.
    primary: AtomicUsize,
}

// The last context that was current here. Its id proves it still is, which saves two queries.
thread_local!(static LAST_CURRENT: Cell<Option<ContextInfo>> = const { Cell::new(None) });

/// Asks the one thing that a driver answers without being initialised.
fn is_stub(library: &Library) -> bool {
    // SAFETY: this is the function's type, and the version is writable.
    unsafe {
        let version = library.find::<unsafe extern "C" fn(*mut i32) -> i32>("cuDriverGetVersion");
        version.is_some_and(|version| version(&mut 0) == api::STUB_LIBRARY)
    }
}

fn find_driver() -> Result<Library> {
    let unless_stub = |library: Library| {
        if !is_stub(&library) {
            return Some(library);
        }
        // SAFETY: nothing of it has been kept. Left loaded, it would answer to the driver's soname.
        unsafe { library.close() };
        None
    };
    let loaded = || Library::copies("libcuda.so").find_map(unless_stub);
    loaded().map_or_else(
        || {
            unless_stub(Library::open(&["libcuda.so.1"])?).ok_or_else(|| {
                unavailable(
                    "libcuda.so.1 is a toolkit's stub, not a driver; install the driver, and keep \
                     the toolkit's stubs folder off the library path",
                )
                .with_code(api::STUB_LIBRARY)
            })
        },
        Ok,
    )
}

pub(in crate::backend) fn load() -> Result<impl Driver> {
    let mut library = find_driver()?;
    library.dialect = api::CUDA_DIALECT;
    let cuda = Cuda { cu: Own::load(&library)?, primary: AtomicUsize::new(0) };
    Ok(Gpu::new(Api::load(&library)?, cuda))
}

impl Cuda {
    /// NULL is the current context.
    fn context_id(&self, context: Raw) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the driver answers with an error for a context that it has destroyed.
        unsafe { call!(self.cu.cuCtxGetId, context, &mut id) }.map(|()| id)
    }

    fn current(&self, id: u64) -> Result<ContextInfo> {
        let (mut handle, mut device) = (0, 0);
        // SAFETY: both results are writable.
        unsafe {
            call!(self.cu.cuCtxGetCurrent, &mut handle)?;
            call!(self.cu.cuCtxGetDevice, &mut device)?;
        }
        Ok(ContextInfo { handle, device: device as Raw, id })
    }

    fn primary(&self) -> Result<ContextInfo> {
        let mut handle = self.primary.load(Acquire);
        if handle != 0 {
            match self.context_id(handle) {
                // It has been reset. Retaining it again brings it back.
                Err(error) if is_gone(error.code()) => {}
                id => return Ok(ContextInfo { handle, device: 0, id: id? }),
            }
        }
        let mut device = 0;
        // SAFETY: both results are writable.
        unsafe {
            call!(self.cu.cuDeviceGet, &mut device, 0)?;
            call!(self.cu.cuDevicePrimaryCtxRetain, &mut handle, device)?;
        }
        self.primary.store(handle, Release);
        Ok(ContextInfo { handle, device: 0, id: self.context_id(handle)? })
    }
}

fn is_gone(code: i32) -> bool {
    matches!(code, api::INVALID_CONTEXT | api::CONTEXT_IS_DESTROYED | api::DEINITIALIZED)
}

impl Vendor for Cuda {
    const NAME: &'static str = "CUDA";

    fn event_rules(&self) -> EventRules {
        EventRules::default()
    }

    fn default_context(&self) -> Result<(ContextInfo, bool)> {
        let (function, mut id) = (self.cu.cuCtxGetId, 0);
        // SAFETY: the result is writable. Having no context is a warm path, so it makes no error.
        match unsafe { (function.call)(0, &mut id) } {
            0 => {}
            api::INVALID_CONTEXT => return Ok((self.primary()?, false)),
            code @ api::CONTEXT_IS_DESTROYED => {
                return Err(Error::driver(function.name, code).about(
                    "this thread's current context has been destroyed or reset; set the device again",
                ));
            }
            code => return Err(Error::driver(function.name, code)),
        }
        let context = match LAST_CURRENT.get() {
            Some(last) if last.id == id => last,
            _ => self.current(id)?,
        };
        LAST_CURRENT.set(Some(context));
        Ok((context, true))
    }

    fn stream_context(&self, stream: Raw) -> Result<ContextInfo> {
        let mut context = ContextInfo::default();
        // SAFETY: the caller keeps its stream alive during the call.
        unsafe { call!(self.cu.cuStreamGetCtx, stream, &mut context.handle) }?;
        let id = self.context_id(context.handle)?;
        let entered = self.enter(&context)?;
        let described = self.current(id);
        self.leave(entered);
        described
    }

    fn stream_id(&self, stream: Raw) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the caller keeps its stream alive during the call.
        unsafe { call!(self.cu.cuStreamGetId, stream, &mut id) }.map(|()| id)
    }

    fn is_alive(&self, context: &ContextInfo) -> bool {
        self.context_id(context.handle).map_or_else(|e| !is_gone(e.code()), |id| id == context.id)
    }

    fn enter(&self, context: &ContextInfo) -> Result<Raw> {
        // SAFETY: the context is that of a live stream, or the core has found it alive.
        unsafe { call!(self.cu.cuCtxPushCurrent_v2, context.handle) }.map(|()| 0)
    }

    fn leave(&self, _entered: Raw) {
        // SAFETY: the result is writable.
        unsafe { (self.cu.cuCtxPopCurrent_v2.call)(&mut 0) };
    }

    fn error_name(&self, code: i32) -> *const c_char {
        let mut name = null();
        // SAFETY: the result is writable, and stays null for an unknown code.
        unsafe { (self.cu.cuGetErrorName.call)(code, &mut name) };
        name
    }
}
