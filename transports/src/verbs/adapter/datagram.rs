//! A queue pair for unreliable datagrams, with completion queues of its own.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_mummy_sys::ibv_qp_attr_mask as Mask;
use rdma_mummy_sys::*;

use super::library::{Blank, Owned, check};
use super::queue::{create_pair, enter, in_chains, send_request};
use super::{Objects, poll};
use crate::verbs::device::{Completion, DatagramQueue, Local, Side, Work};
use crate::verbs::route::PathRecord;

/// Both ends must have the same. Those with the top bit set are for privileged users.
const QUEUE_KEY: u32 = 0x4665_7272;

/// In the order in which they must be destroyed.
pub struct UdQueue {
    pair: Owned<ibv_qp>,
    /// By [`Side`].
    completions: [Owned<ibv_cq>; 2],
    objects: Arc<Objects>,
    max_inline: usize,
}

pub struct AddressHandle {
    handle: Owned<ibv_ah>,
    _objects: Arc<Objects>,
}

impl UdQueue {
    pub(super) fn new(
        objects: &Arc<Objects>,
        partition: u16,
        depths: [u32; 2],
    ) -> io::Result<Self> {
        // SAFETY: `self` keeps `objects` alive for longer.
        let queue = |depth| unsafe {
            super::create_completions(objects.library, &objects.context, &objects.channel, depth)
        };
        let completions = [queue(depths[0] as usize)?, queue(depths[1] as usize)?];
        let wish = || ibv_qp_init_attr {
            send_cq: completions[Side::Send as usize].raw,
            recv_cq: completions[Side::Receive as usize].raw,
            qp_type: ibv_qp_type::IBV_QPT_UD,
            ..Blank::blank()
        };
        // SAFETY: as above.
        let (pair, max_inline) =
            unsafe { create_pair(objects, objects.domain.raw, wish, depths, 1)? };
        let attributes = || ibv_qp_attr {
            port_num: objects.number,
            pkey_index: partition,
            qkey: QUEUE_KEY,
            ..Blank::blank()
        };
        // Each step must name exactly these, as `ibv_modify_qp(3)` lists them.
        for (state, mask) in [
            (
                ibv_qp_state::IBV_QPS_INIT,
                Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY,
            ),
            (ibv_qp_state::IBV_QPS_RTR, Mask(0)),
            (ibv_qp_state::IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN),
        ] {
            enter(objects, &pair, state, attributes(), mask)?;
        }
        Ok(Self { pair, completions, objects: objects.clone(), max_inline })
    }
}

impl DatagramQueue for UdQueue {
    type Address = AddressHandle;

    fn number(&self) -> u32 {
        // SAFETY: the pair is alive, and its number never changes.
        unsafe { (*self.pair.raw).qp_num }
    }

    fn max_inline(&self) -> usize {
        self.max_inline
    }

    fn resolve(&self, path: &PathRecord) -> io::Result<AddressHandle> {
        let (Objects { library, domain, .. }, mut address) =
            (&*self.objects, self.objects.address(path));
        // SAFETY: the handle keeps the domain alive.
        let handle = unsafe {
            Owned::new((library.ibv_create_ah)(domain.raw, &mut address), library.ibv_destroy_ah)?
        };
        Ok(AddressHandle { handle, _objects: self.objects.clone() })
    }

    unsafe fn post(&self, work: Work, to: &AddressHandle, queue: u32) -> io::Result<()> {
        let mut part = super::queue::scatter(work.local);
        let ud = ud_t { ah: to.handle.raw, remote_qpn: queue, remote_qkey: QUEUE_KEY };
        let mut request = ibv_send_wr { wr: wr_t { ud }, ..send_request(work, &mut part) };
        // SAFETY: the request lives during the call, and the caller vouches for the rest.
        check(unsafe { ibv_post_send(self.pair.raw, &mut request, &mut null_mut()) })
    }

    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()> {
        // SAFETY: each chain lives during the call, and the caller gives up the buffers.
        in_chains(buffers, |chain| unsafe { ibv_post_recv(self.pair.raw, chain, &mut null_mut()) })
    }

    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]> {
        poll(&self.completions[side as usize], room)
    }

    fn arm(&self) -> io::Result<()> {
        self.completions.iter().try_for_each(super::arm)
    }
}
