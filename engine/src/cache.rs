//! A bounded cache that keeps what was used lately.

use std::hash::Hash;

use foldhash::fast::FixedState;

/// A hash map whose order is the same in every run, as a simulation needs.
/// Its keys are ids and offsets, which no client picks.
pub(crate) type Map<K, V> = std::collections::HashMap<K, V, FixedState>;

/// Two generations: when the young one fills half the capacity, the old one goes.
pub(crate) struct Cache<K, V> {
    young: Map<K, (V, usize)>,
    old: Map<K, (V, usize)>,
    young_cost: usize,
    old_cost: usize,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { young: Map::default(), old: Map::default(), young_cost: 0, old_cost: 0, capacity }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// What its entries cost, at most.
    pub fn cost(&self) -> usize {
        self.young_cost + self.old_cost
    }

    pub fn get(&mut self, key: K) -> Option<V> {
        if let Some((value, _)) = self.young.get(&key) {
            return Some(value.clone());
        }
        let (value, cost) = self.old.remove(&key)?;
        self.old_cost -= cost;
        self.insert(key, value.clone(), cost);
        Some(value)
    }

    pub fn insert(&mut self, key: K, value: V, cost: usize) {
        if self.young_cost + cost > self.capacity / 2 {
            self.old = std::mem::take(&mut self.young);
            self.old_cost = std::mem::take(&mut self.young_cost);
        }
        self.young_cost += cost;
        self.young.insert(key, (value, cost));
    }

    /// Whether it has never had to forget, and would not have to for `cost` more.
    pub fn has_room(&self, cost: usize) -> bool {
        self.old.is_empty() && self.young_cost + cost <= self.capacity / 2
    }

    pub fn remove(&mut self, key: &K) {
        self.young.remove(key);
        self.old.remove(key);
    }
}
