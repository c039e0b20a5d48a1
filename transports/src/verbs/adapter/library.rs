//! `libibverbs`, loaded when the first device is needed.
//!
//! We take only types and the inline data path from `rdma-mummy-sys`. A call to one of its stubs
//! would link in a constructor that loads the library at the start of every process.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::LazyLock;

use rdma_mummy_sys::*;

macro_rules! library {
    (needed { $($name:ident: $type:ty,)* } newer { $($newer:ident: $newer_type:ty,)* }) => {
        pub struct Library {
            $(pub $name: $type,)*
            $(pub $newer: Option<$newer_type>,)*
            _handle: libloading::Library,
        }

        impl Library {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: its constructors are harmless, and each type is that in `verbs.h`.
                unsafe {
                    let handle = libloading::Library::new("libibverbs.so.1")?;
                    Ok(Self {
                        $($name: *handle.get(stringify!($name).as_bytes())?,)*
                        $($newer: handle.get(stringify!($newer).as_bytes()).ok().map(|it| *it),)*
                        _handle: handle,
                    })
                }
            }
        }
    };
}

library! {
    needed {
        ibv_get_device_list: unsafe extern "C" fn(*mut c_int) -> *mut *mut ibv_device,
        ibv_free_device_list: unsafe extern "C" fn(*mut *mut ibv_device),
        ibv_open_device: unsafe extern "C" fn(*mut ibv_device) -> *mut ibv_context,
        ibv_close_device: Destroy<ibv_context>,
        ibv_query_device: unsafe extern "C" fn(*mut ibv_context, *mut ibv_device_attr) -> c_int,
        ibv_query_port: unsafe extern "C" fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int,
        ibv_query_pkey: unsafe extern "C" fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int,
        _ibv_query_gid_ex:
            unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int,
        ibv_alloc_pd: unsafe extern "C" fn(*mut ibv_context) -> *mut ibv_pd,
        ibv_dealloc_pd: Destroy<ibv_pd>,
        ibv_reg_mr_iova2:
            unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr,
        ibv_dereg_mr: Destroy<ibv_mr>,
        ibv_create_comp_channel: unsafe extern "C" fn(*mut ibv_context) -> *mut ibv_comp_channel,
        ibv_destroy_comp_channel: Destroy<ibv_comp_channel>,
        ibv_create_cq: unsafe extern "C" fn(
            *mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq,
        ibv_destroy_cq: Destroy<ibv_cq>,
        ibv_get_cq_event:
            unsafe extern "C" fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int,
        ibv_ack_cq_events: unsafe extern "C" fn(*mut ibv_cq, c_uint),
        ibv_create_srq: unsafe extern "C" fn(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq,
        ibv_destroy_srq: Destroy<ibv_srq>,
        ibv_create_qp: unsafe extern "C" fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp,
        ibv_modify_qp: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int,
        ibv_destroy_qp: Destroy<ibv_qp>,
        ibv_create_ah: unsafe extern "C" fn(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah,
        ibv_destroy_ah: Destroy<ibv_ah>,
        ibv_get_async_event: unsafe extern "C" fn(*mut ibv_context, *mut ibv_async_event) -> c_int,
        ibv_ack_async_event: unsafe extern "C" fn(*mut ibv_async_event),
        ibv_event_type_str: unsafe extern "C" fn(c_uint) -> *const c_char,
        ibv_wc_status_str: unsafe extern "C" fn(c_uint) -> *const c_char,
        ibv_fork_init: unsafe extern "C" fn() -> c_int,
    }
    newer {
        ibv_is_fork_initialized: unsafe extern "C" fn() -> ibv_fork_status,
        ibv_reg_dmabuf_mr: unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr,
        ibv_query_qp_data_in_order: unsafe extern "C" fn(*mut ibv_qp, c_uint, u32) -> c_int,
    }
}

impl Library {
    pub fn get() -> Result<&'static Self, &'static libloading::Error> {
        static LIBRARY: LazyLock<Result<Library, libloading::Error>> =
            LazyLock::new(|| Library::load().inspect(Library::prepare_for_fork));
        LIBRARY.as_ref()
    }

    /// Since Linux 5.12, `fork` gives the child a copy of pinned pages. Before that, the parent
    /// could be left with the copy, so the child must go without them.
    fn prepare_for_fork(&self) {
        if self.hides_pinned_pages() {
            // SAFETY: it takes no argument. It fails only if the program has used verbs before
            // us, and then the choice was the program's.
            unsafe { (self.ibv_fork_init)() };
        }
    }

    pub fn hides_pinned_pages(&self) -> bool {
        // SAFETY: it takes no argument.
        self.ibv_is_fork_initialized.is_none_or(|status| unsafe { status() } != IBV_FORK_UNNEEDED)
    }
}

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// An object of `libibverbs`. Whoever holds it must keep those that it was made from alive.
pub struct Owned<T> {
    pub raw: *mut T,
    destroy: Destroy<T>,
}

// SAFETY: `libibverbs` is thread-safe for every object.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `raw` has just been returned, and is null or an object that `destroy` ends.
    pub unsafe fn new(raw: *mut T, destroy: Destroy<T>) -> io::Result<Self> {
        if raw.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { raw, destroy }) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and what was made from it is gone.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// For the calls that return an error number. Some providers return -1 and set `errno` instead.
#[inline]
pub fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

/// # Safety
///
/// `text` points to a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Marks the structures of `verbs.h` that are filled in from all zeros.
///
/// # Safety
///
/// All zeros must be a valid value.
pub unsafe trait Blank: Sized {
    #[inline(always)]
    fn blank() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! blank {
    ($($type:ty),*) => {$(
        // SAFETY: it holds only integers and raw pointers.
        unsafe impl Blank for $type {}
    )*};
}
blank!(ibv_device_attr, ibv_port_attr, ibv_gid_entry, ibv_qp_attr, ibv_qp_init_attr);
blank!(
    ibv_ah_attr,
    ibv_send_wr,
    ibv_recv_wr,
    ibv_sge,
    ibv_td_init_attr,
    ibv_parent_domain_init_attr
);
