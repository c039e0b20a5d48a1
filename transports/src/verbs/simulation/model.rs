//! What kind of port to simulate.

use crate::verbs::device::Depths;

/// The default is an InfiniBand port that grants what the transport asks for.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// A port is called this, with the number of its rail.
    pub name: &'static str,
    pub is_roce: bool,
    pub depths: Depths,
    pub max_inline: usize,
    pub max_message: u32,
    pub in_order: bool,
    /// What arrives is acknowledged before it is in memory.
    pub lands_late: bool,
    /// Destroying a pair frees the places that its unpolled arrivals have in the shared queue.
    pub wiping_frees_places: bool,
    /// Work that is posted after its pair has failed completes even if the pair was not halted.
    pub flushes_late_work: bool,
    /// A pair whose work fails raises an event too.
    pub reports_every_failure: bool,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            name: "sim",
            is_roce: false,
            depths: Depths::WANTED,
            max_inline: 220,
            max_message: 1 << 30,
            in_order: false,
            lands_late: false,
            wiping_frees_places: true,
            flushes_late_work: true,
            reports_every_failure: false,
        }
    }
}

/// The depth that the transport asks for where each pair has its own receive queue.
const OWN_RECEIVES: usize = 255;

impl Model {
    /// ConnectX, Intel E810 and Broadcom. The stand-in `libibverbs` is built from the same headers,
    /// which cite the source of each limit.
    pub fn adapters() -> [Self; 3] {
        [
            include_str!("../../../../tests/adapters/mlx5.h"),
            include_str!("../../../../tests/adapters/irdma.h"),
            include_str!("../../../../tests/adapters/bnxt_re.h"),
        ]
        .map(Self::from_header)
    }

    fn from_header(header: &'static str) -> Self {
        let text = |name: &str| {
            let definition = format!("#define {name} ");
            let value = header.lines().find_map(|line| line.strip_prefix(&definition));
            value.unwrap_or_else(|| panic!("the header lacks {name}"))
        };
        let number = |name| text(name).parse::<usize>().expect("it is a decimal number");
        let [queue, completions, shared] =
            ["MAX_QUEUE_DEPTH", "MAX_COMPLETIONS", "MAX_SHARED_RECEIVES"].map(number);
        let wanted = Depths::WANTED;
        let receives = wanted.receives.min(completions);
        Self {
            name: text("DEVICE_PREFIX").trim_matches('"'),
            is_roce: number("IS_ROCE") != 0,
            depths: Depths {
                receives: if shared == 0 { receives } else { receives.min(shared) },
                own_receives: if shared == 0 { OWN_RECEIVES.min(queue) } else { 0 },
                sends: wanted.sends.min(queue as u32),
                send_completions: wanted.send_completions.min(completions),
                parts: wanted.parts.min(number("MAX_SCATTER")),
            },
            max_inline: number("MAX_INLINE"),
            max_message: number("MAX_MESSAGE") as u32,
            in_order: number("WRITES_IN_ORDER") != 0,
            // No driver promises that an acknowledged write has left the bus.
            lands_late: true,
            wiping_frees_places: number("WIPING_FREES_PLACES") != 0,
            flushes_late_work: number("FLUSHES_LATE_WORK") != 0,
            reports_every_failure: number("REPORTS_EVERY_FAILURE") != 0,
        }
    }
}
