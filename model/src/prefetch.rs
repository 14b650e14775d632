//! Asks the processor for memory that will be needed soon.

/// The bytes that the processor fetches at a time.
const LINE: usize = 64;

/// Starts to fetch the cache line of `place`, which may point anywhere.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "safe Rust has no prefetch, and a load would stall")]
#[inline]
pub fn prefetch<T>(place: *const T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor changes memory.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(place.cast()) }
}

/// Does nothing: stable Rust has no prefetch for this processor.
#[cfg(not(target_arch = "x86_64"))]
#[inline]
pub fn prefetch<T>(_: *const T) {}

/// Starts to fetch the `len` bytes from `start`, or the first 2 KiB of them.
#[inline]
pub fn prefetch_span(start: *const u8, len: usize) {
    let lines = len.div_ceil(LINE).min(32);
    (0..lines).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
}

/// For one who goes through a buffer from start to end, and has just passed `bytes` of it.
///
/// The processor's own prefetching starts over at every page.
#[inline]
pub fn prefetch_after(bytes: &[u8]) {
    let start = bytes.as_ptr_range().end.wrapping_add(24 * LINE);
    (0..3).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
    if bytes.len() > 3 * LINE {
        prefetch_span(start.wrapping_add(3 * LINE), bytes.len() - 3 * LINE);
    }
}
