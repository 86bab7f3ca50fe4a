//! Handle pools, launch locks, staging buffers and once-only caches for GPU plugins.
//!
//! The product is the C ABI in [`ffi`]; the Rust items are public for the tests alone. Imports
//! point one way: `ffi`, the four resources, what they share, `backend`.

#[cfg(not(loom))]
pub mod ffi;

pub mod cache;
pub mod lock;
pub mod pool;
pub mod staging;

pub mod callback;
pub mod copies;
pub mod fence;
pub mod lease;
pub mod maintenance;
pub mod meter;
pub mod options;
pub mod process;
pub mod registry;
pub mod report;
pub mod resource;
pub mod stream;
pub mod value;
pub mod wait;

pub mod backend;
pub mod diagnostics;
pub mod error;
pub mod label;
pub mod sync;
mod thread;
