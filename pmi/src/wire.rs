//! The PMI-1 and PMI-2 wire formats, for both ends.
//!
//! Either carries a list of `key=value` fields, of which the first is `cmd`. PMI-1 puts spaces
//! between them and a newline after. PMI-2 ends each with `;`, doubles any `;` in a value, and
//! puts the length in front as six characters.

use std::fmt::{self, Display};
use std::io::{self, BufRead, Read};
use std::str::FromStr;

/// No command is longer than this many bytes.
pub const MAX_LEN: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

/// A request or an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command(Vec<(String, String)>);

impl Command {
    pub fn new(name: &str) -> Self {
        Self(Vec::new()).with("cmd", name)
    }

    /// Adds a field. In PMI-1, a value holds no white space.
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    pub fn name(&self) -> &str {
        self.text("cmd").unwrap_or_default()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn field<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    pub fn encode(&self, version: Version) -> String {
        match version {
            Version::One => format!("{self}\n"),
            Version::Two => {
                let field =
                    |(key, value): &(_, String)| format!("{key}={};", value.replace(';', ";;"));
                let body = String::from_iter(self.0.iter().map(field));
                format!("{:<6}{body}", body.len())
            }
        }
    }

    /// Parses one PMI-1 line. Words that are no field, as in some error texts, are skipped.
    pub fn from_line(line: &[u8]) -> Self {
        Self::from_fields(String::from_utf8_lossy(line).split_ascii_whitespace())
    }

    /// Waits for one command.
    pub fn read(from: &mut impl BufRead, version: Version) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if version == Version::One {
            from.take(MAX_LEN as u64).read_until(b'\n', &mut bytes)?;
            let line = bytes.strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof)?;
            return Ok(Self::from_line(line));
        }
        let mut digits = [0; 6];
        from.read_exact(&mut digits)?;
        let len = String::from_utf8_lossy(&digits).trim().parse();
        bytes.resize(len.map_err(|_| io::ErrorKind::InvalidData)?, 0);
        from.read_exact(&mut bytes)?;
        // The text holds no NUL, so one can stand for an escaped `;` while it is split.
        let body = String::from_utf8_lossy(&bytes).replace(";;", "\0");
        Ok(Self::from_fields(body.split(';').map(|field| field.replace('\0', ";"))))
    }

    fn from_fields(fields: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let split = |field: &str| field.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned()));
        Self(fields.filter_map(|field| split(field.as_ref())).collect())
    }
}

impl Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.0.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&Vec::from_iter(fields).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_have_the_published_form_and_survive() {
        let command = Command::new("put").with("key", "a").with("value", "x;y=z");
        let forms = [
            (Version::One, "cmd=put key=a value=x;y=z\n"),
            (Version::Two, "27    cmd=put;key=a;value=x;;y=z;"),
        ];
        for (version, text) in forms {
            assert_eq!(command.encode(version), text);
            assert_eq!(Command::read(&mut text.as_bytes(), version).unwrap(), command);
        }
    }

    #[test]
    fn cut_or_endless_commands_are_errors() {
        assert!(Command::read(&mut &b"cmd=put"[..], Version::One).is_err());
        assert!(Command::read(&mut io::BufReader::new(io::repeat(b'x')), Version::One).is_err());
        assert!(Command::read(&mut &b"99    cmd=put;"[..], Version::Two).is_err());
        assert!(Command::read(&mut &b"-1    "[..], Version::Two).is_err());
    }
}
