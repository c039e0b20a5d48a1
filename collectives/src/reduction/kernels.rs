//! A loop for each predefined operation and representation.
//!
//! Operations that do not care about a type's sign or width share a kernel, and complex sums are
//! real ones.

use std::cmp::Ordering;
use std::num::Wrapping;
use std::ops::Add;

use ferrule_datatype::Primitive;
use multiversion::multiversion;

use super::Operator::{self, *};
use super::number::{self, LongDouble, Pair, Real};

/// Does `into = left ∘ right` on `len` packed bytes, at any alignment.
///
/// # Safety
/// All three must be valid for `len` bytes. `into` is one of the operands, or apart from both.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, into: *mut u8, len: usize);

/// Elements that are loaded before any is stored, so that the compiler may use vectors although
/// the result can overwrite an operand.
const BATCH: usize = 32;

/// `each` takes one element at a time, for types that no vector unit handles.
macro_rules! kernel {
    ($loop:ident, $type:ty, $operation:expr) => {
        // SAFETY: the loops have the contract of a kernel, and any bits are a valid `$type`.
        Some(|left, right, into, len| unsafe {
            let count = len / size_of::<$type>();
            $loop::<$type>(left.cast(), right.cast(), into.cast(), count, $operation);
        })
    };
}

#[inline]
pub fn find(operator: Operator, primitive: Primitive) -> Option<Kernel> {
    use Primitive::*;
    match (operator, primitive) {
        // SAFETY: the contract of a kernel is more than `copy` needs.
        (Replace, _) => Some(|left, _, into, len| unsafe { left.copy_to(into, len) }),
        // SAFETY: as above.
        (NoOp, _) => Some(|_, right, into, len| unsafe { right.copy_to(into, len) }),
        (Band, _) => kernel!(batched, u8, |a, b| a & b),
        (Bor, _) => kernel!(batched, u8, |a, b| a | b),
        (Bxor, _) => kernel!(batched, u8, |a, b| a ^ b),
        (_, F32) => real::<f32>(operator),
        (_, F64) => real::<f64>(operator),
        (Max | Min, I8) => ordered::<i8>(operator),
        (Max | Min, I16) => ordered::<i16>(operator),
        (Max | Min, I32) => ordered::<i32>(operator),
        (Max | Min, I64) => ordered::<i64>(operator),
        (Max | Min, I128) => ordered::<i128>(operator),
        (_, I8 | U8 | Bool | Logical8 | Byte) => unsigned::<u8>(operator),
        (_, I16 | U16 | Logical16) => unsigned::<u16>(operator),
        (_, I32 | U32 | Logical32) => unsigned::<u32>(operator),
        (_, I64 | U64 | Logical64) => unsigned::<u64>(operator),
        (_, I128 | U128 | Logical128) => unsigned::<u128>(operator),
        (Sum, ComplexF32) => real::<f32>(Sum),
        (Sum, ComplexF64) => real::<f64>(Sum),
        (Prod, ComplexF32) => kernel!(batched, [f32; 2], complex_product),
        (Prod, ComplexF64) => kernel!(batched, [f64; 2], complex_product),
        (_, ComplexF32 | ComplexF64) => None,
        (_, F16 | ComplexF16) => soft::<number::F16>(operator, primitive),
        (_, F80 | ComplexF80) => soft::<number::F80>(operator, primitive),
        (_, F128 | ComplexF128) => soft::<number::F128>(operator, primitive),
        (_, PairI16I32) => located::<i16, i32>(operator),
        (_, PairI32I32) => located::<i32, i32>(operator),
        (_, PairI64I32) => located::<i64, i32>(operator),
        (_, PairF32I32) => located::<f32, i32>(operator),
        (_, PairF64I32) => located::<f64, i32>(operator),
        (_, PairF80I32) => located::<LongDouble, i32>(operator),
        (_, PairF32F32) => located::<f32, f32>(operator),
        (_, PairF64F64) => located::<f64, f64>(operator),
    }
}

