//! Tells sanitizers and Valgrind's memcheck what they cannot see for themselves.
//!
//! The library is not instrumented, so a sanitizer sees only its calls of the C library. Neither
//! kind of tool sees what another process or an adapter stores.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::LazyLock;

use nix::libc;

/// `__asan_loadN` and `__asan_storeN`, which report an access outside the program's objects.
type Check = extern "C" fn(address: usize, len: usize);

struct Checkers {
    address: Option<[Check; 2]>,
    /// `__tsan_release` and `__tsan_acquire`.
    order: Option<[extern "C" fn(usize); 2]>,
    has_sanitizer: bool,
    has_memcheck: bool,
}

static CHECKERS: LazyLock<Checkers> = LazyLock::new(|| Checkers {
    // SAFETY: AddressSanitizer's functions have this type, and only look at its own tables.
    address: unsafe { functions([c"__asan_loadN", c"__asan_storeN"]) },
    // SAFETY: the same holds for ThreadSanitizer's.
    order: unsafe { functions([c"__tsan_release", c"__tsan_acquire"]) },
    has_sanitizer: [c"__asan_init", c"__tsan_init", c"__msan_init"]
        .into_iter()
        .any(|it| look_up(it) != 0),
    has_memcheck: mark_defined(0..0),
});

/// Whether a tool watches memory, so that copies should go through `memcpy`.
pub fn are_present() -> bool {
    CHECKERS.has_sanitizer || CHECKERS.has_memcheck
}

/// Another process or an adapter is going to read `memory`, or to write it.
pub fn expect_access(memory: Range<usize>, is_write: bool) {
    if let Some(checks) = CHECKERS.address.filter(|_| !memory.is_empty()) {
        let check = checks[usize::from(is_write)];
        // A report is named after the first byte that is checked, which for all of it is valid.
        check(memory.end - 1, 1);
        check(memory.start, memory.len());
    }
    if CHECKERS.has_memcheck && is_write {
        mark_defined(memory);
    }
}

/// Has memcheck take `memory` for initialised, and returns whether it is there.
pub fn mark_defined(memory: Range<usize>) -> bool {
    const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = u32::from_be_bytes([b'M', b'C', 0, 11]) as usize;
    let request = [MAKE_MEM_DEFINED_IF_ADDRESSABLE, memory.start, memory.len(), 0, 0, 0];
    let mut answer = 0_usize;
    // SAFETY: on a real processor the rotations add up to none, and the last instruction does
    // nothing. Valgrind takes them for a client request, and only reads the array.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") answer, inout("rdi") 0_usize => _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") &request, inout("x3") answer, options(nostack),
        );
    }
    answer != 0
}

/// Wraps the work of a thread of the library's own. ThreadSanitizer sees its copies but not its
/// locks, so it would take each for a race.
pub fn without_race_detection(run: impl FnOnce() + Send) -> impl FnOnce() + Send {
    // The new thread must not need the loader's lock, which a constructor that starts MPI holds.
    LazyLock::force(&CHECKERS);
    let names = [c"AnnotateIgnoreWritesBegin", c"AnnotateIgnoreWritesEnd"];
    // SAFETY: the annotations take a file's name and a line. Both cover reads too.
    let annotations = unsafe { functions::<extern "C" fn(*const libc::c_char, i32)>(names) };
    move || {
        annotations.inspect(|[begin, _]| begin(c"".as_ptr(), 0));
        run();
        annotations.inspect(|[_, end]| end(c"".as_ptr(), 0));
    }
}

/// This thread is about to pass descriptors through `queue`. ThreadSanitizer notes who has opened
/// one even on a thread that it ignores.
pub fn note_push<T>(queue: &T) {
    CHECKERS.order.inspect(|[release, _]| release(std::ptr::from_ref(queue).addr()));
}

/// The counterpart of [`note_push`].
pub fn note_pop<T>(queue: &T) {
    CHECKERS.order.inspect(|[_, acquire]| acquire(std::ptr::from_ref(queue).addr()));
}

/// # Safety
/// `F` is the type of a pointer to either function.
unsafe fn functions<F>(names: [&CStr; 2]) -> Option<[F; 2]> {
    let addresses = names.map(look_up);
    // SAFETY: the caller promised, and neither is null.
    (!addresses.contains(&0)).then(|| unsafe { std::mem::transmute_copy(&addresses) })
}

/// The address of a symbol, or 0.
fn look_up(name: &CStr) -> usize {
    // SAFETY: the name is a C string. Reading the error keeps the program from finding it later.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        address.expose_provenance()
    }
}
