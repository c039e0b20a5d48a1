//! A first-in, first-out queue that is searched by tag.
//!
//! It is a doubly linked list in a pool of nodes, so an empty one owns no memory. Once a search has
//! to walk far, the queue also threads its nodes through hash buckets, until it is empty again.

/// A search that passes this many nodes builds the index.
const WALK_LIMIT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(u32);

/// It is beyond the end of any pool.
const NONE: NodeId = NodeId(u32::MAX);

/// The two lists that a node can be on.
const BY_AGE: usize = 0;
const BY_TAG: usize = 1;

/// A node's neighbours, or a list's ends: its first node is `next` and its last `previous`.
#[derive(Clone, Copy)]
struct Links {
    next: NodeId,
    previous: NodeId,
}

impl Default for Links {
    fn default() -> Self {
        Self { next: NONE, previous: NONE }
    }
}

#[derive(Clone, Copy)]
struct Node<T> {
    tag: i32,
    links: [Links; 2],
    value: T,
}

/// Unlike a slab, it does not mark free nodes, so following a link needs no test for that.
pub struct Nodes<T> {
    all: Vec<Node<T>>,
    /// Free nodes are chained by age.
    first_free: NodeId,
}

impl<T> Default for Nodes<T> {
    fn default() -> Self {
        Self { all: Vec::new(), first_free: NONE }
    }
}

impl<T: Copy> Nodes<T> {
    #[inline(always)]
    fn insert(&mut self, tag: i32, value: T) -> NodeId {
        if self.first_free == NONE {
            self.grow(value);
        }
        let id = self.first_free;
        let node = self.node(id);
        (node.tag, node.value) = (tag, value);
        self.first_free = node.links[BY_AGE].next;
        id
    }

    #[cold]
    fn grow(&mut self, value: T) {
        self.first_free = NodeId(self.all.len() as u32);
        self.all.push(Node { tag: 0, links: Default::default(), value });
    }

    /// Its fields stay as they are, but for its next by age.
    #[inline(always)]
    fn free(&mut self, id: NodeId) {
        self.node(id).links[BY_AGE].next = std::mem::replace(&mut self.first_free, id);
    }

    #[inline(always)]
    fn node(&mut self, id: NodeId) -> &mut Node<T> {
        &mut self.all[id.0 as usize]
    }

    #[inline]
    pub fn value(&mut self, id: NodeId) -> &mut T {
        &mut self.node(id).value
    }

    pub fn tag(&self, id: NodeId) -> i32 {
        self.all[id.0 as usize].tag
    }

    /// The neighbour's links, or the list's where there is no neighbour.
    #[inline(always)]
    fn links_or<'a>(&'a mut self, id: NodeId, which: usize, list: &'a mut Links) -> &'a mut Links {
        self.all.get_mut(id.0 as usize).map_or(list, |node| &mut node.links[which])
    }

    #[inline(always)]
    fn append(&mut self, list: &mut Links, which: usize, id: NodeId) {
        let last = std::mem::replace(&mut list.previous, id);
        self.node(id).links[which] = Links { next: NONE, previous: last };
        self.links_or(last, which, list).next = id;
    }

    #[inline(always)]
    fn unlink(&mut self, list: &mut Links, which: usize, Links { next, previous }: Links) {
        self.links_or(previous, which, list).next = next;
        self.links_or(next, which, list).previous = previous;
    }

    #[inline]
    fn walk(&self, list: Links, which: usize) -> impl Iterator<Item = (NodeId, i32)> {
        let mut at = list.next;
        std::iter::from_fn(move || {
            let node = self.all.get(at.0 as usize)?;
            Some((std::mem::replace(&mut at, node.links[which].next), node.tag))
        })
    }
}

struct Index {
    /// Their number is a power of two.
    buckets: Vec<Links>,
}

impl Index {
    /// Consecutive tags get consecutive buckets, which keeps deep queues in cache order.
    fn bucket(&mut self, tag: i32) -> &mut Links {
        let (tag, bits) = (tag as u32, self.buckets.len().ilog2());
        let scattered = (tag >> bits).wrapping_mul(0x9E37_79B1) >> (u32::BITS - bits);
        &mut self.buckets[(tag.wrapping_add(scattered) & ((1 << bits) - 1)) as usize]
    }
}

