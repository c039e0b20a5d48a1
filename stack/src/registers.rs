//! A thread's general registers, numbered as DWARF numbers them.

pub use self::processor::*;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    pub general: [u64; 32],
    pub pc: u64,
}

#[cfg(target_arch = "x86_64")]
mod processor {
    use libc::*;

    use super::Registers;

    pub const FRAME_POINTER: usize = 6;
    pub const STACK_POINTER: usize = 7;
    /// The register in which a call leaves its return address, if it does not push it.
    pub const LINK: Option<usize> = None;
    /// The bits of a return address that are the address.
    pub const ADDRESS_BITS: u64 = u64::MAX;

    impl Registers {
        pub fn of_context(context: &ucontext_t) -> Self {
            let get = |index| context.uc_mcontext.gregs[index as usize] as u64;
            let low = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
            let high = [REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15];
            Self::new(low.map(get), high.map(get), get(REG_RIP))
        }

        pub fn of_tracee(it: &user_regs_struct) -> Self {
            let low = [it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp];
            Self::new(low, [it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15], it.rip)
        }

        fn new(low: [u64; 8], high: [u64; 8], pc: u64) -> Self {
            let mut general = [0; 32];
            general[..16].copy_from_slice([low, high].as_flattened());
            Self { general, pc }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    use super::Registers;

    pub const FRAME_POINTER: usize = 29;
    pub const STACK_POINTER: usize = 31;
    pub const LINK: Option<usize> = Some(30);
    /// The others may hold a signature.
    pub const ADDRESS_BITS: u64 = (1 << 48) - 1;

    impl Registers {
        pub fn of_context(context: &libc::ucontext_t) -> Self {
            Self::new(&context.uc_mcontext.regs, context.uc_mcontext.sp, context.uc_mcontext.pc)
        }

        pub fn of_tracee(it: &libc::user_regs_struct) -> Self {
            Self::new(&it.regs, it.sp, it.pc)
        }

        fn new(numbered: &[u64; 31], sp: u64, pc: u64) -> Self {
            let mut general = [sp; 32];
            general[..31].copy_from_slice(numbered);
            Self { general, pc }
        }
    }
}
