//! Handle pools, launch locks, staging buffers and once-only caches for GPU plugins.

pub mod backend;
pub mod error;
pub mod sync;
