//! How a parallel file system deals a file out to its servers, and asking Lustre for a way.
//!
//! The layouts and numbers are those of Lustre's `lustre_user.h`.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::sys::statfs::fstatfs;
use serde::{Deserialize, Serialize};

use super::filesystem::{GPFS, LUSTRE};
use crate::info::Info;

/// `O_LOV_DELAY_CREATE`: a new file gets no layout yet. Other file systems ignore these flags.
pub(super) const DELAY_LAYOUT: i32 = libc::O_NOCTTY | libc::O_ASYNC;

/// `LL_IOC_LOV_SETSTRIPE`
const SET_LAYOUT: libc::Ioctl = libc::_IOW::<libc::c_long>(b'f' as u32, 154);

const PLAIN: u32 = 0x0bd1_0bd0;
const PLAIN_WITH_POOL: u32 = 0x0bd3_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;

/// The most that an extended attribute holds.
const MAX_LAYOUT: usize = 64 << 10;
/// A stripe is a multiple of this.
const SMALLEST_STRIPE: u32 = 64 << 10;
/// As a count, all servers. As the first server, any.
const ANY: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Striping {
    pub unit: usize,
    /// The number of servers, if it is known.
    pub count: Option<usize>,
}

impl Striping {
    /// `None` where the file system has no stripes, or does not tell.
    pub fn of(file: &fs::File) -> Option<Self> {
        match fstatfs(file).ok()?.filesystem_type().0 as u32 {
            GPFS => Some(Self { unit: file.metadata().ok()?.blksize() as usize, count: None }),
            LUSTRE => {
                let mut layout = vec![0_u8; MAX_LAYOUT];
                let (name, room) = (c"lustre.lov".as_ptr(), layout.as_mut_ptr().cast());
                // SAFETY: the room has that length.
                let len = unsafe { libc::fgetxattr(file.as_raw_fd(), name, room, MAX_LAYOUT) };
                Self::parse(&layout[..usize::try_from(len).ok()?])
            }
            _ => None,
        }
        .filter(|striping| striping.unit > 0)
    }

    /// Of a composite layout the last component counts, since it holds the bulk of a large file.
    fn parse(layout: &[u8]) -> Option<Self> {
        let short = |bytes: &[u8], at| Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let word = |bytes: &[u8], at| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let mut plain = layout;
        if word(layout, 0)? == COMPOSITE {
            // The entries follow a head of 32 bytes, and take 48 each.
            let entry = 32 + 48 * usize::from(short(layout, 14)?.checked_sub(1)?);
            plain = layout.get(word(layout, entry + 24)? as usize..)?;
        }
        let count = Some(short(plain, 28)?).filter(|count| (1..=2000).contains(count));
        let striping = Self { unit: word(plain, 24)? as usize, count: count.map(usize::from) };
        matches!(word(plain, 0)?, PLAIN | PLAIN_WITH_POOL).then_some(striping)
    }
}

/// `struct lov_user_md_v1`. A size or a count of zero leaves the choice to the folder.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct Layout {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_size: u32,
    stripe_count: u16,
    first_server: u16,
}

impl Layout {
    const DEFAULT: Self = Self {
        magic: PLAIN,
        pattern: 0,
        object: [0; 2],
        stripe_size: 0,
        stripe_count: 0,
        first_server: ANY,
    };

    /// What the hints ask for, if anything.
    pub fn hinted(info: &Info) -> Option<Self> {
        let number = |key| info.parse::<i64>(key).ok().flatten();
        let short =
            |key| u16::try_from(number(key).map(|it| if it == -1 { ANY.into() } else { it })?).ok();
        let unit = number("striping_unit").and_then(|unit| u32::try_from(unit).ok());
        let first = short("romio_lustre_start_iodevice").or_else(|| short("start_iodevice"));
        let layout = Self {
            stripe_size: unit
                .and_then(|it| it.checked_next_multiple_of(SMALLEST_STRIPE))
                .unwrap_or(0),
            stripe_count: short("striping_factor").unwrap_or(0),
            first_server: first.unwrap_or(ANY),
            ..Self::DEFAULT
        };
        (layout != Self::DEFAULT).then_some(layout)
    }

    /// For a file that was opened with [`DELAY_LAYOUT`]. One that has a layout already keeps it,
    /// and if Lustre refuses ours the file gets its folder's.
    pub fn apply(self, file: &fs::File) -> io::Result<()> {
        let set = |mut layout: Self| {
            // SAFETY: that is the request's argument.
            match Errno::result(unsafe {
                libc::ioctl(file.as_raw_fd(), SET_LAYOUT, &raw mut layout)
            }) {
                Ok(_) | Err(Errno::EEXIST | Errno::EALREADY) => Ok(()),
                Err(error) => Err(error),
            }
        };
        if fstatfs(file)?.filesystem_type().0 as u32 == LUSTRE {
            set(self).or_else(|_| set(Self::DEFAULT))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(unit: u32, count: u16) -> Vec<u8> {
        [&PLAIN.to_le_bytes()[..], &[0; 20], &unit.to_le_bytes(), &count.to_le_bytes(), &[0; 2]]
            .concat()
    }

    #[test]
    fn the_last_component_of_a_progressive_layout_counts() {
        let mut layout = [vec![0; 32 + 2 * 48], plain(1 << 20, 1), plain(4 << 20, ANY)].concat();
        layout[..4].copy_from_slice(&COMPOSITE.to_le_bytes());
        (layout[14], layout[32 + 24], layout[32 + 48 + 24]) = (2, 128, 160);
        assert_eq!(Striping::parse(&layout), Some(Striping { unit: 4 << 20, count: None }));
        (0..layout.len() - 2).for_each(|len| assert_eq!(Striping::parse(&layout[..len]), None));
    }
}
