//! The processor's own counter, which is read in a third of the time of `clock_gettime`.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Long enough to find the counter's rate to one part in ten thousand.
const CALIBRATION: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Clock {
    /// False where the counter's rate changes with the processor's. Ticks are nanoseconds then.
    uses_counter: bool,
    ticks_per_second: f64,
}

impl Clock {
    pub fn new() -> Self {
        if !counter::is_steady() {
            return Self { uses_counter: false, ticks_per_second: 1e9 };
        }
        let (first_tick, first) = read_both();
        std::thread::sleep(CALIBRATION);
        let (last_tick, last) = read_both();
        let ticks_per_second = (last_tick - first_tick) as f64 / (last - first).as_secs_f64();
        Self { uses_counter: true, ticks_per_second }
    }

    /// The counters of two processors may differ a little, so subtract with saturation.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        if self.uses_counter { counter::read() } else { nanoseconds() }
    }

    pub fn ticks(&self, time: Duration) -> u64 {
        (time.as_secs_f64() * self.ticks_per_second) as u64
    }

    pub fn seconds(&self, ticks: u64) -> f64 {
        ticks as f64 / self.ticks_per_second
    }
}

#[inline(never)]
fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// Both clocks at one moment: the closest of a few tries, since the thread may be interrupted.
fn read_both() -> (u64, Instant) {
    let tries = (0..8).map(|_| (counter::read(), Instant::now(), counter::read()));
    let closest = tries.min_by_key(|&(before, _, after)| after.wrapping_sub(before));
    closest.map(|(before, time, after)| (before.midpoint(after), time)).expect("there are tries")
}

#[cfg(target_arch = "x86_64")]
mod counter {
    use std::arch::x86_64::{__cpuid, _rdtsc};

    /// Whether the processor has an invariant time-stamp counter.
    pub fn is_steady() -> bool {
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT && __cpuid(POWER_MANAGEMENT).edx & 1 << 8 != 0
    }

    #[inline(always)]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { _rdtsc() }
    }
}

#[cfg(target_arch = "aarch64")]
mod counter {
    pub fn is_steady() -> bool {
        true
    }

    #[inline(always)]
    pub fn read() -> u64 {
        let ticks;
        // SAFETY: Linux lets every process read the virtual counter.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack)) };
        ticks
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod counter {
    pub fn read() -> u64 {
        super::nanoseconds()
    }

    pub fn is_steady() -> bool {
        false
    }
}