fn ordered<T: Copy + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Max => kernel!(batched, T, larger),
        Min => kernel!(batched, T, smaller),
        _ => None,
    }
}

fn real<T: Real>(operator: Operator) -> Option<Kernel> {
    match operator {
        Sum => kernel!(batched, T, Add::add),
        Prod => kernel!(batched, T, |a, b| a * b),
        _ => ordered::<T>(operator),
    }
}

fn unsigned<T: Copy + PartialEq + From<bool>>(operator: Operator) -> Option<Kernel>
where
    Wrapping<T>: Real,
{
    fn is_true<T: PartialEq + From<bool>>(value: T) -> bool {
        value != false.into()
    }
    match operator {
        Land => kernel!(batched, T, |a, b| (is_true(a) & is_true(b)).into()),
        Lor => kernel!(batched, T, |a, b| (is_true(a) | is_true(b)).into()),
        Lxor => kernel!(batched, T, |a, b| (is_true(a) ^ is_true(b)).into()),
        _ => real::<Wrapping<T>>(operator),
    }
}

fn soft<T: Real>(operator: Operator, primitive: Primitive) -> Option<Kernel> {
    let is_complex = primitive.component() != primitive;
    match (operator, is_complex) {
        (Sum, _) => kernel!(each, T, Add::add),
        (Prod, true) => kernel!(each, [T; 2], complex_product),
        (Prod, false) => kernel!(each, T, |a, b| a * b),
        (Max, false) => kernel!(each, T, larger),
        (Min, false) => kernel!(each, T, smaller),
        _ => None,
    }
}

fn located<V: Copy + PartialOrd, I: Copy + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Maxloc => kernel!(each, Pair<V, I>, |a, b| a.extreme(b, Ordering::Greater)),
        Minloc => kernel!(each, Pair<V, I>, |a, b| a.extreme(b, Ordering::Less)),
        _ => None,
    }
}

#[inline(always)]
fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
fn smaller<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn complex_product<T: Real>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [a * c - b * d, a * d + b * c]
}

/// # Safety
/// As for [`Kernel`], with `count` elements.
#[inline(always)]
unsafe fn each<T: Copy>(
    left: *const T,
    right: *const T,
    into: *mut T,
    count: usize,
    operation: impl Fn(T, T) -> T,
) {
    for index in 0..count {
        // SAFETY: the index is below `count`.
        unsafe {
            let (a, b) = (left.add(index).read_unaligned(), right.add(index).read_unaligned());
            into.add(index).write_unaligned(operation(a, b));
        }
    }
}

/// # Safety
/// As for [`each`].
#[inline(always)]
unsafe fn batched<T: Copy>(
    left: *const T,
    right: *const T,
    into: *mut T,
    count: usize,
    operation: impl Fn(T, T) -> T + Copy,
) {
    let done = count / BATCH * BATCH;
    // SAFETY: the batches and the rest together are `count` elements.
    unsafe {
        if done > 0 {
            vectors::<T, _>(left.cast(), right.cast(), into.cast(), count / BATCH, operation);
        }
        each(left.add(done), right.add(done), into.add(done), count - done, operation);
    }
}

/// Compiled once for each instruction set, and chosen at the first call. NEON needs no entry,
/// since every AArch64 processor has it.
///
/// # Safety
/// As for [`each`].
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
unsafe fn vectors<T: Copy, F: Fn(T, T) -> T>(
    left: *const [T; BATCH],
    right: *const [T; BATCH],
    into: *mut [T; BATCH],
    count: usize,
    operation: F,
) {
    for index in 0..count {
        // SAFETY: the index is below `count`.
        let (mut a, b) =
            unsafe { (left.add(index).read_unaligned(), right.add(index).read_unaligned()) };
        for lane in 0..BATCH {
            a[lane] = operation(a[lane], b[lane]);
        }
        // SAFETY: as above.
        unsafe { into.add(index).write_unaligned(a) };
        // Otherwise the compiler vectorises across batches, with gathers that are far slower.
        std::hint::black_box(());
    }
}
