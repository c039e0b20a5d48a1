//! A transport's state for each of its links.

use std::ops::{Index, IndexMut};

use crate::LinkId;

/// An array by link id. Links of other transports cost one word each.
pub(crate) struct LinkMap<T>(Vec<Option<Box<T>>>);

impl<T> LinkMap<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn insert(&mut self, id: LinkId, link: T) {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        self.0[id.index()] = Some(Box::new(link));
    }

    #[inline(always)]
    pub fn get(&self, id: LinkId) -> Option<&T> {
        self.0.get(id.index())?.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut T> {
        self.0.get_mut(id.index())?.as_deref_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (LinkId, &mut T)> {
        let places = self.0.iter_mut().zip(0..);
        places.filter_map(|(link, index)| Some((LinkId(index), link.as_deref_mut()?)))
    }

    pub fn remove(&mut self, id: LinkId) -> Box<T> {
        self.0[id.index()].take().expect("the link is attached")
    }
}

impl<T> Index<LinkId> for LinkMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: LinkId) -> &T {
        self.0[id.index()].as_ref().expect("the link is attached")
    }
}

impl<T> IndexMut<LinkId> for LinkMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: LinkId) -> &mut T {
        self.0[id.index()].as_mut().expect("the link is attached")
    }
}
