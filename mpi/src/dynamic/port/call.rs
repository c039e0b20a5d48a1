//! Calling a port by its name.
//!
//! A port whose kernel has taken the call may be stopped or busy, and is waited for.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ferrule_base::{Countdown, Nonce};
use ferrule_engine::{Endpoint, spawn_thread};
use nix::poll::PollFlags;
use socket2::{Domain, SockAddr, Socket, Type};

use super::PortName;
use super::key::KeyFile;
use super::line::{Answer, GoOn, Knock, Line, PATIENCE, Role, Transcript, Verdict, not_ferrule};
use crate::error::Result;
use crate::{bail, error};

/// An address at which no kernel has answered by then is dead.
const DEAD_ADDRESS: Duration = Duration::from_secs(10);

/// By then a rank that was given a dead port's number has hung up on us, so what still listens in
/// silence is taken for the port's owner, stopped.
const STOPPED_OWNER: Duration = Duration::from_secs(15);

/// Between two calls to a port that was too busy for us.
const PAUSE: Duration = Duration::from_millis(20);

const ANY_USER: &str = "open the port with the info key ferrule_any_user=true";

/// A line to the port, or why the port will not have us.
type Admission = std::result::Result<Line, String>;

#[derive(Clone)]
struct Caller {
    port: PortName,
    /// `None` if we only want to know whether the port is open.
    key: Option<KeyFile>,
}

impl PortName {
    /// Waits for an accept, and swaps introductions.
    pub(in crate::dynamic) fn meet(
        &self,
        ours: &[u8],
        key: KeyFile,
        timeout: Option<Duration>,
    ) -> Result<Vec<u8>> {
        let caller = Caller { port: self.clone(), key: Some(key) };
        let mut countdown = timeout.map(Countdown::new);
        let go_on = &mut || !countdown.as_mut().is_some_and(Countdown::is_over);
        loop {
            let line = match caller.call(go_on) {
                Ok(admission) => admission.map_err(|refusal| error!(Port, "{refusal}"))?,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => break,
                Err(cause) => bail!(
                    Port,
                    "the port does not answer ({cause}): it was closed, its owner has ended, or \
                     its name is garbled"
                ),
            };
            // Once the port has our introduction it may count on us, so we cannot give up.
            let swapped = line.hear_introduction(go_on).and_then(|theirs| {
                line.introduce(ours, &mut || true)?;
                line.hear::<bool>(&mut || true).map(|_| theirs)
            });
            match swapped {
                Ok(theirs) => return Ok(theirs),
                Err(_) if !go_on() => break,
                Err(_) => std::thread::sleep(PAUSE),
            }
        }
        bail!(
            Port,
            "nobody accepted at the port within {:?}; the info key timeout, or \
             FERRULE_CONNECT_TIMEOUT, allows more",
            timeout.unwrap_or_default()
        )
    }

    /// Whether its owner still has it open, even if that is stopped.
    pub(in crate::dynamic) fn is_open(&self) -> bool {
        let mut countdown = Countdown::new(STOPPED_OWNER);
        match (Caller { port: self.clone(), key: None }).call(&mut || !countdown.is_over()) {
            Ok(admission) => admission.is_ok(),
            Err(cause) => cause.kind() == ErrorKind::Interrupted,
        }
    }
}

impl Caller {
    fn call(&self, go_on: GoOn) -> io::Result<Admission> {
        match self.call_at(&SockAddr::unix(self.port.local_socket())?, go_on) {
            Ok(Ok(line)) => Ok(Ok(line)),
            // Anyone who has seen the name can listen there, so the real port may be elsewhere.
            Ok(refused) => self.call_other_node(go_on).or(Ok(refused)),
            Err(cause) if cause.kind() == ErrorKind::Interrupted => Err(cause),
            Err(_) => self.call_other_node(go_on),
        }
    }

