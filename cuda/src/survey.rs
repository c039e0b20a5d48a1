//! What this node's GPUs can do. None of it creates a context.

use std::ffi::{CStr, c_char};

use crate::driver::{Attribute, Driver, attribute, call};

pub struct Survey {
    /// As in `13.0`.
    pub version: String,
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    pub name: String,
    pub bus_id: String,
    pub has_ipc: bool,
    pub has_rdma: bool,
    pub has_dma_buf: bool,
    /// The other GPUs whose memory it can reach.
    pub peers: Vec<i32>,
}

fn text(fill: impl FnOnce(*mut c_char, i32)) -> String {
    let mut bytes = [0_u8; 256];
    fill(bytes.as_mut_ptr().cast(), bytes.len() as i32 - 1);
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// As sysfs spells it.
fn bus_id(device: i32) -> String {
    // SAFETY: it stores at most `len` bytes.
    text(|room, len| _ = unsafe { call!(cuDeviceGetPCIBusId(room, len, device)) }).to_lowercase()
}

/// Empty until CUDA has been started.
fn devices() -> Vec<i32> {
    let (mut count, mut device) = (0, 0);
    // SAFETY: each call stores one number.
    unsafe {
        _ = call!(cuDeviceGetCount(&mut count));
        (0..count)
            .filter_map(|it| call!(cuDeviceGet(&mut device, it)).ok().map(|()| device))
            .collect()
    }
}

/// The bus ids of the GPUs that the program has begun to use.
pub fn gpus_in_use() -> Vec<String> {
    let is_active = |&device: &i32| {
        let mut is_active = 0;
        // SAFETY: it stores two numbers.
        _ = unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active)) };
        is_active != 0
    };
    devices().into_iter().filter(is_active).map(bus_id).collect()
}

/// It starts CUDA, and so is for tools. The error says why there is no GPU.
pub fn start_and_survey() -> Result<Survey, String> {
    Driver::get_or_cause()?;
    let mut version = 0;
    // SAFETY: the second stores one number.
    unsafe { call!(cuInit(0)).and(call!(cuDriverGetVersion(&mut version))) }
        .map_err(|failure| failure.to_string())?;
    let describe = |device| {
        let reaches = |&other: &i32| {
            let mut can = 0;
            // SAFETY: it stores one number.
            _ = unsafe { call!(cuDeviceCanAccessPeer(&mut can, device, other)) };
            can != 0
        };
        Gpu {
            // SAFETY: it stores at most `len` bytes.
            name: text(|room, len| _ = unsafe { call!(cuDeviceGetName(room, len, device)) }),
            bus_id: bus_id(device),
            has_ipc: attribute(device, Attribute::UnifiedAddressing) != 0,
            has_rdma: attribute(device, Attribute::Rdma) != 0,
            has_dma_buf: attribute(device, Attribute::DmaBuf) != 0,
            peers: devices().into_iter().filter(reaches).collect(),
        }
    };
    let version = format!("{}.{}", version / 1000, version % 1000 / 10);
    Ok(Survey { version, gpus: devices().into_iter().map(describe).collect() })
}
