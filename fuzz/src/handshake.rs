//! What a stranger can say before it has proved the secret, and the cards that peers pass on.
#![no_main]

use ferrule_engine::Card;
use ferrule_engine::fuzzing::Handshake;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Handshake::Hello(hello)) = postcard::from_bytes(bytes)
        && let Some(complaint) = hello.incompatibility()
    {
        assert!(!complaint.contains(char::is_control), "it would reach a terminal");
    }
    let _ = postcard::from_bytes::<Card>(bytes);
});
