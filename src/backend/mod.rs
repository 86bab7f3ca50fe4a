//! One trait, and one module per driver: the only place that knows a vendor.

mod driver;

pub use driver::*;
