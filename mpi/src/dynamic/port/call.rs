//! Finding a port from its name.

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc;

use ferrule_base::{Nonce, Secret};
use ferrule_engine::{Endpoint, spawn_thread};
use socket2::{Domain, SockAddr, Socket, Type};

use super::PortName;
use super::line::{Answer, Knock, Line, PATIENCE, Role, Transcript, Verdict, not_ferrule};
use crate::error::Result;
use crate::{bail, error};

impl PortName {
    /// Blocks until the port has proved itself and put us in its lobby.
    pub(in crate::dynamic) fn call(&self) -> Result<Line> {
        let local = SockAddr::unix(self.local_socket()).and_then(|it| knock(&it, self.token));
        match local.or_else(|_| self.call_other_node()) {
            Ok((line, Verdict::Welcome)) => Ok(line),
            Ok((_, Verdict::OtherUser)) => bail!(
                Port,
                "the port belongs to another user, who must open it with the info key \
                 ferrule_any_user=true to let you in"
            ),
            Err(cause) => Err(error!(
                Port,
                "the port does not answer ({cause}): it was closed, its owner has ended, or its \
                 name is garbled"
            )),
        }
    }

    /// Tries all addresses at once, since a wrong one may stay silent.
    fn call_other_node(&self) -> io::Result<(Line, Verdict)> {
        let (report, reports) = mpsc::channel();
        for &address in &self.addresses {
            if !Endpoint::is_own_address(address)? {
                let (address, token) = (SocketAddr::new(address, self.number), self.token);
                let report = report.clone();
                // A line that loses the race is dropped, and the port passes over it.
                spawn_thread("ferrule-call", move || {
                    _ = report.send(knock(&address.into(), token).map_err(|it| (address, it)));
                })?;
            }
        }
        drop(report);
        let mut causes = Vec::new();
        for report in reports {
            match report {
                Ok(answered) => return Ok(answered),
                Err((address, cause)) => causes.push(format!("{address}: {cause}")),
            }
        }
        Err(io::Error::other(match causes.is_empty() {
            true => "nothing on this node listens".to_owned(),
            false => causes.join("; "),
        }))
    }
}

fn knock(address: &SockAddr, token: Secret) -> io::Result<(Line, Verdict)> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    if address.domain() != Domain::UNIX {
        Endpoint::tune(&socket)?;
    }
    let line = Line(socket);
    let transcript = Transcript { token, challenge: line.hear()?, knock: Nonce::random() };
    line.say(&Knock(transcript.knock, transcript.prove(Role::Caller)))?;
    let Answer(proof, verdict) = line.hear()?;
    transcript.verify(Role::Port, &proof).then_some((line, verdict)).ok_or_else(not_ferrule)
}
