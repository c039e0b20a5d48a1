//! Combines packed data, element by element.

mod gpu;
mod kernels;
mod number;
mod user;

use std::sync::Arc;

use ferrule_datatype::{Buffer, Plan, Primitive};

use self::kernels::Kernel;
use self::user::User;
pub use self::user::UserFunction;
use crate::pool::Pool;

/// Scattered data is reduced through temporaries of this size, which stay in cache.
const STAGE_BYTES: usize = 16 << 10;

static STAGES: Pool<Vec<Line>> = Pool::new();

/// Memory that is aligned for any type.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line([u8; 64]);

impl Line {
    pub const ZERO: Self = Self([0; 64]);

    /// How many hold `bytes`.
    pub fn count(bytes: usize) -> usize {
        bytes.div_ceil(size_of::<Self>())
    }
}

/// Lends `bytes` of aligned memory.
fn with_stage(bytes: usize, work: impl FnOnce(*mut u8)) {
    let mut lines = STAGES.take();
    lines.resize(lines.len().max(Line::count(bytes)), Line::ZERO);
    work(lines.as_mut_ptr().cast());
    if bytes <= 4 * STAGE_BYTES {
        STAGES.give_back(lines);
    }
}

macro_rules! operators {
    ($($operator:ident $name:literal,)*) => {
        /// MPI's predefined operations.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Operator {
            $(#[doc = concat!("`", $name, "`")] $operator,)*
        }

        impl Operator {
            pub const ALL: &[Self] = &[$(Self::$operator),*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

operators! {
    Max "MPI_MAX",
    Min "MPI_MIN",
    Sum "MPI_SUM",
    Prod "MPI_PROD",
    Land "MPI_LAND",
    Band "MPI_BAND",
    Lor "MPI_LOR",
    Bor "MPI_BOR",
    Lxor "MPI_LXOR",
    Bxor "MPI_BXOR",
    Minloc "MPI_MINLOC",
    Maxloc "MPI_MAXLOC",
    Replace "MPI_REPLACE",
    NoOp "MPI_NO_OP",
}

/// An operation on the elements of one datatype.
#[derive(Clone)]
pub struct Reducer(Kind);

#[derive(Clone)]
enum Kind {
    Predefined { kernel: Kernel, operator: Operator, primitive: Primitive, unit: u8 },
    User(User),
}

impl Reducer {
    /// `None` if the operator means nothing for such values.
    #[inline]
    pub fn predefined(operator: Operator, primitive: Primitive) -> Option<Self> {
        let (kernel, unit) = (kernels::find(operator, primitive)?, primitive.size() as u8);
        Some(Self(Kind::Predefined { kernel, operator, primitive, unit }))
    }

    /// `function` gets data that is laid out by `plan`, and `token`.
    pub fn user(
        function: Arc<UserFunction>,
        commutative: bool,
        plan: Arc<Plan>,
        token: usize,
    ) -> Self {
        Self(Kind::User(User { function, commutative, plan, token }))
    }

    /// The packed bytes of one element. Never zero.
    #[inline]
    pub fn unit(&self) -> usize {
        match &self.0 {
            Kind::Predefined { unit, .. } => usize::from(*unit),
            Kind::User(user) => user.plan.size().max(1),
        }
    }

    #[inline]
    pub fn is_predefined(&self) -> bool {
        matches!(self.0, Kind::Predefined { .. })
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        !matches!(self.0, Kind::User(User { commutative: false, .. }))
    }

    /// Whether the result is the same however the operands are grouped. A user's may not be.
    pub(crate) fn is_exact(&self) -> bool {
        use Primitive::*;
        self.definition().is_some_and(|(_, primitive)| {
            let value = primitive.pair().map_or(primitive.component(), |(value, _)| value);
            !matches!(value, F16 | F32 | F64 | F80 | F128)
        })
    }

    /// `None` for a user's operation.
    pub(crate) fn definition(&self) -> Option<(Operator, Primitive)> {
        match self.0 {
            Kind::Predefined { operator, primitive, .. } => Some((operator, primitive)),
            Kind::User(_) => None,
        }
    }

    /// `target = incoming ∘ target`, on packed elements at any alignment.
    #[inline]
    pub fn apply(&self, incoming: &[u8], target: &mut [u8]) {
        assert!(incoming.len() == target.len(), "the operands differ in length");
        let (len, target) = (target.len() / self.unit() * self.unit(), target.as_mut_ptr());
        // SAFETY: both slices hold `len` bytes, and the borrows keep them apart.
        unsafe { self.combine_packed(incoming.as_ptr(), target, target, len) }
    }

    /// `into = left ∘ right`, for as many whole elements as `into` has. It is one of the operands,
    /// or apart from both.
    #[inline]
    pub fn combine(&self, left: &Buffer, right: &Buffer, into: &Buffer) {
        assert!(left.len().min(right.len()) >= into.len(), "an operand is too short");
        match [left, right, into].map(Buffer::as_contiguous) {
            // SAFETY: the buffers' makers vouched for this many bytes.
            [Some(left), Some(right), Some(out)] => unsafe {
                self.combine_packed(left, right, out, into.len());
            },
            _ => self.combine_scattered(left, right, into),
        }
    }

    /// # Safety
    /// As for [`Kernel`].
    #[inline]
    unsafe fn combine_packed(&self, left: *const u8, right: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the contract is the same, and the buffers end with this call.
        unsafe {
            match &self.0 {
                Kind::Predefined { kernel, .. } => kernel(left, right, into, len),
                Kind::User(user) => {
                    let buffer = |first: *const u8| Buffer::contiguous(first.cast_mut(), len);
                    user.combine(&buffer(left), &buffer(right), &buffer(into));
                }
            }
        }
    }

    #[inline(never)]
    fn combine_scattered(&self, left: &Buffer, right: &Buffer, into: &Buffer) {
        if [left, right, into].iter().any(|buffer| buffer.on_gpu().is_some()) {
            return self.combine_with_gpu(left, right, into);
        }
        if let Kind::User(user) = &self.0 {
            return user.combine(left, right, into);
        }
        let stage = STAGE_BYTES / self.unit() * self.unit();
        with_stage(2 * stage, |memory| {
            // SAFETY: the memory is ours until the closure returns, and is initialised.
            let memory = unsafe { std::slice::from_raw_parts_mut(memory, 2 * stage) };
            for offset in (0..into.len()).step_by(stage) {
                let len = stage.min(into.len() - offset);
                let (incoming, target) = memory[..2 * len].split_at_mut(len);
                left.pack(offset, incoming);
                right.pack(offset, target);
                self.apply(incoming, target);
                into.unpack(offset, target);
            }
        });
    }
}
