//! What is refused, and with which class.

use std::ptr::null_mut;

use ferrule::datatype::{Constructor, CountWidth, Datatype, Predefined, TypeClass};
use ferrule::error::{Class, Result};
use ferrule_datatype::{MAX_DEPTH, external32};

const DOUBLE: Datatype = Datatype::predefined(Predefined::Double);

fn class<T>(result: Result<T>) -> Option<Class> {
    result.err().map(|error| error.class())
}

#[test]
fn sizes_that_overflow_are_count_errors() {
    let huge = DOUBLE.contiguous(1 << 59).unwrap();
    assert_eq!(huge.size(), 1 << 62);
    for result in [huge.contiguous(2), DOUBLE.vector(3, 1, 1 << 60), DOUBLE.resized(1, isize::MAX)]
    {
        assert_eq!(class(result), Some(Class::Count));
    }
    for (datatype, count) in [(&DOUBLE, 1 << 60), (&huge, 4)] {
        assert_eq!(class(datatype.size_of(count)), Some(Class::Count));
        // SAFETY: no buffer comes of it.
        assert_eq!(class(unsafe { datatype.buffer(&mut 0, count) }), Some(Class::Count));
    }
}

#[test]
fn buffers_need_a_committed_type_and_an_address() {
    let pair = Constructor::Contiguous { item: DOUBLE, count: 2 };
    let uncommitted = Datatype::new(pair, CountWidth::Int).unwrap();
    // SAFETY: no buffer is used.
    let refusal = |datatype: &Datatype, count| class(unsafe { datatype.buffer(null_mut(), count) });
    assert_eq!(refusal(&uncommitted, 0), Some(Class::Type));
    assert_eq!(refusal(&DOUBLE, 1), Some(Class::Buffer));
    assert_eq!(refusal(&DOUBLE, 0), None);
    let absolute = Constructor::HIndexed { item: DOUBLE, blocks: vec![(0x1000, 1)] };
    assert_eq!(refusal(&absolute.commit().unwrap(), 1), None);
}

#[test]
fn the_deepest_types_work_on_a_small_stack() {
    /// Each level puts a double before the one below, so the packed order is the reverse.
    fn reversed(inner: Datatype) -> Constructor {
        Constructor::Struct { fields: vec![(16, 1, inner), (0, 1, DOUBLE)] }
    }
    let test = |wrap: fn(Datatype) -> Constructor| {
        let wrapped = |inner| Datatype::new(wrap(inner), CountWidth::Int);
        let innermost = Datatype::predefined(Predefined::Int64T);
        let deepest = (0..MAX_DEPTH).try_fold(innermost, |inner, _| wrapped(inner)).unwrap();
        deepest.commit();
        let (each, words) = (deepest.size() / 8, deepest.extent() as usize / 8);
        let mut memory = Vec::from_iter(0..2 * words as u64);
        let indices = (0..2).flat_map(|copy| (0..each).rev().map(move |at| copy * words + 2 * at));
        let expected = Vec::from_iter(indices.map(|index| index as u64));
        let native = Vec::from_iter(expected.iter().flat_map(|word| word.to_ne_bytes()));

        // SAFETY: the memory is two extents long, and outlives the buffer.
        let buffer = unsafe { deepest.buffer(memory.as_mut_ptr().cast(), 2).unwrap() };
        assert_eq!(buffer.to_vec(), native);
        assert_eq!(buffer.part(3, native.len() - 8).to_vec(), native[3..native.len() - 5]);
        let mut external = vec![0; native.len()];
        external32::encode(deepest.layout(), &buffer, &mut external);
        assert_eq!(external, Vec::from_iter(expected.iter().flat_map(|word| word.to_be_bytes())));
        assert_eq!(class(wrapped(deepest)), Some(Class::Type));
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(move || [Constructor::Dup, reversed].map(test)).unwrap().join().unwrap();
}

#[test]
fn fortran_kinds_are_the_smallest_that_suffice() {
    let real = |precision, range| Datatype::fortran_kind(TypeClass::Real, precision, range);
    assert_eq!(real(Some(6), None).unwrap().uniform(), Some(Predefined::Real4));
    assert_eq!(real(Some(6), Some(38)).unwrap().uniform(), Some(Predefined::Real8));
    assert_eq!(real(None, Some(38)), real(None, Some(38)));
    assert_eq!(class(real(Some(34), None)), Some(Class::Arg));
    assert_eq!(class(real(None, None)), Some(Class::Arg));
    assert_eq!(TypeClass::Complex.match_size(16), Ok(Predefined::Complex16));
    assert_eq!(class(TypeClass::Integer.match_size(3)), Some(Class::Arg));
}
