//! MPI's portable data representation: big-endian, IEEE, without padding.
#![forbid(unsafe_code)]

use crate::{Buffer, Element, Layout, Primitive};

/// Elements are converted this many at a time.
const BATCH: usize = 128;
const LARGEST_ELEMENT: usize = Primitive::ComplexF128.size();

/// Converts `source`, which is whole copies of `layout`, into `out`. Panics if that is too short.
/// An integer too large for its external size loses its high bytes.
pub fn encode(layout: &Layout, source: &Buffer, mut out: &mut [u8]) {
    let mut stage = [0; BATCH * LARGEST_ELEMENT];
    let mut offset = 0;
    for_each_batch(layout, source, |element, count| {
        let native = &mut stage[..count * element.primitive.size()];
        source.pack(offset, native);
        offset += native.len();
        let external = out.split_off_mut(..count * usize::from(element.external_size));
        let (kind, native_size, external_size) = components(element);
        let targets = external.expect("room for the data").chunks_exact_mut(external_size);
        for (from, to) in native.chunks_exact(native_size).zip(targets) {
            let mut bits = [0; 16];
            bits[..native_size].copy_from_slice(from);
            let bits = u128::from_le_bytes(bits);
            let bits = if kind == Primitive::F80 { x87_to_quad(bits) } else { bits };
            to.copy_from_slice(&bits.to_be_bytes()[16 - external_size..]);
        }
    });
}

/// Converts `input` into `target`, which is copies of `layout`, as far as `input` has whole
/// elements. Returns the number of packed bytes stored.
pub fn decode(layout: &Layout, mut input: &[u8], target: &Buffer) -> usize {
    let mut stage = [0; BATCH * LARGEST_ELEMENT];
    let mut offset = 0;
    for_each_batch(layout, target, |element, wanted| {
        let size = usize::from(element.external_size);
        let (external, rest) = input.split_at(input.len().min(wanted * size));
        input = rest;
        let native = &mut stage[..external.len() / size * element.primitive.size()];
        let (kind, native_size, external_size) = components(element);
        let sources = external.chunks_exact(external_size);
        for (from, to) in sources.zip(native.chunks_exact_mut(native_size)) {
            let negative = kind == Primitive::I64 && from[0] >= 0x80;
            let mut bits = [if negative { 0xff } else { 0 }; 16];
            bits[16 - external_size..].copy_from_slice(from);
            let bits = u128::from_be_bytes(bits);
            let bits = if kind == Primitive::F80 { quad_to_x87(bits) } else { bits };
            to.copy_from_slice(&bits.to_le_bytes()[..native_size]);
        }
        target.unpack(offset, native);
        offset += native.len();
    });
    offset
}

const _: () = assert!(cfg!(target_endian = "little"), "values are read as little-endian");

fn for_each_batch(layout: &Layout, buffer: &Buffer, mut visit: impl FnMut(Element, usize)) {
    let copies = buffer.len().checked_div(layout.size()).unwrap_or(0);
    layout.for_each_element(copies, &mut |element, count| {
        for done in (0..count).step_by(BATCH) {
            visit(element, BATCH.min(count - done));
        }
    });
}

/// The kind of number that an element consists of, with its native and external sizes.
fn components(element: Element) -> (Primitive, usize, usize) {
    let kind = element.primitive.component();
    let parts = element.primitive.size() / kind.size();
    (kind, kind.size(), usize::from(element.external_size) / parts)
}

// Both formats have a sign and the same 15-bit exponent. x87 then has an explicit integer bit and
// 63 bits of fraction, where binary128 has 112 bits of fraction.
const INTEGER_BIT: u128 = 1 << 63;
const EXTRA_BITS: u32 = 112 - 63;
const EXPONENT_MASK: u128 = 0x7fff;

fn x87_to_quad(bits: u128) -> u128 {
    let sign_and_exponent = (bits >> 64) & 0xffff;
    sign_and_exponent << 112 | (bits & (INTEGER_BIT - 1)) << EXTRA_BITS
}

fn quad_to_x87(bits: u128) -> u128 {
    let dropped = bits & ((1 << EXTRA_BITS) - 1);
    let mut kept = bits >> EXTRA_BITS;
    if (bits >> 112) & EXPONENT_MASK == EXPONENT_MASK {
        // A NaN whose payload is dropped must not become an infinity.
        kept |= u128::from(dropped != 0);
    } else {
        // To nearest, ties to even. A carry out of the fraction rightly raises the exponent.
        kept += u128::from(dropped + (kept & 1) > 1 << (EXTRA_BITS - 1));
    }
    let sign_and_exponent = kept >> 63;
    let integer_bit = if sign_and_exponent & EXPONENT_MASK == 0 { 0 } else { INTEGER_BIT };
    sign_and_exponent << 64 | integer_bit | kept & (INTEGER_BIT - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUAD_ONE: u128 = 0x3fff << 112;
    const X87_ONE: u128 = 0x3fff << 64 | INTEGER_BIT;

    #[test]
    fn long_doubles_survive_the_round_trip() {
        let (infinity, minus_zero, denormal) = (0x7fff << 64 | INTEGER_BIT, 0x8000 << 64, 5);
        for bits in [X87_ONE, X87_ONE + 1, infinity, infinity + 1, minus_zero, denormal] {
            assert_eq!(quad_to_x87(x87_to_quad(bits)), bits);
        }
        assert_eq!(x87_to_quad(X87_ONE), QUAD_ONE);
    }

    #[test]
    fn quads_round_to_nearest_even() {
        let half = 1 << (EXTRA_BITS - 1);
        assert_eq!(quad_to_x87(QUAD_ONE + half), X87_ONE);
        assert_eq!(quad_to_x87(QUAD_ONE + half + 1), X87_ONE + 1);
        assert_eq!(quad_to_x87(QUAD_ONE + 3 * half), X87_ONE + 2);
        assert_eq!(quad_to_x87(QUAD_ONE - 1), X87_ONE);
    }
}
