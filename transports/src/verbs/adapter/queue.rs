//! A reliable connection's queue pair, and what it has in common with one for datagrams.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use nix::errno::Errno;
use rdma_mummy_sys::ibv_qp_attr_mask as Mask;
use rdma_mummy_sys::*;
use smallvec::SmallVec;

use super::library::{Blank, Owned, check};
use super::thread_domain::ThreadDomain;
use super::{Objects, REMOTE_ACCESS};
use crate::verbs::device::{Depths, Local, MOST_PARTS, Queue, RemoteOp, Side, Verb, Work};
use crate::verbs::pool::BATCH;
use crate::verbs::route::PathRecord;
use crate::verbs::site::Site;

/// Verbs has no query for the inline limit, so we ask for less until the device agrees. With the
/// first, a write fills the 256 bytes that mlx5 hands over at once. Then come irdma's and bnxt_re's.
const INLINE_WISHES: [u32; 5] = [220, 101, 96, 28, 0];

/// For a receiver that is not ready, as it may be for as long as it computes.
const RETRY_FOR_EVER: u8 = 7;

/// The code for 0.64 ms, which a sender waits when we are out of receive buffers.
const NOT_READY_PAUSE: u8 = 12;

pub struct RcQueue {
    pair: Owned<ibv_qp>,
    _thread_domain: Option<ThreadDomain>,
    objects: Arc<Objects>,
    max_inline: usize,
}

#[inline(always)]
pub fn scatter(local: Local) -> ibv_sge {
    ibv_sge { addr: local.address as u64, length: local.len, lkey: local.key }
}

/// Gives `post` these receives as chains of work requests.
pub fn in_chains(
    buffers: impl Iterator<Item = (u64, Local)>,
    mut post: impl FnMut(*mut ibv_recv_wr) -> i32,
) -> io::Result<()> {
    let mut buffers = buffers.peekable();
    while buffers.peek().is_some() {
        let mut chain = [const { MaybeUninit::uninit() }; BATCH];
        let mut next = null_mut();
        for (place, (wr_id, local)) in chain.iter_mut().zip(&mut buffers) {
            let (request, part) = place.write((ibv_recv_wr::blank(), scatter(local)));
            *request = ibv_recv_wr { wr_id, next, sg_list: part, num_sge: 1 };
            next = request;
        }
        check(post(next))?;
    }
    Ok(())
}

/// `part` is the work's memory, and must outlive the request.
#[inline(always)]
pub fn send_request(work: Work, part: &mut ibv_sge) -> ibv_send_wr {
    let flag = |on: bool, flag: ibv_send_flags| if on { flag.0 } else { 0 };
    ibv_send_wr {
        wr_id: work.id,
        sg_list: part,
        // On mlx5 a part of length zero means 2 GiB.
        num_sge: (work.local.len != 0).into(),
        opcode: ibv_wr_opcode::IBV_WR_SEND,
        send_flags: flag(work.inline, ibv_send_flags::IBV_SEND_INLINE)
            | flag(work.signalled, ibv_send_flags::IBV_SEND_SIGNALED),
        ..Blank::blank()
    }
}

/// Makes a queue pair of these depths, and says how much it takes inline.
///
/// # Safety
///
/// The domain and all that the wish names must outlive it.
pub(super) unsafe fn create_pair(
    Objects { library, .. }: &Objects,
    domain: *mut ibv_pd,
    wish: impl Fn() -> ibv_qp_init_attr,
    [max_send_wr, max_recv_wr]: [u32; 2],
    max_send_sge: u32,
) -> io::Result<(Owned<ibv_qp>, usize)> {
    let create = |max_inline_data| {
        let max_recv_sge = (max_recv_wr != 0).into();
        let cap =
            ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data };
        let mut wish = ibv_qp_init_attr { cap, ..wish() };
        // bnxt_re refuses without setting it, and an old error would mislead the user.
        Errno::clear();
        // SAFETY: the caller's promise.
        let pair = unsafe {
            Owned::new((library.ibv_create_qp)(domain, &mut wish), library.ibv_destroy_qp)?
        };
        Ok((pair, wish.cap.max_inline_data.min(max_inline_data) as usize))
    };
    let [first, rest @ ..] = INLINE_WISHES;
    rest.into_iter().fold(create(first), |made, less| made.or_else(|_| create(less)))
}

pub(super) fn enter(
    objects: &Objects,
    pair: &Owned<ibv_qp>,
    state: u32,
    attributes: ibv_qp_attr,
    mask: Mask,
) -> io::Result<()> {
    let mut attributes = ibv_qp_attr { qp_state: state, ..attributes };
    let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
    // SAFETY: the pair is alive.
    check(unsafe { (objects.library.ibv_modify_qp)(pair.raw, &mut attributes, mask) })
}

