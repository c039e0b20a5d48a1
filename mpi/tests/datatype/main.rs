//! Random nested datatypes against a naive reference, and the limits of the constructors.

mod limits;
mod reference;
mod strategies;

use ferrule::datatype::{Buffer, Datatype, Plan, Predefined, Representation};
use ferrule_datatype::Sequence;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reference::TypeMap;

/// Memory that holds some copies of a datatype, with a margin around them.
#[derive(Clone)]
struct Memory {
    bytes: Vec<u8>,
    /// The index in `bytes` of displacement 0, which may be outside.
    origin: isize,
}

impl Memory {
    const MARGIN: isize = 40;

    fn around(displacements: &[isize]) -> Self {
        let first = displacements.iter().min().unwrap_or(&0) - Self::MARGIN;
        let last = displacements.iter().max().unwrap_or(&0) + Self::MARGIN;
        Self { bytes: (first..last).map(|at| at.rem_euclid(251) as u8).collect(), origin: -first }
    }

    fn at(&mut self, displacement: isize) -> &mut u8 {
        &mut self.bytes[(self.origin + displacement) as usize]
    }

    fn buffer(&mut self, datatype: &Datatype, count: usize) -> Buffer {
        let base = self.bytes.as_mut_ptr().wrapping_offset(self.origin);
        // SAFETY: the memory was sized for these copies, and outlives each test's buffer.
        unsafe { datatype.buffer(base, count).unwrap() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sizes_and_bounds_agree(datatype in strategies::datatype()) {
        let map = TypeMap::of(&datatype);
        let bytes = map.bytes();
        prop_assert_eq!(datatype.size(), bytes.len());
        prop_assert_eq!(datatype.layout().bounds().lower, map.lower());
        prop_assert_eq!(datatype.extent(), map.extent());
        let ascends = datatype.plan().sequence() == Sequence::Ascending;
        prop_assert_eq!(ascends, bytes.is_sorted_by(|a, b| a < b));

        let lower = bytes.iter().copied().min().unwrap_or(0);
        let upper = bytes.iter().max().map_or(0, |last| last + 1);
        let received: Plan =
            postcard::from_bytes(&postcard::to_stdvec(&**datatype.plan()).unwrap()).unwrap();
        for bounds in [datatype.layout().true_bounds(), received.true_bounds()] {
            prop_assert_eq!((bounds.lower, bounds.upper), (lower, upper));
        }
    }

    #[test]
    fn packing_resumes_at_any_byte(
        datatype in strategies::datatype(), count in prop_oneof![0..6usize, 30..70usize], piece in 1..3000usize,
    ) {
        let displacements = TypeMap::of(&datatype).blocks([(0, count)]).bytes();
        let mut memory = Memory::around(&displacements);
        let expected = Vec::from_iter(displacements.iter().map(|&at| *memory.at(at)));
        let buffer = memory.buffer(&datatype, count);
        let mut packed = vec![0; buffer.len()];
        for (index, out) in packed.chunks_mut(piece).enumerate().rev() {
            buffer.pack(index * piece, out);
        }
        prop_assert_eq!(&packed, &expected);
        prop_assert_eq!(buffer.to_vec(), expected);
    }

    #[test]
    fn unpacking_writes_the_data_and_nothing_else(
        datatype in strategies::datatype(), count in prop_oneof![0..6usize, 30..70usize], piece in 1..3000usize,
    ) {
        let displacements = TypeMap::of(&datatype).blocks([(0, count)]).bytes();
        let mut memory = Memory::around(&displacements);
        let mut expected = memory.clone();
        // Overlapping entries get equal values, so the order of the stores does not matter.
        let packed = Vec::from_iter(displacements.iter().map(|&at| !*memory.at(at)));
        displacements.iter().zip(&packed).for_each(|(&at, &byte)| *expected.at(at) = byte);
        let buffer = memory.buffer(&datatype, count);
        for (index, bytes) in packed.chunks(piece).enumerate() {
            buffer.unpack(index * piece, bytes);
        }
        prop_assert!(memory.bytes == expected.bytes);
    }

    #[test]
    fn element_counts_agree(datatype in strategies::datatype()) {
        let mut end = 0;
        for (index, (named, _)) in TypeMap::of(&datatype).blocks([(0, 2)]).elements().enumerate() {
            prop_assert!(named.size() == 1 || datatype.elements_in(end + 1).is_none());
            end += named.size();
            prop_assert_eq!(datatype.elements_in(end), Some(index + 1));
            prop_assert_eq!(datatype.size_of_elements(index + 1), Ok(end));
        }
    }

    #[test]
    fn external32_is_big_endian(datatype in strategies::datatype(), count in 0..3usize) {
        use Predefined::*;
        let map = TypeMap::of(&datatype).blocks([(0, count)]);
        prop_assume!(map.elements().all(|(named, _)| {
            !matches!(named, LongDouble | CLongDoubleComplex | CxxLongDoubleComplex)
        }));
        let mut memory = Memory::around(&map.bytes());
        let mut expected = Vec::new();
        for (named, at) in map.elements() {
            let part = named.primitive().component().size();
            let kept = if matches!(named, Long | UnsignedLong | Wchar) { part / 2 } else { part };
            for start in (at..at + named.size() as isize).step_by(part) {
                expected.extend((start..start + kept as isize).rev().map(|at| *memory.at(at)));
            }
        }

        let form = Representation::External32;
        let buffer = memory.buffer(&datatype, count);
        let mut external = vec![0; datatype.packed_size(count, form).unwrap()];
        prop_assert_eq!(datatype.pack(&buffer, &mut external, form), Ok(expected.len()));
        prop_assert_eq!(&external, &expected);

        let mut native = vec![0; buffer.len()];
        // SAFETY: `native` is that long, and outlives the buffer.
        let packed = unsafe { Buffer::contiguous(native.as_mut_ptr(), native.len()) };
        datatype.unpack(&expected, &packed, form).unwrap();
        datatype.pack(&packed, &mut external, form).unwrap();
        prop_assert_eq!(external, expected);
    }
}
