//! Finds a driver's library and its functions at run time.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use libloading::os::unix::Library as Handle;

use crate::error::{Error, Result, Status};

/// A driver's library. It is never unloaded, so its functions stay valid.
pub(super) struct Library {
    handle: ManuallyDrop<Handle>,
    pub name: &'static str,
}

impl Library {
    /// The first of `sonames` that the process has loaded already, else the first that loads.
    pub fn open(sonames: &[&'static str]) -> Result<Self> {
        let loaded = sonames.iter().find_map(|name| Self::load(name, libc::RTLD_NOLOAD).ok());
        if let Some(library) = loaded {
            return Ok(library);
        }
        let mut reasons = Vec::new();
        for name in sonames {
            match Self::load(name, 0) {
                Ok(library) => return Ok(library),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(unavailable(format!(
            "cannot load the driver ({}); install it, or add its folder to LD_LIBRARY_PATH",
            reasons.join("; ")
        )))
    }

    fn load(name: &'static str, flags: c_int) -> std::result::Result<Self, String> {
        // SAFETY: a driver's constructors are written to run on any thread that loads it.
        match unsafe { Handle::open(Some(name), libc::RTLD_LAZY | libc::RTLD_LOCAL | flags) } {
            Ok(handle) => Ok(Self { handle: ManuallyDrop::new(handle), name }),
            Err(error) => Err(match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => format!("{name}: {error}"),
            }),
        }
    }

    /// # Safety
    /// `F` is the function pointer type of `symbol`.
    pub unsafe fn find<F: Copy>(&self, symbol: &str) -> Option<F> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.handle.get::<F>(symbol) }.ok().map(|function| *function)
    }

    pub fn lacks(&self, symbol: &str) -> Error {
        unavailable(format!("{} has no function {symbol}; install a newer driver", self.name))
    }
}

pub(super) fn unavailable(reason: impl Into<String>) -> Error {
    Error::new(Status::Unavailable, reason)
}

/// A driver's function, with its name for messages.
#[derive(Clone, Copy)]
pub(super) struct Function<F> {
    pub name: &'static str,
    pub call: F,
}

/// Declares a table of driver functions, with a `load` that fills it. A function returns a 32-bit
/// code unless it says otherwise. Codes are plain integers, since a newer driver has newer ones.
macro_rules! functions {
    (
        $(#[$meta:meta])* $visibility:vis struct $table:ident;
        required { $($field:ident: fn($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($extra:ident: fn($($extra_argument:ty),*);)* }
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case, clippy::type_complexity)]
        $visibility struct $table {
            $(pub $field: $crate::backend::loader::Function<
                unsafe extern "C" fn($($argument),*) -> functions!(@result $($result)?)>,)*
            $(pub $extra: Option<$crate::backend::loader::Function<
                unsafe extern "C" fn($($extra_argument),*) -> i32>>,)*
        }

        impl $table {
            pub fn load(library: &$crate::backend::loader::Library) -> $crate::error::Result<Self> {
                Ok(Self {
                    $($field: functions!(@find library $field)
                        .ok_or_else(|| library.lacks(stringify!($field)))?,)*
                    $($extra: functions!(@find library $extra),)*
                })
            }
        }
    };
    (@result) => { i32 };
    (@result $result:ty) => { $result };
    (@find $library:ident $name:ident) => {
        // SAFETY: the table declares each function as its vendor's header does.
        unsafe { $library.find(stringify!($name)) }
            .map(|call| $crate::backend::loader::Function { name: stringify!($name), call })
    };
}

/// Calls a [`Function`] that returns a code, and makes an error of any but 0. Unsafe, as the call is.
macro_rules! call {
    ($function:expr $(, $argument:expr)* $(,)?) => {{
        let function = &$function;
        $crate::backend::loader::check(function.name, (function.call)($($argument),*))
    }};
}

pub(super) use {call, functions};

#[inline]
pub(super) fn check(function: &str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::driver(function, code)) }
}

/// Gives `error` the status `OutOfMemory` if its code is one of `codes`.
pub(super) fn out_of_memory_if(error: Error, codes: &[i32]) -> Error {
    if codes.contains(&error.code()) { error.with_status(Status::OutOfMemory) } else { error }
}