impl RcQueue {
    pub(super) fn new(objects: &Arc<Objects>, depths: Depths) -> io::Result<Self> {
        let thread_domain = ThreadDomain::new(objects);
        let domain =
            thread_domain.as_ref().map_or(objects.domain.raw, ThreadDomain::protection_domain);
        let wish = || ibv_qp_init_attr {
            send_cq: objects.completions[Side::Send as usize].raw,
            recv_cq: objects.completions[Side::Receive as usize].raw,
            srq: objects.receives.as_ref().map_or(null_mut(), |shared| shared.raw),
            qp_type: ibv_qp_type::IBV_QPT_RC,
            ..Blank::blank()
        };
        let (parts, depths) = (depths.parts as u32, [depths.sends, depths.own_receives as u32]);
        // SAFETY: `self` keeps the domain and `objects` alive for longer.
        let (pair, max_inline) = unsafe { create_pair(objects, domain, wish, depths, parts)? };
        Ok(Self { pair, _thread_domain: thread_domain, objects: objects.clone(), max_inline })
    }

    fn enter(&mut self, state: u32, attributes: ibv_qp_attr, mask: Mask) -> io::Result<()> {
        enter(&self.objects, &self.pair, state, attributes, mask)
    }

    /// # Safety
    ///
    /// The request's list is valid, and its memory is as [`Queue::post`] needs it.
    #[inline(always)]
    unsafe fn submit(&mut self, mut request: ibv_send_wr, verb: Verb) -> io::Result<()> {
        if let Verb::Remote(op, remote) = verb {
            request.wr = wr_t { rdma: rdma_t { remote_addr: remote.address, rkey: remote.key } };
            request.opcode = match op {
                RemoteOp::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
                RemoteOp::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            };
        }
        // SAFETY: the request lives during the call, and the caller vouches for its memory.
        check(unsafe { ibv_post_send(self.pair.raw, &mut request, &mut null_mut()) })
    }
}

impl Queue for RcQueue {
    fn number(&self) -> u32 {
        // SAFETY: the pair is alive, and its number never changes.
        unsafe { (*self.pair.raw).qp_num }
    }

    fn max_inline(&self) -> usize {
        self.max_inline
    }

    fn connect(&mut self, path: &PathRecord) -> io::Result<()> {
        let (site, tuning) = (Site::get(), &self.objects.tuning);
        let attributes = ibv_qp_attr {
            ah_attr: self.objects.address(path),
            port_num: self.objects.number,
            pkey_index: path.partition,
            qp_access_flags: REMOTE_ACCESS.0,
            path_mtu: (path.mtu / 128).max(2).ilog2(),
            dest_qp_num: path.queue,
            rq_psn: path.first_received,
            sq_psn: path.first_sent,
            max_rd_atomic: path.max_reads,
            max_dest_rd_atomic: path.max_reads,
            min_rnr_timer: NOT_READY_PAUSE,
            timeout: site.ack_timeout,
            retry_cnt: tuning.retries,
            rnr_retry: RETRY_FOR_EVER,
            ..Blank::blank()
        };
        // Each step must name exactly these, as `ibv_modify_qp(3)` lists them.
        let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let receiving = (Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN)
            | (Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
        let sending = (Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_TIMEOUT)
            | (Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY);
        self.enter(ibv_qp_state::IBV_QPS_INIT, ibv_qp_attr { ..attributes }, init)?;
        self.enter(ibv_qp_state::IBV_QPS_RTR, ibv_qp_attr { ..attributes }, receiving)?;
        self.enter(ibv_qp_state::IBV_QPS_RTS, attributes, sending)
    }

    fn writes_in_order(&self) -> bool {
        self.objects.library.ibv_query_qp_data_in_order.is_some_and(|query| {
            // SAFETY: the pair is alive.
            unsafe { query(self.pair.raw, ibv_wr_opcode::IBV_WR_RDMA_WRITE, 0) == 1 }
        })
    }

    #[inline(always)]
    unsafe fn post(&mut self, work: Work) -> io::Result<()> {
        let mut part = scatter(work.local);
        // SAFETY: the part outlives the call, and the caller vouches for its memory.
        unsafe { self.submit(send_request(work, &mut part), work.verb) }
    }

    unsafe fn post_list(&mut self, id: u64, verb: Verb, parts: &[Local]) -> io::Result<()> {
        let mut list: SmallVec<[_; MOST_PARTS]> = parts.iter().copied().map(scatter).collect();
        let request = ibv_send_wr {
            wr_id: id,
            sg_list: list.as_mut_ptr(),
            num_sge: list.len() as i32,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Blank::blank()
        };
        // SAFETY: the list outlives the call, and the caller vouches for its memory.
        unsafe { self.submit(request, verb) }
    }

    unsafe fn post_receives(
        &mut self,
        buffers: impl Iterator<Item = (u64, Local)>,
    ) -> io::Result<()> {
        // SAFETY: each chain lives during the call, and the caller gives up the buffers.
        in_chains(buffers, |chain| unsafe { ibv_post_recv(self.pair.raw, chain, &mut null_mut()) })
    }

    fn halt(&mut self) {
        // It fails only if the device is dead, and then nothing moves either.
        let _ = self.enter(ibv_qp_state::IBV_QPS_ERR, Blank::blank(), Mask(0));
    }
}
