//! Something that makes a job slow.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LateRank,
    SlowLink,
    SharedCore,
    BusyHost,
    TcpWithinHost,
    TcpInsteadOfRdma,
    RegistrationMisses,
    UnexpectedQueue,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// Those that `text` names.
    pub ranks: Vec<u32>,
    pub text: String,
    pub fix: String,
}

/// " The same holds for 3 other hosts.", or nothing if `all` is one.
pub fn and_others(all: usize, noun: &str) -> String {
    match all - 1 {
        0 => String::new(),
        others => format!(
            " The same holds for {}.",
            super::words::count(others, &format!("other {noun}"))
        ),
    }
}
