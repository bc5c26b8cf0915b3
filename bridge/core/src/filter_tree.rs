//! Finds the filters that match a topic, at a cost that does not grow with the number of filters.

use std::str::Split;

use foldhash::HashMap;

use crate::topic::Filter;

/// A value for each of many filters.
pub struct FilterTree<T> {
    value: Option<T>,
    /// The levels `+` and `#` have places of their own, so that a level of a topic costs at most one hash.
    single_level: Option<Box<Self>>,
    multi_level: Option<Box<Self>>,
    named: HashMap<Box<str>, Self>,
}

impl<T> Default for FilterTree<T> {
    fn default() -> Self {
        Self {
            value: None,
            single_level: None,
            multi_level: None,
            named: HashMap::default(),
        }
    }
}

impl<T: Default> FilterTree<T> {
    /// The value of `filter`, which is added if it is new.
    pub fn entry(&mut self, filter: &Filter) -> &mut T {
        let mut node = self;
        for level in filter.split('/') {
            node = match level {
                "+" => node.single_level.get_or_insert_default(),
                "#" => node.multi_level.get_or_insert_default(),
                name => node.named.entry(name.into()).or_default(),
            };
        }
        node.value.get_or_insert_default()
    }
}

impl<T> FilterTree<T> {
    pub fn is_empty(&self) -> bool {
        self.value.is_none()
            && self.single_level.is_none()
            && self.multi_level.is_none()
            && self.named.is_empty()
    }

    /// Lets `keep` change the value of `filter`, and removes it unless `keep` answers true.
    pub fn retain(&mut self, filter: &Filter, keep: impl FnOnce(&mut T) -> bool) {
        self.retain_below(filter.split('/'), keep);
    }

    fn retain_below(&mut self, mut levels: Split<char>, keep: impl FnOnce(&mut T) -> bool) {
        let Some(level) = levels.next() else {
            self.value.take_if(|value| !keep(value));
            return;
        };
        let empties = |child: &mut Self| {
            child.retain_below(levels, keep);
            child.is_empty()
        };
        match level {
            "+" => {
                self.single_level.take_if(|child| empties(child));
            }
            "#" => {
                self.multi_level.take_if(|child| empties(child));
            }
            name => {
                if self.named.get_mut(name).is_some_and(empties) {
                    self.named.remove(name);
                    self.named.shrink_to(2 * self.named.len());
                }
            }
        }
    }

    /// Calls `visit` with the value of each filter that matches `topic`.
    pub fn matches<'a>(&'a self, topic: &str, mut visit: impl FnMut(&'a T)) {
        self.walk(topic.split('/'), !topic.starts_with('$'), &mut visit);
    }

    /// As [`Self::matches`], but only for filters that name the first level of `topic`.
    pub fn matches_by_name<'a>(&'a self, topic: &str, mut visit: impl FnMut(&'a T)) {
        self.walk(topic.split('/'), false, &mut visit);
    }

    fn walk<'a>(&'a self, mut levels: Split<char>, wildcards: bool, visit: &mut impl FnMut(&'a T)) {
        if wildcards
            && let Some(value) = self
                .multi_level
                .as_ref()
                .and_then(|child| child.value.as_ref())
        {
            visit(value);
        }
        let Some(level) = levels.next() else {
            if let Some(value) = &self.value {
                visit(value);
            }
            return;
        };
        if wildcards && let Some(child) = &self.single_level {
            child.walk(levels.clone(), true, visit);
        }
        if let Some(child) = self.named.get(level) {
            child.walk(levels, true, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*};

    use super::*;
    use crate::topic::tests::{any_filter, any_topic};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_tree_agrees_with_each_filter(filters in btree_set(any_filter(), 0..12), topic in any_topic()) {
            let mut tree = FilterTree::<String>::default();
            for filter in &filters {
                *tree.entry(filter) = filter.to_string();
            }

            let mut found = BTreeSet::new();
            tree.matches(&topic, |text| assert!(found.insert(text.clone())));
            let expected = filters.iter().filter(|filter| filter.matches(&topic)).map(Filter::to_string).collect();
            prop_assert_eq!(found, expected);

            for filter in &filters {
                tree.retain(filter, |_| false);
            }
            prop_assert!(tree.is_empty());
        }
    }
}
