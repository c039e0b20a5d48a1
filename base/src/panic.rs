//! Code that must not be left by unwinding.

/// Runs `work`, and ends the process if it panics, which ends the job.
///
/// It is for the program's callbacks that run while operations are posted. Unwinding would free
/// their buffers, and leave other ranks waiting.
#[inline(always)]
pub fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    struct Abort;

    impl Drop for Abort {
        #[cold]
        fn drop(&mut self) {
            crate::log::tell(
                "a callback panicked while communication was under way, so the job cannot go on; \
                 catch the panic inside the callback, or have it return an error",
            );
            std::process::abort();
        }
    }

    let abort = Abort;
    let result = work();
    std::mem::forget(abort);
    result
}
