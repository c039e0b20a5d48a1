//! `libcuda.so.1`. Types and constants are those of `cuda.h`, with every handle and address a `usize`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use ferrule_base::settings::cuda::CUDA;

pub type Status = c_uint;
pub type Handle = usize;
pub type Address = usize;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub struct IpcHandle(pub [[u8; 32]; 2]);

macro_rules! driver {
    ($($name:ident($($parameter:ty),*);)*) => {
        /// A function that an old driver lacks is `None`, and a call to it fails.
        #[allow(non_snake_case)]
        pub struct Driver {
            $(pub $name: Option<unsafe extern "C" fn($($parameter),*) -> Status>,)*
            _library: libloading::Library,
        }

        impl Driver {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: its constructors do not start CUDA, and each type is that in `cuda.h`.
                unsafe {
                    let library = libloading::Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($name: library.get(stringify!($name).as_bytes()).ok().map(|it| *it),)*
                        _library: library,
                    })
                }
            }
        }
    };
}

driver! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxGetDevice(*mut c_int);
    cuCtxGetId(Handle, *mut u64);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuPointerGetAttributes(c_uint, *const c_uint, *const *mut c_void, Address);
    cuPointerSetAttribute(*const c_void, c_uint, Address);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Address, usize);
    cuMemFree_v2(Address);
    cuMemHostAlloc(*mut Address, usize, c_uint);
    cuMemcpyAsync(Address, Address, usize, Handle);
    cuMemGetHandleForAddressRange(*mut c_int, Address, usize, c_uint, u64);
    cuFlushGPUDirectRDMAWrites(c_uint, c_uint);
    cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    cuStreamSynchronize(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuIpcGetMemHandle(*mut IpcHandle, Address);
    cuIpcOpenMemHandle_v2(*mut Address, IpcHandle, c_uint);
    cuIpcCloseMemHandle(Address);
    cuModuleLoadData(*mut Handle, *const c_char);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *const *const c_void, *const *const c_void);
}

/// Calls the driver, and gives a `Result<(), Failure>`. It is as unsafe as the function.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        let function = crate::driver::Driver::get().and_then(|driver| driver.$name);
        match function.map_or(crate::driver::NOT_FOUND, |function| function($($argument),*)) {
            crate::driver::SUCCESS => Ok(()),
            status => Err(crate::error::Failure { call: stringify!($name), status }),
        }
    }};
}

pub(crate) use call;

impl Driver {
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::get_or_cause().ok()
    }

    #[inline]
    pub fn get_or_cause() -> Result<&'static Self, &'static str> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(Driver::load);
        DRIVER.as_ref().map_err(String::as_str)
    }

    fn load() -> Result<Self, String> {
        if !CUDA.get() {
            return Err("FERRULE_CUDA is off".to_owned());
        }
        let driver = Self::open().map_err(|error| error.to_string())?;
        // SAFETY: it stores one number, and works before `cuInit`.
        match driver.cuDriverGetVersion.map(|version| unsafe { version(&mut 0) }) {
            None | Some(SUCCESS) => Ok(driver),
            Some(_) => Err("libcuda.so.1 is the toolkit's stub, and no driver".to_owned()),
        }
    }
}

/// `CUdevice_attribute`
#[derive(Clone, Copy)]
pub enum Attribute {
    Multiprocessors = 16,
    UnifiedAddressing = 41,
    Rdma = 116,
    RdmaFlushOptions = 117,
    RdmaWriteOrdering = 118,
    DmaBuf = 124,
}

/// Zero if the driver does not know it.
pub fn attribute(device: c_int, attribute: Attribute) -> c_int {
    let mut value = 0;
    // SAFETY: it stores one number.
    _ = unsafe { call!(cuDeviceGetAttribute(&mut value, attribute as c_uint, device)) };
    value
}