    /// Tries all addresses at once, since a wrong one may stay silent.
    fn call_other_node(&self, go_on: GoOn) -> io::Result<Admission> {
        let (report, reports) = mpsc::channel();
        // The calls that lose the race end when this is dropped. The port passes over their lines.
        let race = Arc::new(());
        for &address in &self.port.addresses {
            if !Endpoint::is_own_address(address)? {
                let address = SocketAddr::new(address, self.port.number);
                let (caller, report, race) = (self.clone(), report.clone(), Arc::downgrade(&race));
                spawn_thread("ferrule-call", move || {
                    let called = caller.call_at(&address.into(), &mut || race.strong_count() > 0);
                    _ = report.send(called.map_err(|cause| format!("{address}: {cause}")));
                })?;
            }
        }
        drop(report);
        let mut causes = Vec::new();
        loop {
            match reports.recv_timeout(Countdown::STEP) {
                Ok(Ok(admission)) => return Ok(admission),
                Ok(Err(cause)) => causes.push(cause),
                Err(RecvTimeoutError::Timeout) if go_on() => {}
                Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::Interrupted.into()),
                Err(RecvTimeoutError::Disconnected) if causes.is_empty() => {
                    return Err(io::Error::other("nothing on this node listens"));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other(causes.join("; ")));
                }
            }
        }
    }

    fn call_at(&self, address: &SockAddr, go_on: GoOn) -> io::Result<Admission> {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let mut patience = Countdown::new(PATIENCE);
        loop {
            let line = connect(address, go_on)?;
            if address.is_unix() && !self.port.any_user && !line.leads_to_own_user()? {
                return Ok(Err(format!("the port belongs to another user, who must {ANY_USER}")));
            }
            if address.is_unix() && self.key.is_none() {
                return Ok(Ok(line));
            }
            let challenge = line.hear(go_on)?;
            match self.prove(line, challenge, address.is_unix(), go_on) {
                Err(cause)
                    if matches!(cause.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
                        && !patience.is_over() =>
                {
                    std::thread::sleep(PAUSE);
                }
                proved => return proved,
            }
        }
    }

    fn prove(
        &self,
        line: Line,
        challenge: Nonce,
        is_local: bool,
        go_on: GoOn,
    ) -> io::Result<Admission> {
        let transcript = Transcript { token: self.port.token, challenge, knock: Nonce::random() };
        line.say(&Knock(transcript.knock, transcript.prove(Role::Caller)))?;
        let Answer(proof, verdict) = line.hear(go_on)?;
        if !transcript.verify(Role::Port, &proof) {
            return Err(not_ferrule());
        }
        let Some(key) = &self.key else { return Ok(Ok(line)) };
        let needs_key = !is_local && !self.port.any_user;
        Ok(match verdict {
            Verdict::Welcome if !needs_key => Ok(line),
            Verdict::ProveKey if needs_key => return prove_key(line, &transcript, key, go_on),
            Verdict::NoKey => {
                Err(format!("the port's owner cannot use its key; {}", without_key()))
            }
            Verdict::OtherUser => {
                Err(format!("the port belongs to another user, who must {ANY_USER}"))
            }
            Verdict::Welcome | Verdict::ProveKey => {
                Err("the port is of another release of Ferrule, or its name was changed".to_owned())
            }
        })
    }
}

/// The port proves the key too, so that we do not introduce ourselves to another user.
fn prove_key(
    line: Line,
    transcript: &Transcript,
    key: &KeyFile,
    go_on: GoOn,
) -> io::Result<Admission> {
    let (key, path) = match key.load() {
        Ok(loaded) => loaded,
        Err(cause) => return Ok(Err(format!("{cause}; {}", without_key()))),
    };
    line.say(&transcript.prove_key(key, Role::Caller))?;
    let Answer(proof, verdict) = line.hear(go_on)?;
    let admitted = verdict == Verdict::Welcome && transcript.verify_key(key, Role::Port, &proof);
    Ok(admitted.then_some(line).ok_or_else(|| {
        format!(
            "the port belongs to another user, who must {ANY_USER}; if it is yours, on a machine \
             with another home folder, copy ~/.ferrule/key from there to {}",
            path.display()
        )
    }))
}

fn without_key() -> String {
    format!(
        "give both nodes the same ~/.ferrule/key (mode 600), or set FERRULE_NAME_DIR to a folder \
         that both can write, or {ANY_USER}"
    )
}

fn connect(address: &SockAddr, go_on: GoOn) -> io::Result<Line> {
    let line = Line(Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?);
    if address.domain() != Domain::UNIX {
        Endpoint::tune(&line.0)?;
    }
    loop {
        match line.0.connect(address) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => break,
            // The backlog of a Unix socket is full.
            Err(error) if error.kind() == ErrorKind::WouldBlock && go_on() => {
                std::thread::sleep(Countdown::STEP);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(ErrorKind::Interrupted.into());
            }
            connected => return connected.map(|()| line),
        }
    }
    let (mut countdown, step) = (Countdown::new(DEAD_ADDRESS), &mut || false);
    while line.wait(PollFlags::POLLOUT, step).is_err() {
        if countdown.is_over() || !go_on() {
            return Err(ErrorKind::TimedOut.into());
        }
    }
    line.0.take_error()?.map_or(Ok(line), Err)
}