#[derive(Default)]
pub struct Queue {
    by_age: Links,
    len: u32,
    index: Option<Box<Index>>,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn push<T: Copy>(&mut self, nodes: &mut Nodes<T>, tag: i32, value: T) -> NodeId {
        let id = nodes.insert(tag, value);
        nodes.append(&mut self.by_age, BY_AGE, id);
        self.len += 1;
        match &mut self.index {
            None => {}
            Some(index) if self.len as usize > 2 * index.buckets.len() => self.build_index(nodes),
            Some(index) => nodes.append(index.bucket(tag), BY_TAG, id),
        }
        id
    }

    #[inline(always)]
    pub fn remove<T: Copy>(&mut self, nodes: &mut Nodes<T>, id: NodeId) -> T {
        let (links, value) = (nodes.node(id).links[BY_AGE], nodes.node(id).value);
        nodes.free(id);
        nodes.unlink(&mut self.by_age, BY_AGE, links);
        self.len -= 1;
        if self.index.is_some() {
            self.remove_from_index(nodes, id);
        }
        value
    }

    #[inline(never)]
    fn remove_from_index<T: Copy>(&mut self, nodes: &mut Nodes<T>, id: NodeId) {
        let Node { tag, links, .. } = *nodes.node(id);
        match &mut self.index {
            Some(index) if self.len > 0 => nodes.unlink(index.bucket(tag), BY_TAG, links[BY_TAG]),
            index => *index = None,
        }
    }

    /// Each node's tag and value, oldest first.
    pub fn iter<'a, T: Copy>(&self, nodes: &'a Nodes<T>) -> impl Iterator<Item = (i32, &'a T)> {
        nodes.walk(self.by_age, BY_AGE).map(|(id, tag)| (tag, &nodes.all[id.0 as usize].value))
    }

    /// The oldest node whose tag and value are `wanted`, found by walking.
    pub fn oldest_where<T: Copy>(
        &self,
        nodes: &Nodes<T>,
        wanted: impl Fn(i32, &T) -> bool,
    ) -> Option<NodeId> {
        let wanted = |&(id, tag): &(NodeId, i32)| wanted(tag, &nodes.all[id.0 as usize].value);
        nodes.walk(self.by_age, BY_AGE).find(wanted).map(|(id, _)| id)
    }

    /// The oldest node with either tag. `age` orders two nodes.
    #[inline(always)]
    pub fn oldest_with<T: Copy>(
        &mut self,
        nodes: &mut Nodes<T>,
        tags: [i32; 2],
        age: fn(&T) -> u64,
    ) -> Option<NodeId> {
        let (front, tag) = nodes.walk(self.by_age, BY_AGE).next()?;
        if tag == tags[0] || tag == tags[1] { Some(front) } else { self.search(nodes, tags, age) }
    }

    #[inline(never)]
    fn search<T: Copy>(
        &mut self,
        nodes: &mut Nodes<T>,
        tags: [i32; 2],
        age: fn(&T) -> u64,
    ) -> Option<NodeId> {
        if self.index.is_none() {
            let near = nodes
                .walk(self.by_age, BY_AGE)
                .take(WALK_LIMIT)
                .find(|(_, tag)| tags.contains(tag));
            if near.is_some() || self.len as usize <= WALK_LIMIT {
                return near.map(|(id, _)| id);
            }
            self.build_index(nodes);
        }
        let index = self.index.as_mut()?;
        let oldest_with = |tag| nodes.walk(*index.bucket(tag), BY_TAG).find(|node| node.1 == tag);
        let found = tags.into_iter().filter_map(oldest_with).map(|(id, _)| id);
        found.min_by_key(|id| age(&nodes.all[id.0 as usize].value))
    }

    #[cold]
    fn build_index<T: Copy>(&mut self, nodes: &mut Nodes<T>) {
        let buckets = vec![Links::default(); (self.len as usize).next_power_of_two().max(2)];
        let index = self.index.insert(Box::new(Index { buckets }));
        let mut at = self.by_age.next;
        while at != NONE {
            let Node { tag, links, .. } = *nodes.node(at);
            nodes.append(index.bucket(tag), BY_TAG, at);
            at = links[BY_AGE].next;
        }
    }
}
