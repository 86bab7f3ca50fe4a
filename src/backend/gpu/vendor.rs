//! Where CUDA and HIP differ.

use std::ffi::c_char;

use crate::backend::{ContextInfo, Raw};
use crate::error::Result;

/// How an event depends on the stream that it was recorded on, and on other threads.
#[derive(Clone, Copy, Default)]
pub(super) struct EventRules {
    /// Using it once that stream has been destroyed is undefined.
    pub needs_live_stream: bool,
    /// Using it while that stream is being captured invalidates the capture.
    pub needs_running_stream: bool,
    /// While a thread sleeps on it, queries from other threads block.
    pub sleep_blocks_queries: bool,
}

/// No method here may invalidate a capture. A `stream` is one that the caller made, is alive and is
/// not being captured.
pub(super) trait Vendor: Send + Sync {
    const NAME: &'static str;

    fn event_rules(&self) -> EventRules;

    /// The context of the default streams, and whether it is current on this thread.
    fn default_context(&self) -> Result<(ContextInfo, bool)>;

    fn stream_context(&self, stream: Raw) -> Result<ContextInfo>;

    /// One query. The top two bits are ignored.
    fn stream_id(&self, stream: Raw) -> Result<u64>;

    fn is_alive(&self, _context: &ContextInfo) -> bool {
        true
    }

    /// Makes `context` current, and returns what `leave` needs to undo that and whatever has been
    /// made current since.
    fn enter(&self, context: &ContextInfo) -> Result<Raw>;

    fn leave(&self, entered: Raw);

    /// A static C string, or null.
    fn error_name(&self, code: i32) -> *const c_char;

    /// Keeps the failure of the library's last call from the plugin's own error checks.
    fn clear_error(&self) {}
}
