//! The real [`Device`]: one port, driven by `libibverbs`.

mod datagram;
mod discover;
mod installed;
mod library;
mod queue;
mod thread_domain;

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::{self, null_mut};
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rdma_mummy_sys::*;

use self::datagram::UdQueue;
pub use self::discover::open_all;
pub use self::installed::{InstalledPort, installed_ports, why_none_is_active};
use self::library::{Blank, Library, Owned, check, string};
use self::queue::RcQueue;
use super::device::{Access, Completion, Depths, Device, Event, Keys, Local, Region, Side};
use super::route::{Gid, PathRecord, Port};
use super::site::Site;

/// In the order in which they must be destroyed.
struct Objects {
    /// `None` if each queue pair has its own receive queue.
    receives: Option<Owned<ibv_srq>>,
    /// By [`Side`].
    completions: [Owned<ibv_cq>; 2],
    channel: Owned<ibv_comp_channel>,
    domain: Owned<ibv_pd>,
    context: Owned<ibv_context>,
    library: &'static Library,
    number: u8,
    tuning: Tuning,
    /// Each has a clone.
    thread_domains: Arc<()>,
}

/// What a port's queue pairs are connected with, beyond their path and the [`Site`].
struct Tuning {
    traffic_class: u8,
    retries: u8,
    /// As they were when the port was opened.
    gids: Vec<Gid>,
}

impl Objects {
    /// Where the GID is now that was at `index`. It moves if its interface goes down and up.
    fn locate_gid(&self, index: u8) -> u8 {
        let wanted = self.tuning.gids.iter().find(|gid| gid.index == index);
        let wanted = wanted.map(|gid| (gid.address, gid.routable));
        let holds_it =
            |&it: &u8| discover::gid_at(self.library, &self.context, self.number, it) == wanted;
        [index].into_iter().chain(0..=u8::MAX).find(holds_it).unwrap_or(index)
    }

    fn address(&self, path: &PathRecord) -> ibv_ah_attr {
        let (site, mut address) = (Site::get(), ibv_ah_attr::blank());
        (address.port_num, address.dlid, address.sl) = (self.number, path.lid, site.service_level);
        if let Some((gid_index, peer)) = path.global {
            address.is_global = 1;
            address.grh = ibv_global_route {
                dgid: ibv_gid { raw: peer.octets() },
                // The kernel then derives RoCE's UDP source port from the two queue numbers.
                flow_label: 0,
                sgid_index: self.locate_gid(gid_index),
                hop_limit: site.hop_limit,
                traffic_class: self.tuning.traffic_class,
            };
        }
        address
    }
}

/// # Safety
///
/// The channel is of that context, and both must outlive the queue.
unsafe fn create_completions(
    library: &Library,
    context: &Owned<ibv_context>,
    channel: &Owned<ibv_comp_channel>,
    depth: usize,
) -> io::Result<Owned<ibv_cq>> {
    // SAFETY: the caller's promise.
    unsafe {
        // Spreads the interrupts of a node's ranks.
        let vector = (std::process::id() % (*context.raw).num_comp_vectors.max(1) as u32) as i32;
        let queue =
            (library.ibv_create_cq)(context.raw, depth as i32, null_mut(), channel.raw, vector);
        Owned::new(queue, library.ibv_destroy_cq)
    }
}

