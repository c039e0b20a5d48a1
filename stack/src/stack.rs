//! From a thread's addresses to the lines that the user reads.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::registers::Registers;
use crate::symbols::{Frame, Site, resolve_under};
use crate::unwind::Unwinder;

/// A recursion through more functions than this is not recognised.
const LONGEST_CYCLE: usize = 16;
/// Of a deeper stack, half as many frames are kept from each end.
const MOST_SHOWN: usize = 128;

/// A stack whose frames have no names yet.
pub struct Trace {
    outline: Outline,
    /// The process's root folder, which in a container is not ours.
    root: File,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Outline {
    /// Innermost first.
    steps: Vec<Step<Site>>,
    /// The frames inside an MPI call tell where it crashed, but not why it waits.
    shows_library: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step<T> {
    At(T),
    /// So many frames before this one come again and again.
    Recursion(usize),
    Omitted,
}

/// Equal for threads that are at the same place, on any node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    /// The innermost MPI function, or just "MPI" if the library has been stripped of its name.
    pub call: Option<String>,
    lines: Vec<String>,
}

/// Finds the names of each distinct trace once, since a node's ranks tend to share theirs.
#[derive(Default)]
pub struct Namer(HashMap<Outline, Stack>);

impl Trace {
    pub(crate) fn new(
        unwinder: &mut Unwinder,
        registers: Registers,
        root: File,
        shows_library: bool,
    ) -> Self {
        let steps = shorten(&unwinder.walk(registers)).into_iter().map(|step| match step {
            Step::At(address) => Step::At(unwinder.site(address)),
            Step::Recursion(len) => Step::Recursion(len),
            Step::Omitted => Step::Omitted,
        });
        Self { outline: Outline { steps: steps.collect(), shows_library }, root }
    }

    /// Equal for threads that are at the same place.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.outline.hash(&mut hasher);
        hasher.finish()
    }
}

impl Namer {
    pub fn name(&mut self, Trace { outline, root }: Trace) -> Stack {
        let root = format!("/proc/self/fd/{}", root.as_raw_fd());
        self.0.entry(outline).or_insert_with_key(|outline| outline.name(root.as_ref())).clone()
    }
}

impl Outline {
    fn name(&self, root: &Path) -> Stack {
        let sites = self.steps.iter().filter_map(|step| match step {
            Step::At(site) => Some(site.clone()),
            _ => None,
        });
        let mut resolved = resolve_under(root, &Vec::from_iter(sites)).into_iter();
        let mut stack = Stack { call: None, lines: Vec::new() };
        let (mut is_in_call, mut has_stripped_library) = (false, false);
        for step in &self.steps {
            let frames = match step {
                Step::At(_) => resolved.next().expect("each site was resolved"),
                Step::Omitted => {
                    stack.lines.push("(more frames)".into());
                    continue;
                }
                Step::Recursion(len) => {
                    let calls =
                        if *len == 1 { "that call".into() } else { format!("those {len} calls") };
                    stack.lines.push(format!("({calls} again and again)"));
                    continue;
                }
            };
            let Frame { function, site, .. } = frames.last().expect("a site has a frame");
            let file = site.file.file_name().unwrap_or_default();
            let is_ours = file.as_encoded_bytes().starts_with(b"libmpi");
            // A Fortran procedure and the C function that it calls are one call.
            is_in_call &= is_ours;
            has_stripped_library |= is_ours && function.is_none();
            match function.as_deref().filter(|_| is_ours).and_then(mpi_call) {
                _ if is_in_call => {}
                Some(call) => {
                    if stack.call.is_none() && !self.shows_library {
                        stack.lines.clear();
                    }
                    stack.call.get_or_insert_with(|| call.clone());
                    stack.lines.push(call);
                    is_in_call = true;
                }
                // What was inlined into the library's functions would bury the program's frames.
                None if is_ours => stack.lines.extend(frames.last().map(Frame::to_string)),
                None => stack.lines.extend(frames.iter().map(Frame::to_string)),
            }
            if function.as_deref() == Some("main") {
                break;
            }
        }
        if has_stripped_library {
            stack.call.get_or_insert_with(|| "MPI".into());
        }
        stack
    }
}

/// "MPI_Send" for each symbol of the library that stands for that call, in C or Fortran.
pub fn mpi_call(symbol: &str) -> Option<String> {
    let name = match symbol.strip_prefix("ferrule_") {
        Some(private) if !private.contains(':') => &private[private.find("MPI_")?..],
        _ => symbol.trim_start_matches(['p', 'P']),
    };
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix("mpi_").or(name.strip_prefix("mpir_"))?.trim_end_matches('_');
    let (first, rest) =
        name.trim_end_matches("_f08ts").trim_end_matches("_f08").split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}

/// Leaves out the turns of a recursion after its first, and then the middle of what is too deep.
fn shorten(mut addresses: &[u64]) -> Vec<Step<u64>> {
    let mut steps = Vec::new();
    while !addresses.is_empty() {
        let recursion = (1..=LONGEST_CYCLE).find_map(|len| {
            let cycle = addresses.get(..len)?;
            let repeated = addresses.iter().zip(cycle.iter().cycle()).take_while(|(a, b)| a == b);
            Some((len, repeated.count())).filter(|&(_, count)| count > 3 * len)
        });
        let (shown, taken) = recursion.unwrap_or((1, 1));
        steps.extend(addresses[..shown].iter().copied().map(Step::At));
        steps.extend(recursion.map(|(len, _)| Step::Recursion(len)));
        addresses = &addresses[taken..];
    }
    if steps.len() > MOST_SHOWN {
        steps.splice(MOST_SHOWN / 2..steps.len() - MOST_SHOWN / 2, [Step::Omitted]);
    }
    steps
}

/// Each frame on a new line, innermost first, indented by the width: `{:4}`.
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = f.width().unwrap_or(0);
        self.lines.iter().try_for_each(|line| write!(f, "\n{:indent$}{line}", ""))
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    #[test]
    fn a_recursion_is_shown_once_whatever_its_depth() {
        for depth in [9, 10, 100_000] {
            let cycle = [2, 3].into_iter().cycle().take(depth);
            let addresses = Vec::from_iter([1].into_iter().chain(cycle).chain([4]));
            assert_eq!(shorten(&addresses), [At(1), At(2), At(3), Recursion(2), At(4)]);
        }
    }

    #[test]
    fn all_symbols_of_a_call_give_its_name() {
        for symbol in ["PMPI_Send", "mpi_send_", "pmpi_send_f08ts_", "ferrule_mpich_plain_MPI_Send"]
        {
            assert_eq!(mpi_call(symbol).as_deref(), Some("MPI_Send"), "{symbol}");
        }
        assert_eq!(mpi_call("ferrule_ffi::bind::MPI_Send::{{closure}}"), None);
    }

    #[test]
    fn a_deep_stack_keeps_both_ends() {
        let steps = shorten(&Vec::from_iter(0..1000));
        assert_eq!((steps[0], steps[64], steps[128], steps.len()), (At(0), Omitted, At(999), 129));
    }
}
