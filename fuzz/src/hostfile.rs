//! Hostfiles and host lists. No name that they let through may look like an option to `ssh`.
#![no_main]

use ferrule_launcher::mpiexec::hosts::{parse_file, parse_list};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for host in [parse_file(text), parse_list(text)].into_iter().flatten().flatten() {
        assert!(!host.name.is_empty() && !host.name.starts_with('-'), "{:?}", host.name);
        assert!(!host.name.contains(char::is_whitespace), "{:?}", host.name);
    }
});
