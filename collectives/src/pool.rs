//! Keeps the memory of one call for the next.

use ferrule_engine::Lock;

const MOST_KEPT: usize = 16;

pub struct Pool<T>(Lock<Vec<T>>);

impl<T: Default> Pool<T> {
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    #[inline]
    pub fn take(&self) -> T {
        self.0.lock().pop().unwrap_or_default()
    }

    #[inline]
    pub fn give_back(&self, item: T) {
        let mut kept = self.0.lock();
        if kept.len() < MOST_KEPT {
            kept.push(item);
        }
    }
}
