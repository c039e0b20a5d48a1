//! PMI-1 and PMI-2 commands, and the process mapping.
#![no_main]

use ferrule_pmi::mapping;
use ferrule_pmi::wire::{Command, Version};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(command) = Command::read(&mut &*bytes, Version::One) {
        let line = command.encode(Version::One);
        assert_eq!(Command::read(&mut line.as_bytes(), Version::One).unwrap(), command);
    }
    let _ = Command::read(&mut &*bytes, Version::Two);
    if let Some(nodes) = mapping::parse(&String::from_utf8_lossy(bytes), 17) {
        assert_eq!(nodes.len(), 17);
    }
});
