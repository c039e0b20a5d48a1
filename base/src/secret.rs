//! Proving knowledge of a secret without showing it.

use std::fmt;

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub(crate) fn random_bytes() -> [u8; 16] {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// 128 random bits that open a listener.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 16]);

/// Used once, so that a recorded proof is worthless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nonce(pub [u8; 16]);

/// An HMAC-SHA-256 tag. It has no `==`: use [`Secret::verify`], which takes constant time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proof([u8; 32]);

impl Nonce {
    pub fn random() -> Self {
        Self(random_bytes())
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    /// `transcript` must hold both ends' nonces and the prover's role.
    pub fn prove(&self, transcript: &[&[u8]]) -> Proof {
        Proof(self.mac(transcript).finalize().into_bytes().into())
    }

    pub fn verify(&self, transcript: &[&[u8]], proof: &Proof) -> bool {
        self.mac(transcript).verify_slice(&proof.0).is_ok()
    }

    /// Hides it by a proof that is never sent or used again. Doing that twice uncovers it.
    #[must_use]
    pub fn masked(self, pad: &Proof) -> Self {
        Self(std::array::from_fn(|index| self.0[index] ^ pad.0[index]))
    }

    fn mac(&self, transcript: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        for part in transcript {
            // Lengths keep ("ab", "c") apart from ("a", "bc").
            Mac::update(&mut mac, &(part.len() as u64).to_le_bytes());
            Mac::update(&mut mac, part);
        }
        mac
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_secret_and_transcript() {
        let secret = Secret::random();
        let proof = secret.prove(&[b"ab", b"c"]);
        assert!(secret.verify(&[b"ab", b"c"], &proof));
        assert!(!secret.verify(&[b"a", b"bc"], &proof));
        assert!(!Secret::random().verify(&[b"ab", b"c"], &proof));
    }
}
