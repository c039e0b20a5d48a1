//! A port name that parses prints as one that means the same, and fits every ABI.
#![no_main]

use ferrule::dynamic::PortName;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(name) = text.parse::<PortName>() {
        let printed = name.to_string();
        assert!(printed.len() < 256);
        assert_eq!(printed.parse().ok(), Some(name));
    }
});
