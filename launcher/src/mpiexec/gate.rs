//! The connection by which an agent of a shared Slurm step reaches its parent.
//!
//! The agent dials, and each end proves the step's secret over both ends' nonces. The secret itself
//! goes only through the standard input of `srun`.

use std::io;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use ferrule_base::{Nonce, Proof, Secret};
use ferrule_pmi::framed;
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::network::{first_to_connect, foreign_addresses, listen_anywhere, own_addresses};
use super::protocol::NodeIndex;

/// It outlasts one lost packet. An agent that fails is started in another way.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const PROOF_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateAddress {
    addresses: Vec<IpAddr>,
    port: u16,
}

/// Where a parent listens, until it is dropped.
pub struct Gate {
    listener: TcpListener,
    pub address: GateAddress,
}

/// What both proofs are bound to: the caller, its nonce, and the parent's.
struct Transcript(Secret, NodeIndex, [Nonce; 2]);

#[derive(Clone, Copy)]
enum Role {
    Parent,
    Child,
}

impl Transcript {
    fn with<T>(&self, role: Role, action: impl FnOnce(&Secret, &[&[u8]]) -> T) -> T {
        let Self(secret, node, [first, second]) = self;
        action(secret, &[&[role as u8], &node.to_le_bytes(), &first.0, &second.0])
    }

    fn verify(&self, role: Role, proof: &Proof) -> io::Result<()> {
        let is_right = self.with(role, |secret, parts| secret.verify(parts, proof));
        if is_right { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

impl Gate {
    /// `admit` gets each caller that has proved the secret, on a thread of its own.
    pub fn open(
        secret: Secret,
        admit: impl Fn(NodeIndex, TcpStream) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let listener = listen_anywhere()?;
        let address =
            GateAddress { addresses: own_addresses()?, port: listener.local_addr()?.port() };
        let callers = listener.try_clone()?;
        std::thread::Builder::new().spawn(move || {
            for caller in callers.incoming().map_while(Result::ok) {
                let admit = admit.clone();
                let serve = move || challenge(&caller, secret).map(|node| admit(node, caller));
                _ = std::thread::Builder::new().spawn(serve);
            }
        })?;
        Ok(Self { listener, address })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // It ends the thread's `accept`.
        _ = SockRef::from(&self.listener).shutdown(std::net::Shutdown::Both);
    }
}

fn with_time_limit<T>(socket: &TcpStream, talk: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PROOF_TIMEOUT))?;
    let result = talk()?;
    socket.set_read_timeout(None).map(|()| result)
}

/// A stranger cannot make us read more than a proof and a nonce.
fn receive<T: serde::de::DeserializeOwned>(socket: &TcpStream) -> io::Result<T> {
    framed::receive(io::Read::take(socket, 64))
}

fn challenge(caller: &TcpStream, secret: Secret) -> io::Result<NodeIndex> {
    with_time_limit(caller, || {
        let ((node, theirs), ours) = (receive(caller)?, Nonce::random());
        let transcript = Transcript(secret, node, [theirs, ours]);
        framed::send(caller, &(ours, transcript.with(Role::Parent, Secret::prove)))?;
        transcript.verify(Role::Child, &receive(caller)?).map(|()| node)
    })
}

impl GateAddress {
    pub fn dial(&self, node: NodeIndex, secret: Secret) -> io::Result<TcpStream> {
        let mut addresses = foreign_addresses(self.addresses.clone(), self.port)?;
        while let Some((index, parent)) = first_to_connect(&addresses, DIAL_TIMEOUT) {
            let proved = with_time_limit(&parent, || {
                let ours = Nonce::random();
                framed::send(&parent, &(node, ours))?;
                let (theirs, proof) = receive(&parent)?;
                let transcript = Transcript(secret, node, [ours, theirs]);
                transcript.verify(Role::Parent, &proof)?;
                framed::send(&parent, &transcript.with(Role::Child, Secret::prove))
            });
            match proved {
                Ok(()) => return Ok(parent),
                Err(_) => _ = addresses.remove(index),
            }
        }
        Err(io::ErrorKind::HostUnreachable.into())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn only_a_caller_with_the_secret_gets_through() {
        let (secret, (admitted, callers)) = (Secret::random(), mpsc::channel());
        let gate = Gate::open(secret, move |node, _| admitted.send(node).unwrap()).unwrap();
        let address =
            GateAddress { addresses: vec![[127, 0, 0, 1].into()], ..gate.address.clone() };
        assert!(address.dial(6, Secret::random()).is_err());
        address.dial(7, secret).unwrap();
        drop(gate);
        assert_eq!(Vec::from_iter(callers), [7]);
    }
}
