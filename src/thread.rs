//! A name for the calling thread.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

// The token has no destructor, so it can be read from exit handlers and other destructors.
#[cfg(any(loom, not(target_arch = "x86_64")))]
#[inline(always)]
fn with_token<T>(body: impl FnOnce(&Cell<u64>) -> T) -> T {
    #[cfg(not(loom))]
    thread_local!(static TOKEN: Cell<u64> = const { Cell::new(0) });
    #[cfg(loom)]
    loom::thread_local!(static TOKEN: Cell<u64> = Cell::new(0));
    TOKEN.with(body)
}

#[cfg(all(not(loom), target_arch = "x86_64"))]
std::arch::global_asm!(
    ".pushsection .tbss.gpulease_token, \"awT\", @nobits",
    ".balign 8",
    ".globl gpulease_token",
    ".hidden gpulease_token",
    ".type gpulease_token, @tls_object",
    "gpulease_token: .zero 8",
    ".popsection",
);

/// Here Rust's thread-locals go through `__tls_get_addr`, which before glibc 2.39 takes its slow
/// path once a driver has been loaded, and doubles the cost of a lock. A TLS descriptor does not.
#[cfg(all(not(loom), target_arch = "x86_64"))]
#[inline(always)]
fn with_token<T>(body: impl FnOnce(&Cell<u64>) -> T) -> T {
    let token: *const Cell<u64>;
    // SAFETY: this is the ABI's sequence for the address of this thread's copy of the variable. The
    // resolver keeps the integer registers; some glibc versions do not keep the vector ones.
    unsafe {
        std::arch::asm!(
            "lea rax, [rip + gpulease_token@tlsdesc]",
            "call [rax + gpulease_token@tlscall]",
            "add rax, fs:0",
            out("rax") token,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
        );
        body(&*token)
    }
}

/// Names the calling thread. Tokens count up from 1 and, unlike thread ids, never come back.
#[inline(always)]
pub fn thread_token() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    with_token(|token| {
        if token.get() == 0 {
            token.set(NEXT.fetch_add(1, Relaxed));
        }
        token.get()
    })
}
