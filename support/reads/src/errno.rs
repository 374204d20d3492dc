//! The calling thread's `errno`.

pub fn get() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or_default()
}

pub fn set(value: i32) {
    // SAFETY: the C library gives each thread this place.
    unsafe { *libc::__errno_location() = value };
}
