//! Handles and statuses in other languages, and what a program can ask about the ABI.

use crate::abi::Abi;
use crate::handle::{Kind, from_integer, to_integer};
use crate::status::given;

entry_points!("interoperation");
