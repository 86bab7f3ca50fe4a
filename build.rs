//! Link arguments that a cdylib needs in order to live in a C++ process.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpulease.so.1");
    // Threads keep thread-locals, and drivers keep callbacks, that point into the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
