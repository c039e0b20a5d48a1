//! Who sleeps, and whether anything has happened that they must hear of. It is under the engine's
//! lock.

#[derive(Default)]
pub struct Sleepers {
    /// Threads that sleep or are about to, the service thread among them.
    count: u32,
    has_leader: bool,
    /// The service thread sleeps on the armed transports.
    has_service: bool,
    has_news: bool,
}

impl Sleepers {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.count != 0
    }

    pub fn has_leader(&self) -> bool {
        self.has_leader
    }

    /// Notes whether something has changed that a sleeper may be waiting for.
    #[inline(always)]
    pub fn note(&mut self, is_news: bool) {
        self.has_news |= is_news;
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Adds a thread of the program's, which will look at its condition again before it sleeps.
    /// Returns whether it leads.
    pub fn add(&mut self) -> bool {
        self.has_news &= self.any();
        self.count += 1;
        !std::mem::replace(&mut self.has_leader, true)
    }

    pub fn remove(&mut self, leads: bool) {
        self.count -= 1;
        self.has_leader &= !leads;
    }

    pub fn add_service(&mut self) {
        (self.count, self.has_service) = (self.count + 1, true);
    }

    /// Whether it was among them.
    pub fn remove_service(&mut self) -> bool {
        self.count -= u32::from(self.has_service);
        std::mem::take(&mut self.has_service)
    }
}
