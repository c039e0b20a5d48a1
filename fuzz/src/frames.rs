//! A TCP stream holds the same frames however it is cut up, and any payload may be a control.
#![no_main]

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};

use ferrule_engine::fuzzing::Control;
use ferrule_transports::{Connector, Header, LinkId, Options, Sink, Transports};

/// The frames that were delivered, joined up again.
#[derive(Default)]
struct Received(Vec<u8>);

impl Sink for Received {
    fn frame(&mut self, link: LinkId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        Control::decode(payload);
        self.begin(link, header);
        self.piece(link, payload);
        ControlFlow::Continue(())
    }

    fn transferred(&mut self, _: LinkId, _: u64, _: usize) {
        unreachable!("TCP has no transfers");
    }

    fn failed(&mut self, _: LinkId, cause: io::Error) {
        panic!("{cause}");
    }

    fn begin(&mut self, _: LinkId, header: Header) {
        self.0.extend(header.to_bytes());
    }

    fn piece(&mut self, _: LinkId, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    fn landing(&mut self, _: LinkId) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: LinkId, _: usize) {}
}

static CONNECTOR: LazyLock<Connector> = LazyLock::new(|| {
    let options = Options { transports: vec!["tcp".parse().unwrap()], ..Options::default() };
    Connector::new().unwrap().with_options(options)
});

fn receive(stream: &[u8], step: usize) -> Vec<u8> {
    let (offer, descriptors) = CONNECTOR.offer(true, &[]).unwrap();
    let (_, answer, descriptors) = CONNECTOR.answer(offer, descriptors).unwrap();
    let (connection, _) = CONNECTOR.confirm(answer, descriptors).unwrap();
    let (mut theirs, ours) = UnixStream::pair().unwrap();
    let (mut transports, mut received) =
        (Transports::new(&CONNECTOR).unwrap(), Received::default());
    transports.attach(LinkId(0), connection, Some(Arc::new(ours.into()))).unwrap();
    for chunk in stream.chunks(step) {
        theirs.write_all(chunk).unwrap();
        while transports.poll(&mut received) {}
    }
    received.0
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (step, stream) = input;
    Control::decode(stream);
    let received = receive(stream, usize::from(step) + 1);
    assert!(stream.starts_with(&received));
    assert_eq!(received, receive(stream, 1 << 16));
});
