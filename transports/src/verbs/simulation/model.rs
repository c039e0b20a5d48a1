//! What kind of port to simulate.

use crate::verbs::device::Depths;

/// The default is an InfiniBand port that grants what the transport asks for.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub name: &'static str,
    pub is_roce: bool,
    pub depths: Depths,
    pub max_inline: usize,
    pub max_message: u32,
    pub in_order: bool,
    /// What arrives is acknowledged before it is in memory.
    pub lands_late: bool,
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
        }
    }
}

impl Model {
    /// ConnectX, Intel E810 and Broadcom.
    pub fn adapters() -> [Self; 3] {
        let roce = Self { is_roce: true, lands_late: true, ..Self::default() };
        [
            Self { name: "mlx5_", is_roce: false, in_order: true, ..roce },
            Self { name: "irdma", max_inline: 92, ..roce },
            Self { name: "bnxt_re", max_inline: 92, ..roce },
        ]
    }
}