#[inline(always)]
fn poll<'a>(
    queue: &Owned<ibv_cq>,
    room: &'a mut [MaybeUninit<Completion>],
) -> io::Result<&'a [Completion]> {
    // SAFETY: a `Completion` is an `ibv_wc`, and the call fills as many as it returns.
    unsafe {
        match usize::try_from(ibv_poll_cq(queue.raw, room.len() as i32, room.as_mut_ptr().cast())) {
            Ok(count) => Ok(std::slice::from_raw_parts(room.as_ptr().cast(), count)),
            Err(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn arm(queue: &Owned<ibv_cq>) -> io::Result<()> {
    // SAFETY: the queue is alive.
    check(unsafe { ibv_req_notify_cq(queue.raw, 0) })
}

/// What peers may do to shared memory.
const REMOTE_ACCESS: ibv_access_flags = ibv_access_flags(
    ibv_access_flags::IBV_ACCESS_REMOTE_READ.0 | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0,
);

/// Relaxed ordering is a wish, which a device or kernel without it ignores. It is only for the
/// buffers of large messages, since rings and flushes rely on the order of writes.
fn access_flags(access: Access, relaxed_ordering: bool) -> ibv_access_flags {
    use ibv_access_flags as Flags;
    let order =
        if relaxed_ordering { Flags::IBV_ACCESS_RELAXED_ORDERING } else { ibv_access_flags(0) };
    let source = Flags::IBV_ACCESS_REMOTE_READ | order;
    match access {
        Access::Local => Flags::IBV_ACCESS_LOCAL_WRITE,
        Access::Source => source,
        Access::Payload => source | Flags::IBV_ACCESS_LOCAL_WRITE,
        Access::OnDemand => source | Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_ON_DEMAND,
        Access::Shared => REMOTE_ACCESS | Flags::IBV_ACCESS_LOCAL_WRITE,
    }
}

/// Tests set it to run as on a device that has no shared receive queue.
const NO_SHARED_RECEIVES: &str = "FERRULE_INTERNAL_NO_SHARED_RECEIVES";

/// The depth of a queue pair's own receive queue. Providers round one more up to a power of two.
const OWN_RECEIVES: usize = 255;

/// A node may run a rank on each CPU, so a port's receive buffers take a 64th of a CPU's part of
/// the memory at most, but 8 MiB in any case.
fn affordable_receives() -> usize {
    // SAFETY: it only reads a number.
    let [pages, page, cpus] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE, libc::_SC_NPROCESSORS_ONLN]
            .map(|name| unsafe { libc::sysconf(name) }.max(1) as usize);
    (pages * page / cpus / 64 / super::MAX_PAYLOAD).clamp(1024, Depths::WANTED.receives)
}

pub struct Adapter {
    objects: Arc<Objects>,
    port: Port,
    depths: Depths,
}

/// As [`Device::hides_pinned_pages`], before a device is open.
pub fn hides_pinned_pages() -> bool {
    !installed_ports().is_empty() && Library::get().is_ok_and(Library::hides_pinned_pages)
}

pub struct MemoryRegion {
    region: Owned<ibv_mr>,
    _objects: Arc<Objects>,
}

impl Region for MemoryRegion {
    fn keys(&self) -> Keys {
        // SAFETY: the region is alive, and its keys never change.
        unsafe { Keys { local: (*self.region.raw).lkey, remote: (*self.region.raw).rkey } }
    }
}

impl Adapter {
    fn new(
        library: &'static Library,
        context: Owned<ibv_context>,
        (number, tuning): (u8, Tuning),
        port: Port,
        limits: &ibv_device_attr,
    ) -> io::Result<Self> {
        let is_shared = limits.max_srq > 0 && std::env::var_os(NO_SHARED_RECEIVES).is_none();
        let most = |wanted: usize, limit: i32| wanted.min(limit as usize);
        let receives = most(affordable_receives(), limits.max_cqe);
        let depths = Depths {
            receives: if is_shared { most(receives, limits.max_srq_wr) } else { receives },
            own_receives: if is_shared { 0 } else { most(OWN_RECEIVES, limits.max_qp_wr) },
            sends: Depths::WANTED.sends.min(limits.max_qp_wr as u32),
            send_completions: most(Depths::WANTED.send_completions, limits.max_cqe),
            parts: most(Depths::WANTED.parts, limits.max_sge.min(limits.max_sge_rd).max(1)),
        };
        let attr = ibv_srq_attr { max_wr: depths.receives as u32, max_sge: 1, srq_limit: 0 };
        let mut shared = ibv_srq_init_attr { srq_context: null_mut(), attr };
        let raw = context.raw;
        // SAFETY: each object is made from ones that outlive it, here and in `Objects`.
        let objects = unsafe {
            let domain = Owned::new((library.ibv_alloc_pd)(raw), library.ibv_dealloc_pd)?;
            let channel = (library.ibv_create_comp_channel)(raw);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel)?;
            let queue = |depth| create_completions(library, &context, &channel, depth);
            let completions = [queue(depths.send_completions)?, queue(depths.receives)?];
            let receives = is_shared.then(|| (library.ibv_create_srq)(domain.raw, &mut shared));
            let receives =
                receives.map(|it| Owned::new(it, library.ibv_destroy_srq)).transpose()?;
            Objects {
                receives,
                completions,
                channel,
                domain,
                context,
                library,
                number,
                tuning,
                thread_domains: Arc::default(),
            }
        };
        let adapter = Self { objects: Arc::new(objects), port, depths };
        for descriptor in adapter.descriptors() {
            // SAFETY: `adapter` keeps it open.
            let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
            fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(adapter)
    }

    /// `None` for what needs no action.
    ///
    /// # Safety
    ///
    /// The event has not been acknowledged yet.
    unsafe fn interpret(&self, event: *const ibv_async_event) -> Option<Event> {
        use ibv_event_type::*;
        // SAFETY: the kind is read as a number, since a newer library may know more of them. It
        // says which member of the union is set, and an unacknowledged event keeps that alive.
        unsafe {
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            let is = |kinds: &[ibv_event_type]| kinds.iter().any(|&other| other as u32 == kind);
            let words = || string((self.objects.library.ibv_event_type_str)(kind));
            let is_our_port = || (*event).element.port_num == self.objects.number.into();
            if is(&[IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR]) {
                Some(Event::QueueFailed((*(*event).element.qp).qp_num, words()))
            } else if is(&[IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR, IBV_EVENT_DEVICE_FATAL]) {
                Some(Event::Fatal(words()))
            } else if is(&[IBV_EVENT_PORT_ERR]) && is_our_port() {
                Some(Event::PortDown)
            } else {
                (is(&[IBV_EVENT_PORT_ACTIVE]) && is_our_port()).then_some(Event::PortUp)
            }
        }
    }
}

impl Device for Adapter {
    type Region = MemoryRegion;
    type Queue = RcQueue;
    type Datagrams = UdQueue;

    fn port(&self) -> &Port {
        &self.port
    }

    fn is_up(&self) -> bool {
        let Objects { library, context, number, .. } = &*self.objects;
        let mut port = ibv_port_attr::blank();
        // SAFETY: the context is open, and the call fills in the structure that it is given.
        let queried = check(unsafe { (library.ibv_query_port)(context.raw, *number, &mut port) });
        queried.is_ok() && port.state == ibv_port_state::IBV_PORT_ACTIVE
    }

    fn depths(&self) -> Depths {
        self.depths
    }

    unsafe fn register(&self, memory: Range<usize>, access: Access) -> io::Result<MemoryRegion> {
        let flags = access_flags(access, Site::get().relaxed_ordering);
        let Objects { library, domain, .. } = &*self.objects;
        let (start, len) = (ptr::with_exposed_provenance_mut(memory.start), memory.len());
        // SAFETY: the kernel checks the range, and the region keeps the domain alive.
        let region = unsafe {
            let raw =
                (library.ibv_reg_mr_iova2)(domain.raw, start, len, memory.start as u64, flags.0);
            Owned::new(raw, library.ibv_dereg_mr)?
        };
        Ok(MemoryRegion { region, _objects: self.objects.clone() })
    }

    unsafe fn register_dma_buf(
        &self,
        dma_buf: BorrowedFd,
        memory: Range<usize>,
    ) -> io::Result<MemoryRegion> {
        let flags = access_flags(Access::Payload, Site::get().relaxed_ordering).0 as i32;
        let Objects { library, domain, .. } = &*self.objects;
        let register = library.ibv_reg_dmabuf_mr.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the kernel checks the descriptor and the length, and the region keeps the domain alive.
        let region = unsafe {
            let raw = register(
                domain.raw,
                0,
                memory.len(),
                memory.start as u64,
                dma_buf.as_raw_fd(),
                flags,
            );
            Owned::new(raw, library.ibv_dereg_mr)?
        };
        Ok(MemoryRegion { region, _objects: self.objects.clone() })
    }

    fn hides_pinned_pages(&self) -> bool {
        self.objects.library.hides_pinned_pages()
    }

    fn create_queue(&self) -> io::Result<RcQueue> {
        RcQueue::new(&self.objects, self.depths)
    }

    fn create_datagram_queue(&self, partition: u16, depths: [u32; 2]) -> io::Result<UdQueue> {
        UdQueue::new(&self.objects, partition, depths)
    }

    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()> {
        let shared = self.objects.receives.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: each chain lives during the call, and the caller gives up the buffers.
        queue::in_chains(buffers, |it| unsafe {
            ibv_post_srq_recv(shared.raw, it, &mut null_mut())
        })
    }

    #[inline(always)]
    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]> {
        poll(&self.objects.completions[side as usize], room)
    }

    fn arm(&self) -> io::Result<()> {
        self.objects.completions.iter().try_for_each(arm)
    }

    fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        // SAFETY: both objects are alive, and these fields never change.
        unsafe { [(*self.objects.channel.raw).fd, (*self.objects.context.raw).async_fd] }
            .into_iter()
    }

    fn clear_notifications(&self) {
        let Objects { library, channel, .. } = &*self.objects;
        let mut queue = null_mut();
        // SAFETY: the objects are alive, and each notification is acknowledged once.
        unsafe {
            while (library.ibv_get_cq_event)(channel.raw, &mut queue, &mut null_mut()) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }

    fn next_event(&self) -> Option<Event> {
        let Objects { library, context, .. } = &*self.objects;
        let mut event = MaybeUninit::uninit();
        // SAFETY: the objects are alive, and each event is acknowledged once, after its last use.
        unsafe {
            while (library.ibv_get_async_event)(context.raw, event.as_mut_ptr()) == 0 {
                let meaning = self.interpret(event.as_ptr());
                (library.ibv_ack_async_event)(event.as_mut_ptr());
                if meaning.is_some() {
                    return meaning;
                }
            }
        }
        None
    }

    fn describe(&self, status: u32) -> String {
        // SAFETY: it returns a constant string for any number.
        unsafe { string((self.objects.library.ibv_wc_status_str)(status)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_buffers_of_large_messages_have_relaxed_ordering() {
        let all =
            [Access::Local, Access::Shared, Access::Source, Access::Payload, Access::OnDemand];
        let relaxed = ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0;
        let which = |wish| all.map(|access| access_flags(access, wish).0 & relaxed != 0);
        assert_eq!(which(true), [false, false, true, true, true]);
        assert_eq!(which(false), [false; 5]);
    }
}
