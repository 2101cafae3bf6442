//! A queue searched for its oldest match: a list while it is short, and a tree when it is long.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A scan of this many entries costs about as much as one look-up in the tree.
const SHORT: usize = 16;

/// A sender and a tag, where `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub source: Option<usize>,
    pub tag: Option<u64>,
}

impl Pattern {
    /// Whether a receive with one of these patterns takes a message with the other.
    #[inline]
    fn meets(self, other: Self) -> bool {
        self.source.zip(other.source).is_none_or(|(ours, theirs)| ours == theirs)
            && self.tag.zip(other.tag).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// The patterns of the receives that take a message with this one.
    fn with_wildcards(self) -> [Self; 4] {
        let Self { source, tag } = self;
        [(source, tag), (source, None), (None, tag), (None, None)]
            .map(|(source, tag)| Self { source, tag })
    }
}

pub(super) trait Queued {
    /// Receives may have wildcards, and are searched for by message. Messages have none, and are
    /// searched for by receive.
    const IS_RECEIVE: bool;

    fn pattern(&self) -> Pattern;

    /// The entry's place in line: unique, and lower for older entries.
    fn number(&self) -> u64;
}

/// At most one of `list` and `tree` has entries.
pub(super) struct Queue<T> {
    list: VecDeque<T>,
    tree: BTreeMap<u64, T>,
    index: BTreeSet<(Pattern, u64)>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { list: VecDeque::new(), tree: BTreeMap::new(), index: BTreeSet::new() }
    }
}

impl<T: Queued> Queue<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.tree.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.list.iter().chain(self.tree.values())
    }

    #[inline]
    pub fn insert(&mut self, entry: T) {
        let is_newest = self.list.back().is_none_or(|last| last.number() < entry.number());
        if self.tree.is_empty() && self.list.len() < SHORT && is_newest {
            self.list.push_back(entry);
        } else {
            self.insert_in_tree(entry);
        }
    }

    #[inline(never)]
    fn insert_in_tree(&mut self, entry: T) {
        for entry in self.list.drain(..).chain([entry]) {
            self.index.extend(Self::keys(&entry));
            self.tree.insert(entry.number(), entry);
        }
    }

    fn keys(entry: &T) -> impl Iterator<Item = (Pattern, u64)> + use<T> {
        let (patterns, number) = (entry.pattern().with_wildcards(), entry.number());
        patterns
            .into_iter()
            .take(if T::IS_RECEIVE { 1 } else { 4 })
            .map(move |pattern| (pattern, number))
    }

    /// Takes out the oldest entry that matches `pattern`.
    #[inline]
    pub fn take(&mut self, pattern: Pattern) -> Option<T> {
        if self.tree.is_empty() {
            return match self.list.iter().position(|entry| entry.pattern().meets(pattern))? {
                0 => self.list.pop_front(),
                at => self.list.remove(at),
            };
        }
        self.remove(self.oldest_in_tree(pattern)?)
    }

    pub fn peek(&self, pattern: Pattern) -> Option<&T> {
        let in_list = self.list.iter().find(|entry| entry.pattern().meets(pattern));
        in_list.or_else(|| self.tree.get(&self.oldest_in_tree(pattern)?))
    }

    /// The messages that a receive with `pattern` would take, oldest first.
    pub fn matching(&self, pattern: Pattern) -> impl Iterator<Item = &T> {
        let in_tree = self
            .index
            .range((pattern, 0)..=(pattern, u64::MAX))
            .map(|(_, number)| &self.tree[number]);
        self.list.iter().filter(move |entry| entry.pattern().meets(pattern)).chain(in_tree)
    }

    #[inline(never)]
    fn oldest_in_tree(&self, pattern: Pattern) -> Option<u64> {
        let keys = pattern.with_wildcards().into_iter().take(if T::IS_RECEIVE { 4 } else { 1 });
        keys.filter_map(|key| Some(self.index.range((key, 0)..=(key, u64::MAX)).next()?.1)).min()
    }

    #[inline(never)]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        if let Some(at) = self.list.iter().position(|entry| entry.number() == number) {
            return self.list.remove(at);
        }
        let entry = self.tree.remove(&number)?;
        for key in Self::keys(&entry) {
            self.index.remove(&key);
        }
        Some(entry)
    }

    /// Takes out the entries that `wanted` picks, oldest first.
    pub fn extract(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let numbers: Vec<u64> = self.iter().filter(|entry| wanted(entry)).map(T::number).collect();
        numbers.into_iter().filter_map(|number| self.remove(number)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Entry<const IS_RECEIVE: bool>(Pattern, u64);

    impl<const IS_RECEIVE: bool> Queued for Entry<IS_RECEIVE> {
        const IS_RECEIVE: bool = IS_RECEIVE;

        fn pattern(&self) -> Pattern {
            self.0
        }

        fn number(&self) -> u64 {
            self.1
        }
    }

    /// Each step is: whether it inserts, a source, a tag, and which wildcard form to use.
    fn agrees_with_a_scan<const IS_RECEIVE: bool>(steps: &[(bool, usize, u64, usize)]) {
        let (mut queue, mut model) = (Queue::default(), Vec::new());
        for (&(inserts, source, tag, form), number) in steps.iter().zip(0..) {
            let forms = Pattern { source: Some(source), tag: Some(tag) }.with_wildcards();
            let pattern = forms[if inserts == IS_RECEIVE { form } else { 0 }];
            if inserts {
                queue.insert(Entry::<IS_RECEIVE>(pattern, number));
                model.push(Entry(pattern, number));
            } else {
                let oldest = model
                    .iter()
                    .position(|entry| entry.0.meets(pattern))
                    .map(|at| model.remove(at));
                assert_eq!(queue.peek(pattern).copied(), oldest);
                assert_eq!(queue.take(pattern), oldest);
            }
        }
        assert_eq!(queue.extract(|_| true), model);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_oldest_match_wins(
            steps in prop::collection::vec((prop::bool::weighted(0.6), 0..3usize, 0..3u64, 0..4usize), 0..300)
        ) {
            agrees_with_a_scan::<true>(&steps);
            agrees_with_a_scan::<false>(&steps);
        }
    }
}
