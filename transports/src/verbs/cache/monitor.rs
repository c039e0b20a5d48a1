//! Learns from the kernel, by `userfaultfd`, when watched pages are unmapped, moved or dropped.
//!
//! The thread that makes such a change waits in the kernel until our thread has read the event.
//! It may hold any lock, `malloc`'s included, so our thread never allocates or locks. A mapping can
//! have only one watcher, so the process has one monitor, and each cache subscribes to it.
//!
//! A second thread, the *notifier*, tells the subscribers. It may allocate and lock, since nobody
//! waits for it in the kernel.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use memmap2::MmapMut;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

/// The parts of `<linux/userfaultfd.h>` that we use. Each argument is an array of `__u64`.
mod uffd {
    pub const USER_MODE_ONLY: i32 = 1;
    pub const API: u64 = 0xaa;
    /// `EVENT_REMAP`, `EVENT_REMOVE` and `EVENT_UNMAP`.
    pub const FEATURES: u64 = 1 << 2 | 1 << 3 | 1 << 6;
    pub const MODE_WRITE_PROTECT: u64 = 1 << 1;
    pub const DONT_WAKE: u64 = 1 << 1;
    pub const ZERO_DONT_WAKE: u64 = 1;
    pub const EVENT_REMAP: u8 = 0x14;

    nix::ioctl_readwrite!(api, 0xaa, 0x3f, [u64; 3]);
    nix::ioctl_readwrite!(register, 0xaa, 0x00, [u64; 4]);
    nix::ioctl_readwrite!(zero_page, 0xaa, 0x04, [u64; 4]);
    nix::ioctl_readwrite!(write_protect, 0xaa, 0x06, [u64; 3]);
}

/// With more changes than this unread, everything counts as changed.
const BACKLOG: usize = 1024;

/// How often to let another thread finish a change before a transfer does without the cache.
const PATIENCE: usize = 16;

/// Long enough for our thread to be given the core, which a yield does not ensure.
const NAP: Duration = Duration::from_micros(50);

/// The notifier's rest after a round, so that a program that frees all the time seldom wakes it.
const REST: Duration = Duration::from_millis(5);

pub fn page_size() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

struct Changes {
    queue: ArrayQueue<Range<usize>>,
    overflowed: AtomicBool,
}

impl Changes {
    fn new() -> Self {
        Self { queue: ArrayQueue::new(BACKLOG), overflowed: AtomicBool::new(false) }
    }

    fn push(&self, changed: Range<usize>) {
        if self.queue.push(changed).is_err() {
            self.overflowed.store(true, SeqCst);
        }
    }

    fn pop(&self) -> Option<Range<usize>> {
        self.overflowed.swap(false, SeqCst).then_some(0..usize::MAX).or_else(|| self.queue.pop())
    }
}

struct Subscriber {
    changes: Changes,
    on_change: Box<dyn Fn() + Send + Sync>,
}

struct Monitor {
    descriptor: OwnedFd,
    /// A watched page of our own. Probing the program's would split its huge pages.
    probe: MmapMut,
    /// An event may have left the kernel that is not in `changes` yet.
    busy: AtomicBool,
    /// The program has closed the descriptor, so our thread has ended.
    stopped: AtomicBool,
    changes: Changes,
    /// Never locked by our thread: subscribers pass changes on to each other.
    subscribers: Mutex<Vec<Weak<Subscriber>>>,
}

static MONITOR: LazyLock<Result<Arc<Monitor>, Errno>> = LazyLock::new(Monitor::start);

static INHERITED: AtomicI32 = AtomicI32::new(-1);

/// A child that kept the descriptor would keep our mappings watched, with nobody reading.
extern "C" fn close_in_child() {
    // SAFETY: nothing in the child uses the descriptor, and the swap closes it only once.
    unsafe { libc::close(INHERITED.swap(-1, SeqCst)) };
}

