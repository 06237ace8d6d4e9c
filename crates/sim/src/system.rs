//! Stands in for the C library's clock and randomness. The linker prefers these, so every crate gets them: that is
//! what fixes the order of hash maps, tokio's choices and all timers, with no help from the product.

#![allow(unsafe_code)]

use libc::{c_int, c_uint, clockid_t, size_t, ssize_t, timespec};

use crate::world;

/// # Safety
/// As for the C function: `time` is valid for a write.
// Sound to export: the signature and the contract are those of the function that it replaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let ms = if clock == libc::CLOCK_REALTIME { world::wall_ms() } else { world::now() as i64 };
    // Sound by the caller's promise.
    unsafe { time.write(timespec { tv_sec: (ms / 1000) as _, tv_nsec: (ms % 1000 * 1_000_000) as _ }) };
    0
}

/// # Safety
/// As for the C function: `buffer` is valid for `length` bytes.
// Sound to export, as above.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(buffer: *mut u8, length: size_t, _flags: c_uint) -> ssize_t {
    // Sound by the caller's promise.
    (0..length).for_each(|index| unsafe { buffer.add(index).write(world::pick(0..=255) as u8) });
    length as ssize_t
}
