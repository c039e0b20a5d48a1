//! A frame into a ring and out again on one core: the software's share of a message's time.

use std::hint::black_box;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferrule_datatype::Buffer;
use ferrule_transports::{Connector, Header, Link, LinkId, Options, Sink, Transports};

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

fn pair() -> io::Result<[(Transports, Link); 2]> {
    let options = Options { transports: vec!["shm".parse().unwrap()], ..Options::default() };
    let caller = Connector::new()?.with_options(options.clone());
    let callee = Connector::new()?.with_options(options);
    let (offer, descriptors) = caller.offer(true, &[]).unwrap();
    let (pending, answer, descriptors) = callee.answer(offer, descriptors).unwrap();
    let (callers, confirmation) = caller.confirm(answer, descriptors).unwrap();
    let callees = callee.finish(pending, confirmation).unwrap();
    let attach = |connector, connection, socket: UnixStream| {
        let mut transports = Transports::new(connector)?;
        let link = transports.attach(LinkId(0), connection, Some(Arc::new(socket.into())))?;
        io::Result::Ok((transports, link))
    };
    let sockets = UnixStream::pair()?;
    Ok([attach(&caller, callers, sockets.0)?, attach(&callee, callees, sockets.1)?])
}

fn ring(criterion: &mut Criterion) {
    let [(mut writer, link), (mut reader, _)] = pair().expect("the machine has shared memory");
    let mut group = criterion.benchmark_group("ring");
    for len in [8, 256, 4 << 10, 32 << 10] {
        let (mut bytes, mut landing) = (vec![1; len], Landing(vec![0; len]));
        // SAFETY: `bytes` outlives the buffer, and is not touched meanwhile.
        let message = unsafe { Buffer::contiguous(bytes.as_mut_ptr(), len) };
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| {
                writer.send(link, Header::new(0, [0; 3], len), &message, 0).expect("it is empty");
                reader.poll(&mut landing)
            });
        });
    }
}

criterion_group!(benches, ring);
criterion_main!(benches);
