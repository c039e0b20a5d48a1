//! A frame into a ring and out again on one core: the software's share of a message's time.

use std::hint::black_box;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferrule_datatype::Buffer;
use ferrule_transports::shm::{Connector, Shm};
use ferrule_transports::{Header, LinkId, Sink};

const LINK: LinkId = LinkId(0);

struct Landing(Vec<u8>);

impl Sink for Landing {
    fn frame(&mut self, _: LinkId, _: Header, payload: &[u8]) -> ControlFlow<()> {
        ferrule_datatype::memory::copy_slice(payload, black_box(&mut self.0));
        ControlFlow::Continue(())
    }

    fn begin(&mut self, _: LinkId, _: Header) {
        unreachable!("every frame comes whole");
    }

    fn piece(&mut self, _: LinkId, _: &[u8]) {}

    fn landing(&mut self, _: LinkId) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: LinkId, _: usize) {}

    fn transferred(&mut self, _: LinkId, _: u64, _: usize) {
        unreachable!("a ring does no remote access");
    }

    fn failed(&mut self, _: LinkId, cause: io::Error) {
        panic!("{cause}");
    }
}

fn pair() -> io::Result<(Shm, Shm)> {
    let (left, right) = (Connector::new()?, Connector::new()?);
    let asymmetric = left.has_membarrier();
    let mut made = left.create(right.bell().try_clone_to_owned()?, asymmetric)?;
    let segment = made.segment().descriptor().expect("it is new").try_clone_to_owned()?;
    let joined = right.join(segment, left.bell().try_clone_to_owned()?, asymmetric)?;
    let (mut left, mut right, sockets) = (Shm::new(left)?, Shm::new(right)?, UnixStream::pair()?);
    left.attach(LINK, made, Arc::new(sockets.0.into()))?;
    right.attach(LINK, joined, Arc::new(sockets.1.into()))?;
    Ok((left, right))
}

fn ring(criterion: &mut Criterion) {
    let (mut writer, mut reader) = pair().expect("the machine has shared memory");
    let mut group = criterion.benchmark_group("ring");
    for len in [8, 256, 4 << 10, 32 << 10] {
        let (mut bytes, mut landing) = (vec![1; len], Landing(vec![0; len]));
        // SAFETY: `bytes` outlives the buffer, and is not touched meanwhile.
        let message = unsafe { Buffer::contiguous(bytes.as_mut_ptr(), len) };
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| {
                writer
                    .try_send(LINK, Header::new(0, [0; 3], len), &message, 0)
                    .expect("it is empty");
                reader.poll(&mut landing)
            });
        });
    }
}

criterion_group!(benches, ring);
criterion_main!(benches);
