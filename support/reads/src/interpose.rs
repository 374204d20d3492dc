//! The macro that puts a function of ours in front of one of the C library.

/// Defines functions with the C library's names. In the body, `$next()` calls the C library's own function with the same arguments.
///
/// The body is inside an `unsafe` block, and may rely on what the caller promises to the C library's function. The optional `mode`
/// of `open` is passed on like any other argument, which the x86-64 calling convention allows.
macro_rules! interpose {
    ($($name:ident),+ = $signature:tt -> $result:ty, |$next:ident| $body:expr) => {
        $(interpose!(@one $name $signature $result, $next $body);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, $next:ident $body:expr) => {
        /// # Safety
        /// As for the C library's function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            use std::sync::atomic::{AtomicPtr, Ordering};
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
            // SAFETY: the next definition of this name has this signature, and gets the caller's own arguments. The body
            // relies on no more than the caller promises to that function.
            unsafe {
                if NEXT.load(Ordering::Relaxed).is_null() {
                    let name = concat!(stringify!($name), "\0");
                    NEXT.store(libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()), Ordering::Relaxed);
                }
                let $next = || {
                    let next = std::mem::transmute::<*mut libc::c_void, Function>(NEXT.load(Ordering::Relaxed));
                    next($($argument),*)
                };
                $body
            }
        }
    };
}
pub(crate) use interpose;
