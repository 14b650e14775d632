//! Live subscriptions, arranged so that matching a key costs by its depth and not by their number.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use strandlog_model::{Level, Offset, Pattern};

use crate::signal::Signal;

/// The matches that a follower may be behind by before it falls back to the log.
const PENDING: usize = 256;

/// What the append path tells one follower.
#[derive(Debug, Default)]
pub(super) struct Subscription {
    /// Every matching offset from `from` on that the follower has not taken.
    pub pending: RefCell<VecDeque<Offset>>,
    pub from: Cell<Offset>,
    pub changed: Signal,
}

impl Subscription {
    fn push(&self, offset: Offset) {
        let mut pending = self.pending.borrow_mut();
        if pending.is_empty() {
            self.changed.notify();
        } else if pending.len() == PENDING {
            pending.clear();
            self.from.set(offset);
        }
        pending.push_back(offset);
    }
}

/// The ways on from a node, by the text of the next level.
type Branches = HashMap<Box<[u8]>, Trie>;

/// Those whose pattern has reached this point, and the ways on from it.
#[derive(Debug, Default)]
pub(crate) struct Trie {
    /// Their pattern ends here.
    ended: Vec<Rc<Subscription>>,
    /// Their pattern ends with `**`.
    open: Vec<Rc<Subscription>>,
    literals: Branches,
    /// By the length of the prefix, so that a level is looked up once for each length in use.
    prefixes: Vec<(usize, Branches)>,
}

impl Trie {
    pub(super) fn insert(&mut self, pattern: &Pattern, subscription: Rc<Subscription>) {
        let mut node = self;
        for level in pattern.levels().skip(1) {
            node = match level {
                Level::Rest => return node.open.push(subscription),
                Level::Literal(text) => node.literals.entry(text.as_bytes().into()).or_default(),
                Level::Prefix(text) => {
                    let found = node.prefixes.iter().position(|&(len, _)| len == text.len());
                    let at = found.unwrap_or_else(|| {
                        node.prefixes.push((text.len(), HashMap::default()));
                        node.prefixes.len() - 1
                    });
                    node.prefixes[at].1.entry(text.as_bytes().into()).or_default()
                }
            };
        }
        node.ended.push(subscription);
    }

    pub(super) fn remove(&mut self, pattern: &Pattern, subscription: &Rc<Subscription>) {
        self.prune(&pattern.levels().skip(1).collect::<Vec<_>>(), subscription);
    }

    fn prune(&mut self, levels: &[Level<'_>], subscription: &Rc<Subscription>) {
        let stays = |other: &Rc<Subscription>| !Rc::ptr_eq(other, subscription);
        let (children, text) = match levels.first() {
            None => return self.ended.retain(stays),
            Some(Level::Rest) => return self.open.retain(stays),
            Some(Level::Literal(text)) => (&mut self.literals, text.as_bytes()),
            Some(Level::Prefix(text)) => {
                match self.prefixes.iter_mut().find(|(len, _)| *len == text.len()) {
                    Some((_, children)) => (children, text.as_bytes()),
                    None => return,
                }
            }
        };
        if let Some(child) = children.get_mut(text) {
            child.prune(&levels[1..], subscription);
            if child.is_empty() {
                children.remove(text);
            }
        }
        self.prefixes.retain(|(_, children)| !children.is_empty());
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.literals.is_empty()
            && self.prefixes.is_empty()
            && self.ended.is_empty()
            && self.open.is_empty()
    }

    /// Tells those whose pattern matches `key` about its record at `offset`.
    #[inline]
    pub fn publish(&self, key: &[u8], offset: Offset) {
        if !self.is_empty() {
            self.visit(split(key).1, offset);
        }
    }

    /// `rest` is the key's levels after this node's, if it has any.
    fn visit(&self, rest: Option<&[u8]>, offset: Offset) {
        self.open.iter().for_each(|subscription| subscription.push(offset));
        let Some((level, rest)) = rest.map(split) else {
            return self.ended.iter().for_each(|subscription| subscription.push(offset));
        };
        if let Some(child) = self.literals.get(level) {
            child.visit(rest, offset);
        }
        for (len, children) in &self.prefixes {
            if let Some(child) = level.get(..*len).and_then(|prefix| children.get(prefix)) {
                child.visit(rest, offset);
            }
        }
    }

    pub fn wake_all(&self) {
        self.ended.iter().chain(&self.open).for_each(|subscription| subscription.changed.notify());
        let prefixed = self.prefixes.iter().flat_map(|(_, children)| children.values());
        self.literals.values().chain(prefixed).for_each(Self::wake_all);
    }
}

/// The first level, and the others if there are any.
#[inline]
fn split(levels: &[u8]) -> (&[u8], Option<&[u8]>) {
    match levels.iter().position(|&byte| byte == b'/') {
        Some(slash) => (&levels[..slash], Some(&levels[slash + 1..])),
        None => (levels, None),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn the_trie_matches_as_the_patterns_do(
            patterns in vec(r"t(/([ab]{1,2}|[ab]{0,2}\*)){0,2}(/\*\*)?", 1..12),
            keys in vec("t(/[ab]{1,2}){0,3}", 1..20),
        ) {
            let mut trie = Trie::default();
            let followers: Vec<(Pattern, Rc<Subscription>)> =
                patterns.iter().map(|text| (text.parse().unwrap(), Rc::default())).collect();
            followers.iter().for_each(|(pattern, follower)| trie.insert(pattern, follower.clone()));
            for (offset, key) in keys.iter().enumerate() {
                trie.publish(key.as_bytes(), Offset(offset as u64));
            }
            for (pattern, follower) in &followers {
                let matching = (0..keys.len()).filter(|&at| pattern.matches(&keys[at]));
                prop_assert!(matching.eq(follower.pending.borrow().iter().map(|at| at.0 as usize)));
                trie.remove(pattern, follower);
            }
            prop_assert!(trie.is_empty());
        }
    }
}
