//! Types nest thousands deep, and a thread's stack may be small, so nothing recurses over them.
#![forbid(unsafe_code)]

use std::collections::HashSet;

/// `root` and all that it is made of, each once and after its own parts.
pub fn post_order<'a, T, I: Iterator<Item = &'a T>>(
    root: &'a T,
    identity: impl Fn(&T) -> usize,
    parts: impl Fn(&'a T) -> I,
) -> Vec<&'a T> {
    let (mut order, mut seen, mut path) = (Vec::new(), HashSet::new(), vec![(root, parts(root))]);
    while let Some((node, rest)) = path.last_mut() {
        match rest.find(|part| seen.insert(identity(part))) {
            Some(part) => path.push((part, parts(part))),
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order
}
