//! The proofs by which both ends of a handshake show that they know the callee's secret.

use ferrule_base::{Nonce, ProcessId, Proof, Secret, VERSION};

use super::message::{Hello, WIRE_VERSION};
use crate::card::Card;

/// In each proof, so that neither end can pass off the other's as its own.
#[derive(Clone, Copy)]
pub enum Role {
    Caller,
    Callee,
    Ticket,
    /// This one is never sent.
    Mask,
}

/// Everything that a proof is bound to.
pub struct Transcript {
    secret: Secret,
    hello: Vec<u8>,
    challenge: Nonce,
}

impl Transcript {
    pub fn new(secret: Secret, hello: &Hello, challenge: Nonce) -> Self {
        Self { secret, hello: postcard::to_stdvec(hello).expect("a hello encodes"), challenge }
    }

    pub fn prove(&self, role: Role) -> Proof {
        self.secret.prove(&[&[role as u8], &self.hello, &self.challenge.0])
    }

    pub fn verify(&self, role: Role, proof: &Proof) -> bool {
        self.secret.verify(&[&[role as u8], &self.hello, &self.challenge.0], proof)
    }

    /// Tells this handshake from all others, at both ends.
    pub fn name(&self) -> Nonce {
        self.challenge
    }

    /// Hides a card's secret from all but the two ends, or uncovers it again.
    pub fn mask(&self, card: &Card) -> Card {
        Card { secret: card.secret.masked(&self.prove(Role::Mask)), ..*card }
    }

    /// For proofs of the user's key. The hello names the port, so the owner of another
    /// port cannot pass the proof on.
    pub fn with_key(&self, key: Secret) -> Self {
        Self { secret: key, hello: self.hello.clone(), challenge: self.challenge }
    }
}

impl Hello {
    pub fn new(from: ProcessId, to: ProcessId) -> Self {
        let (release, nonce) = (VERSION.to_owned(), Nonce::random());
        Self { wire_version: WIRE_VERSION, release, from, to, nonce }
    }

    pub fn ticket(&self, secret: Secret) -> Proof {
        Transcript::new(secret, self, self.nonce).prove(Role::Ticket)
    }

    pub fn has_ticket(&self, secret: Secret, ticket: &Proof) -> bool {
        Transcript::new(secret, self, self.nonce).verify(Role::Ticket, ticket)
    }

    /// Why the caller's release cannot talk to ours.
    pub fn incompatibility(&self) -> Option<String> {
        (self.wire_version != WIRE_VERSION).then(|| {
            format!(
                "Ferrule {} (wire version {}) cannot talk to Ferrule {VERSION} (wire version \
                 {WIRE_VERSION}); use one release for all processes that meet",
                self.release.escape_debug(),
                self.wire_version,
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use ferrule_base::JobId;

    use super::*;

    fn hello() -> Hello {
        let process = |rank| ProcessId { job: JobId([7; 16]), rank };
        Hello::new(process(0), process(1))
    }

    #[test]
    fn a_proof_cannot_be_reflected_or_replayed() {
        let (secret, hello) = (Secret::random(), hello());
        let first = Transcript::new(secret, &hello, Nonce::random());
        let proof = first.prove(Role::Callee);
        assert!(first.verify(Role::Callee, &proof));
        assert!(!first.verify(Role::Caller, &proof));
        assert!(!Transcript::new(secret, &hello, Nonce::random()).verify(Role::Callee, &proof));
    }

    #[test]
    fn another_wire_version_is_refused_with_both_releases() {
        assert_eq!(hello().incompatibility(), None);
        let newer = Hello { wire_version: WIRE_VERSION + 1, release: "9.9".into(), ..hello() };
        let refusal = newer.incompatibility().unwrap();
        assert!(refusal.contains("Ferrule 9.9") && refusal.contains(VERSION), "{refusal}");
    }
}
