//! Engines on the threads of one process.

use std::collections::HashMap;

use ferrule_base::JobId;
use ferrule_datatype::Buffer;
use ferrule_engine::{
    Binding, Connector, ContextId, Engine, Job, Listener, Members, Options, Outcome, Pattern,
    Request, SendMode, Slots,
};

/// An engine with one context that holds all the others.
pub struct Rank {
    /// It ends with this.
    pub engine: &'static Engine,
    pub context: ContextId,
    pub members: Members,
    pub rank: u32,
}

pub fn view(bytes: &[u8]) -> Buffer {
    // SAFETY: each test keeps its buffers until their operations are over.
    unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) }
}

pub fn room(bytes: &mut [u8]) -> Buffer {
    // SAFETY: as above.
    unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) }
}

pub fn from(source: u32, tag: i32) -> Pattern {
    Pattern { source: Some(source), tag: Some(tag) }
}

pub fn data(len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + len) % 251) as u8).collect()
}

impl Rank {
    pub fn bind(&mut self) {
        self.context = self.engine.open_context();
        let (peers, slots) = (self.members.clone(), Slots::Same(self.context));
        self.engine.bind_context(self.context, Binding { my_rank: self.rank, peers, slots });
    }

    pub fn start_send(&self, to: u32, tag: i32, bytes: &[u8], mode: SendMode) -> Request {
        self.engine.start_send(self.context, to, tag, view(bytes), mode)
    }

    pub fn send(&self, to: u32, tag: i32, bytes: &[u8]) {
        self.engine.send(self.context, to, tag, view(bytes), SendMode::Standard).unwrap();
    }

    pub fn receive(&self, source: u32, tag: i32, len: usize) -> (Vec<u8>, Outcome) {
        let mut bytes = vec![0; len];
        let outcome = self.engine.receive(self.context, from(source, tag), room(&mut bytes));
        (bytes, outcome)
    }

    pub fn expect(&self, source: u32, tag: i32, len: usize) {
        let (bytes, outcome) = self.receive(source, tag, len);
        assert_eq!(outcome.into_result().unwrap().len, len);
        assert!(bytes == data(len), "wrong bytes in a message of {len}");
    }

    pub fn transport_to(&self, rank: u32) -> String {
        self.engine.connect(self.context, rank).unwrap().unwrap().to_string()
    }
}

/// No sleeper takes a second look, so a lost wake-up hangs the test.
pub fn options() -> Options {
    Options { second_look: false, ..Options::default() }
}

impl Drop for Rank {
    /// Leaking the engines of thousands of runs would use up the descriptors.
    fn drop(&mut self) {
        self.engine.stop();
        // SAFETY: it was leaked for this rank alone, and its service thread has ended.
        drop(unsafe { Box::from_raw(std::ptr::from_ref(self.engine).cast_mut()) });
    }
}

/// As [`run_on`], for the ranks of one job. Their resumable links keep no socket.
pub fn run_as_job(
    connectors: impl Iterator<Item = Connector>,
    options: &Options,
    body: impl Fn(Rank) + Sync,
) {
    let parts = Vec::from_iter(connectors.map(|it| (Listener::bind().unwrap(), it)));
    let cards = HashMap::from_iter((0..).zip(parts.iter().map(|(it, _)| it.card())));
    let id = JobId::random();
    let start = |((listener, connector), rank)| {
        let job = Job::new(id, cards.len() as u32, cards.clone());
        let engine = Engine::start(listener, connector, job.clone(), rank, options.clone());
        (&*Box::leak(Box::new(engine.unwrap())), Members::whole(&job))
    };
    run_engines(parts.into_iter().zip(0..).map(start), body);
}

/// Runs `body` with one rank for each connector.
pub fn run_on(
    connectors: impl Iterator<Item = Connector>,
    options: &Options,
    body: impl Fn(Rank) + Sync,
) {
    let start = |connector| {
        let job = Job::new(JobId::random(), 1, HashMap::new());
        let engine =
            Engine::start(Listener::bind().unwrap(), connector, job.clone(), 0, options.clone());
        (&*Box::leak(Box::new(engine.unwrap())), Members::whole(&job))
    };
    let started = Vec::from_iter(connectors.map(start));
    let everyone = started.iter().fold(Members::empty(), |all, (_, one)| all.concat(one));
    let everyone = everyone.encode().unwrap();
    run_engines(
        started.into_iter().map(|(it, _)| (it, it.decode_members(&everyone).unwrap())),
        body,
    );
}

fn run_engines(
    started: impl Iterator<Item = (&'static Engine, Members)>,
    body: impl Fn(Rank) + Sync,
) {
    let bind = |((engine, members), rank): ((&'static Engine, _), _)| {
        engine.serve_in_background(|| false);
        let mut rank = Rank { engine, context: ContextId(0), members, rank };
        rank.bind();
        rank
    };
    let (ranks, body) = (Vec::from_iter(started.zip(0..).map(bind)), &body);
    std::thread::scope(|scope| ranks.into_iter().for_each(|it| _ = scope.spawn(move || body(it))));
}
