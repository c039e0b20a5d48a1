//! Copies of consecutive bytes, where `memcpy` is not the best way.

use std::ptr;

use ferrule_base::checkers;

/// How far into a page a buffer that users' data passes through had best start. Their large ones
/// start at or just after a page's start, and a copy stalls if its target lies slightly further
/// into its page than its source.
pub const STAGING_SKEW: usize = 2048;

/// Copies `len` bytes, which may overlap.
///
/// # Safety
///
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm is within its function's range of lengths.
    unsafe {
        match len {
            8..=16 => both_ends::<u64>(from, to, len),
            4..8 => both_ends::<u32>(from, to, len),
            0 => {}
            _ => copy_by_call(from, to, len),
        }
    }
}

/// Like `copy_from_slice`.
#[inline(always)]
pub fn copy_slice(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both are slices of that length.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr(), to.len()) }
}

/// For one to two times the size of `T`. A call would cost more than the copy.
#[inline(always)]
unsafe fn both_ends<T>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both values lie within `len` bytes, and both are read before either is written.
    unsafe {
        let values =
            (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
        to.cast::<T>().write_unaligned(values.0);
        to.add(last).cast::<T>().write_unaligned(values.1);
    }
}

#[inline(never)]
unsafe fn copy_by_call(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(copy) = x86::better_than_memcpy(len)
        && from.addr().abs_diff(to.addr()) >= len
    {
        // SAFETY: the caller's promise; the two lie apart; `better_than_memcpy` checks the rest.
        return unsafe { copy(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, to, len) }
}

/// Copies into memory rather than into this core's cache, for a reader on a distant core.
pub fn copy_past_cache(from: &[u8], to: &mut [u8]) {
    if checkers::are_present() {
        return copy_slice(from, to);
    }
    #[cfg(target_arch = "x86_64")]
    if to.len() == from.len() && to.len() >= x86::STEP && is_x86_feature_detected!("avx") {
        // SAFETY: just checked, and a unique borrow overlaps nothing.
        return unsafe { x86::copy::<true>(from.as_ptr(), to.as_mut_ptr(), to.len()) };
    }
    to.copy_from_slice(from);
}

/// Asks for the cache line at `address`, to write it soon. Any address will do.
#[inline(always)]
pub fn claim_line(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// As [`claim_line`], to read it.
#[inline(always)]
pub fn fetch_line(address: *const u8) {
    // SAFETY: as in `claim_line`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use ferrule_base::checkers;

    /// One cache line.
    pub const STEP: usize = 64;

    const ZEN_5_FAMILY: u32 = 0x1a;
    const SHORTEST_STRING: usize = 8 << 10;

    type Copier = unsafe fn(*const u8, *mut u8, usize);

    /// On AMD's processors and between these lengths, glibc uses `rep movsb` before 2.39 and a loop
    /// since. On Zen 3 the first is eight times slower when the target lies a few bytes further into
    /// its page than the source, which is just how `malloc` memory lies against a ring. On Zen 5 it
    /// is the faster, once it has enough to copy.
    #[inline]
    pub fn better_than_memcpy(len: usize) -> Option<Copier> {
        static BEST: LazyLock<Option<Copier>> = LazyLock::new(|| {
            if checkers::are_present() {
                return Some(copy_for_checkers as Copier);
            }
            let is_amd = __cpuid(0).ebx.to_le_bytes() == *b"Auth";
            let signature = __cpuid(1).eax;
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            let best = if family >= ZEN_5_FAMILY { copy_string } else { copy::<false> as Copier };
            (is_amd && is_x86_feature_detected!("avx")).then_some(best)
        });
        if (2 << 10..=1 << 20).contains(&len) { *BEST } else { None }
    }

    /// A sanitizer checks `memcpy`. Memcheck would remember that we once stored padding in a shared
    /// buffer, and take what a neighbour stores there later for uninitialised.
    ///
    /// # Safety
    /// As for [`copy`].
    unsafe fn copy_for_checkers(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy_nonoverlapping(from, to, len) };
        checkers::mark_defined(to.addr()..to.addr() + len);
    }

    /// # Safety
    /// As for [`copy`].
    unsafe fn copy_string(from: *const u8, to: *mut u8, len: usize) {
        if len < SHORTEST_STRING {
            // SAFETY: the caller's promise.
            return unsafe { copy::<false>(from, to, len) };
        }
        // SAFETY: the caller's promise, and the ABI keeps the direction flag clear.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        }
    }

    /// # Safety
    /// The processor has AVX, and both are valid for `len >= STEP` bytes and do not overlap.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy<const PAST_CACHE: bool>(from: *const u8, to: *mut u8, len: usize) {
        let first = to.align_offset(STEP);
        let lines = (len - first) / STEP;
        // SAFETY: each line starts at most `len - STEP` bytes in, and the loop's are aligned.
        unsafe {
            if first != 0 {
                line::<false>(from, to);
            }
            for at in (0..lines).map(|index| first + index * STEP) {
                line::<PAST_CACHE>(from.add(at), to.add(at));
            }
            if first + lines * STEP != len {
                line::<false>(from.add(len - STEP), to.add(len - STEP));
            }
        }
        if PAST_CACHE {
            // Such stores are not ordered with the one that will announce them.
            _mm_sfence();
        }
    }

    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn line<const PAST_CACHE: bool>(from: *const u8, to: *mut u8) {
        let (from, to) = (from.cast::<__m256i>(), to.cast::<__m256i>());
        // SAFETY: the caller passes a line's worth of each, aligned if the stores must be.
        unsafe {
            let halves = [_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1))];
            for (index, half) in halves.into_iter().enumerate() {
                if PAST_CACHE {
                    _mm256_stream_si256(to.add(index), half);
                } else {
                    _mm256_storeu_si256(to.add(index), half);
                }
            }
            // Keeps the compiler from turning the loop back into `memcpy`.
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_copy_writes_exactly_its_bytes_at_any_alignment() {
        let source = Vec::from_iter((0..9000).map(|index| (index % 251) as u8 + 1));
        for len in (0..=130).chain([2047, 2048, 2049, 4096, 4159, 8192, 8253]) {
            for start in [0, 1, 16, 63] {
                let from = &source[3..][..len];
                let mut expected = vec![0; len + 128];
                let [mut cached, mut streamed] = [expected.clone(), expected.clone()];
                expected[start..][..len].copy_from_slice(from);
                // SAFETY: both have `len` bytes.
                unsafe { copy(from.as_ptr(), cached[start..].as_mut_ptr(), len) };
                copy_past_cache(from, &mut streamed[start..][..len]);
                assert!(cached == expected && streamed == expected, "{len} bytes at {start}");
            }
        }
    }
}
