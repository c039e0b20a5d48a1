//! `into = left ∘ right`, element by element.
//!
//! Every step is rounded to nearest, and none is fused, so the bits are those that a CPU gets.

use super::Name;
use crate::driver::Handle;
use crate::{Context, Queue, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Max,
    Min,
    Sum,
    Product,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    BitAnd,
    BitOr,
    BitXor,
}

/// With its bits, or those of each half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    Signed(usize),
    Unsigned(usize),
    Real(usize),
    Complex(usize),
}

impl Number {
    pub fn alignment(self) -> usize {
        let (Self::Signed(bits) | Self::Unsigned(bits) | Self::Real(bits) | Self::Complex(bits)) =
            self;
        bits / 8
    }

    fn size(self) -> usize {
        self.alignment() * if matches!(self, Self::Complex(_)) { 2 } else { 1 }
    }
}

/// A kernel that is loaded.
#[derive(Clone, Copy)]
pub struct Combiner {
    kernel: Handle,
    number: Number,
}

impl Context {
    /// `None` if it takes other means.
    pub fn combiner(&self, operation: Operation, number: Number) -> Option<Combiner> {
        Some(Combiner { kernel: self.kernel(Name::Reduce(operation, number))?, number })
    }
}

impl Combiner {
    pub fn alignment(self) -> usize {
        self.number.alignment()
    }
}

impl Queue {
    /// # Safety
    ///
    /// The combiner is of this context. Until the work is done, all three are aligned and valid for
    /// `len` bytes, and nothing else writes them. `into` is one of the operands, or apart from both.
    pub unsafe fn combine(
        &mut self,
        Combiner { kernel, number }: Combiner,
        [left, right, into]: [usize; 3],
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel, len / number.size(), [left, right, into, 0]) }
    }
}

pub(super) fn names() -> impl Iterator<Item = Name> {
    use {Number::*, Operation::*};
    let operations =
        [Max, Min, Sum, Product, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor];
    let numbers = [8, 16, 32, 64].map(|bits| [Signed, Unsigned, Real, Complex].map(|it| it(bits)));
    numbers
        .into_iter()
        .flatten()
        .flat_map(move |number| operations.map(|it| Name::Reduce(it, number)))
}

pub(super) fn body(operation: Operation, number: Number) -> Option<String> {
    use {Number::*, Operation::*};
    // Integers of fewer than 32 bits are widened as they are loaded.
    let (stored, computed, bits) = match number {
        Signed(bits @ ..=64) => (format!("s{bits}"), format!("s{}", bits.max(32)), bits.max(32)),
        Unsigned(bits @ ..=64) => (format!("u{bits}"), format!("u{}", bits.max(32)), bits.max(32)),
        Real(bits @ 16..=64) | Complex(bits @ 16..=64) => {
            (format!("b{bits}"), format!("f{bits}"), bits)
        }
        _ => return None,
    };
    let pick = |test| format!("setp.{test}.T %test, %a, %b; selp.B %a, %a, %b, %test");
    let logical = |gate| {
        format!(
            "setp.ne.T %test, %a, 0; setp.ne.T %other, %b, 0; {gate}.pred %test, %test, %other; \
             selp.B %a, 1, 0, %test"
        )
    };
    // The operands are in `%a` and `%b`, and their imaginary parts in `%ai` and `%bi`.
    let steps = match (operation, number) {
        (Sum, Complex(_)) => "add.rn.T %a, %a, %b; add.rn.T %ai, %ai, %bi".to_owned(),
        (Product, Complex(_)) => "mul.rn.T %x, %a, %bi; mul.rn.T %a, %a, %b; mul.rn.T %bi, %ai, %bi; \
                                  sub.rn.T %a, %a, %bi; mul.rn.T %ai, %ai, %b; add.rn.T %ai, %x, %ai"
            .to_owned(),
        (_, Complex(_)) => return None,
        (Max, _) => pick("gt"),
        (Min, _) => pick("lt"),
        (Sum, Real(_)) => "add.rn.T %a, %a, %b".to_owned(),
        (Product, Real(_)) => "mul.rn.T %a, %a, %b".to_owned(),
        (_, Real(_)) => return None,
        (Sum, _) => "add.T %a, %a, %b".to_owned(),
        (Product, _) => "mul.lo.T %a, %a, %b".to_owned(),
        (LogicalAnd, _) => logical("and"),
        (LogicalOr, _) => logical("or"),
        (LogicalXor, _) => logical("xor"),
        (BitAnd, _) => "and.B %a, %a, %b".to_owned(),
        (BitOr, _) => "or.B %a, %a, %b".to_owned(),
        (BitXor, _) => "xor.B %a, %a, %b".to_owned(),
    };

    let mut lines = vec![format!(".reg .b{bits} %a, %ai, %b, %bi, %x")];
    lines.extend([".reg .b64 %left, %right, %into", ".reg .pred %other"].map(str::to_owned));
    for (address, parameter) in [("%left", "first"), ("%right", "second"), ("%into", "third")] {
        lines.push(format!("ld.param.u64 {address}, [{parameter}]"));
        lines.push(format!("mad.lo.u64 {address}, %item, {}, {address}", number.size()));
    }
    let halves = || ["", "i"].into_iter().zip((0..number.size()).step_by(number.alignment()));
    for (half, offset) in halves() {
        lines.push(format!("ld.global.{stored} %a{half}, [%left+{offset}]"));
        lines.push(format!("ld.global.{stored} %b{half}, [%right+{offset}]"));
    }
    let steps = steps.replace(".T", &format!(".{computed}")).replace(".B", &format!(".b{bits}"));
    lines.extend(steps.split("; ").map(str::to_owned));
    lines.extend(
        halves().map(|(half, offset)| format!("st.global.{stored} [%into+{offset}], %a{half}")),
    );
    Some(lines.iter().map(|line| format!("    {line};\n")).collect())
}