impl Monitor {
    fn start() -> Result<Arc<Self>, Errno> {
        let errno = |error: io::Error| Errno::try_from(error).unwrap_or(Errno::ENOMEM);
        let open = |flags: i32| {
            let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK;
            // SAFETY: the call takes no pointer.
            Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) })
        };
        // Linux before 5.11 lacks the flag, and needs none.
        let raw = open(uffd::USER_MODE_ONLY).or_else(|error| open(0).map_err(|_| error))? as i32;
        // SAFETY: it is new, so nothing else owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(raw) };
        // SAFETY: the argument is a `uffdio_api`.
        unsafe { uffd::api(raw, &mut [uffd::API, uffd::FEATURES, 0])? };
        let monitor = Arc::new(Self {
            descriptor,
            probe: MmapMut::map_anon(page_size()).map_err(errno)?,
            busy: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            changes: Changes::new(),
            subscribers: Mutex::default(),
        });

        let shared = monitor.clone();
        let notifier = ferrule_base::spawn_thread("ferrule-unpin", move || shared.notify());
        let notifier = notifier.map_err(errno)?.thread().clone();
        let (shared, (started, has_started)) = (monitor.clone(), std::sync::mpsc::channel::<()>());
        let run = move || {
            drop(started);
            shared.run(&notifier);
        };
        ferrule_base::spawn_thread("ferrule-unmaps", run).map_err(errno)?;
        // A thread allocates as it starts, so nothing may be watched until then.
        let _ = has_started.recv();

        INHERITED.store(raw, SeqCst);
        // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) };
        let probe = monitor.probe.as_ptr_range();
        monitor.watch(probe.start.addr()..probe.end.addr())?;
        Ok(monitor)
    }

    fn run(&self, notifier: &Thread) {
        loop {
            let mut readable = [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut readable, PollTimeout::NONE);
            self.busy.store(true, SeqCst);
            // A `uffd_msg`: the kind in the first byte, and then three words.
            let mut message = [[0; 8]; 4];
            let read = nix::unistd::read(&self.descriptor, message.as_flattened_mut());
            let [_, from, to, len] = message.map(|word| u64::from_ne_bytes(word) as usize);
            match (read, message[0][0]) {
                (Ok(_), uffd::EVENT_REMAP) => self.changes.push(from..from + len),
                (Ok(_), _) => self.changes.push(from..to),
                (Err(Errno::EAGAIN | Errno::EINTR), _) => {}
                // We stay busy, so nothing is trusted.
                (Err(_), _) => return self.stopped.store(true, SeqCst),
            }
            self.busy.store(false, SeqCst);
            // This is a store and a futex call.
            notifier.unpark();
        }
    }

    fn notify(&self) {
        loop {
            std::thread::park();
            // A subscriber takes its own lock, and then this one.
            let subscribers = self.subscribers.lock().clone();
            subscribers.iter().filter_map(Weak::upgrade).for_each(|it| (it.on_change)());
            std::thread::sleep(REST);
        }
    }

    /// Protects nothing, so no access ever faults. In the other mode the program's `read` would.
    fn watch(&self, pages: Range<usize>) -> Result<(), Errno> {
        let mut request = [pages.start as u64, pages.len() as u64, uffd::MODE_WRITE_PROTECT, 0];
        // SAFETY: the argument is a `uffdio_register`.
        unsafe { uffd::register(self.descriptor.as_raw_fd(), &mut request) }.map(drop)
    }

    /// Another thread can be given an unmapped address before the event is read. Until it is
    /// read the probe fails, and from before then until it is queued, we are busy.
    fn is_settled(&self) -> bool {
        let (start, len) = (self.probe.as_ptr().addr() as u64, self.probe.len() as u64);
        let mut request = [start, len, uffd::DONT_WAKE];
        // SAFETY: the argument is a `uffdio_writeprotect`, and it lifts a protection never set.
        let probed = unsafe { uffd::write_protect(self.descriptor.as_raw_fd(), &mut request) };
        probed.is_ok() && self.await_queueing()
    }

    /// False if our thread has ended. Otherwise it needs only a moment of a core, which the thread
    /// whose change it has just read often takes from it.
    fn await_queueing(&self) -> bool {
        let mut yields = 0..PATIENCE;
        while self.busy.load(SeqCst) {
            if self.stopped.load(SeqCst) {
                return false;
            }
            match yields.next() {
                Some(_) => std::thread::yield_now(),
                None => std::thread::sleep(NAP),
            }
        }
        true
    }
}

/// One cache's view of the monitor.
pub struct Subscription {
    monitor: &'static Monitor,
    subscriber: Arc<Subscriber>,
}

impl Subscription {
    /// The notifier runs `on_change` soon after each change.
    pub fn new(on_change: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let monitor = MONITOR.as_deref().map_err(|&errno| errno)?;
        let subscriber =
            Arc::new(Subscriber { changes: Changes::new(), on_change: Box::new(on_change) });
        let mut subscribers = monitor.subscribers.lock();
        subscribers.retain(|other| other.strong_count() > 0);
        subscribers.push(Arc::downgrade(&subscriber));
        Ok(Self { monitor, subscriber })
    }

    /// Whether the program has closed the monitor's descriptor.
    pub fn has_ended(&self) -> bool {
        self.monitor.stopped.load(SeqCst)
    }

    pub fn watch(&self, mappings: Range<usize>) -> io::Result<()> {
        Ok(self.monitor.watch(mappings)?)
    }

    /// Whether `pages`, which were pinned while watched, still lie in one watched mapping.
    ///
    /// The kernel checks just that before it fills holes with zeros, and stops at the first page
    /// that is there. Lifting a write protection would tell too, but visits every page.
    pub fn watches(&self, pages: Range<usize>) -> bool {
        let mut request = [pages.start as u64, pages.len() as u64, uffd::ZERO_DONT_WAKE, 0];
        // SAFETY: the argument is a `uffdio_zeropage`, and a hole reads as zeros anyway.
        let filled = unsafe { uffd::zero_page(self.monitor.descriptor.as_raw_fd(), &mut request) };
        matches!(filled, Ok(_) | Err(Errno::EEXIST))
    }

    /// After true, `next_change` yields every change that was made before this call.
    pub fn settle(&self) -> bool {
        (0..PATIENCE).any(|_| {
            let settled = self.monitor.is_settled();
            if !settled {
                std::thread::yield_now();
            }
            settled
        })
    }

    pub fn next_change(&self) -> Option<Range<usize>> {
        let subscribers = self.monitor.subscribers.lock();
        while let Some(changed) = self.monitor.changes.pop() {
            subscribers
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|it| it.changes.push(changed.clone()));
        }
        self.subscriber.changes.pop()
    }
}
