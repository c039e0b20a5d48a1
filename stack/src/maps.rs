//! A process's mappings, as `/proc/PID/maps` lists them.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_writable: bool,
    pub is_code: bool,
    offset: u64,
    /// Empty if it is anonymous.
    pub path: PathBuf,
}

/// In the order of their addresses.
pub struct Maps(Vec<Mapping>);

impl Maps {
    pub fn read(mut file: impl Read) -> io::Result<Self> {
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        Ok(Self(text.split(|&byte| byte == b'\n').filter_map(parse).collect()))
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.up_to(address).last().filter(|it| it.addresses.contains(&address))
    }

    /// The mapping of the first bytes of the file that is mapped at `address`.
    pub fn start_of_file(&self, address: u64) -> Option<&Mapping> {
        let path = Some(&self.find(address)?.path).filter(|it| !it.as_os_str().is_empty())?;
        self.up_to(address).iter().rfind(|it| it.offset == 0 && it.path == *path)
    }

    fn up_to(&self, address: u64) -> &[Mapping] {
        &self.0[..self.0.partition_point(|it| it.addresses.start <= address)]
    }
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let number = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let ((start, end), access, offset) = (next()?.split_once('-')?, next()?, next()?);
    Some(Mapping {
        addresses: number(start)?..number(end)?,
        is_writable: access.contains('w'),
        is_code: access.contains('x'),
        offset: number(offset)?,
        path: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
    })
}
