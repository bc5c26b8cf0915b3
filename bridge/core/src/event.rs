//! Event names, and the patterns that select them. An event's name is its topic with dots for slashes.

use std::{collections::BTreeSet, fmt, str::FromStr};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::topic::{self, Filter, SYNC_COMPLETED};

pub const SYNC_COMPLETED_NAME: &str = "sync.completed";
/// What `mqhook webhook test` sends. It is never on MQTT, so no pattern selects it.
pub const TEST_NAME: &str = "webhook.test";
/// Notifications have `notify` events. Mutation events would announce each of them a second time.
pub const SILENT_ENTITY_TYPE: &str = "notification";

/// The name of the event that is published on `topic`, if that is the topic of an event.
pub fn name_of(topic: &str) -> Option<String> {
    let is_event = match topic.split_once('/') {
        Some(("notify", kind)) => !kind.is_empty(),
        Some(("mutation", rest)) => {
            !rest.is_empty() && rest.split('/').next() != Some(SILENT_ENTITY_TYPE)
        }
        _ => topic == SYNC_COMPLETED,
    };
    is_event.then(|| topic.replace('/', "."))
}

pub fn topic_of(name: &str) -> String {
    name.replace('.', "/")
}

/// The topic of an event that an application may emit.
pub fn topic_to_emit(name: &str) -> Result<String, String> {
    let topic = topic_of(name.trim());
    let is_event = match Vec::from_iter(topic.split('/'))[..] {
        ["mutation", SILENT_ENTITY_TYPE, _] => {
            return Err("notifications have no mutation events; emit notify.<kind>".into());
        }
        ["mutation", entity_type, "create" | "update" | "delete"] => !entity_type.is_empty(),
        ["notify", ref kind @ ..] => !kind.is_empty() && !kind.contains(&""),
        _ => false,
    };
    if is_event && topic::check(&topic).is_ok() && !topic.contains('*') {
        return Ok(topic);
    }
    Err(format!(
        "{:?} is not notify.<kind> or mutation.<type>.<create|update|delete>",
        format!("{name:.80}")
    ))
}

/// The entity type in the name of a mutation.
pub fn entity_type_of(name: &str) -> Option<&str> {
    name.strip_prefix("mutation.")?.split('.').next()
}

/// Selects events by their exact name, or by its start if it ends in `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema), schema(as = EventPattern, min_length = 1, examples("notify.*")))]
pub struct Pattern(String);

impl Pattern {
    const FAMILIES: [&str; 2] = ["notify.", "mutation."];

    fn prefix(&self) -> Option<&str> {
        self.0.strip_suffix('*')
    }

    pub fn matches(&self, name: &str) -> bool {
        self.prefix()
            .map_or(self.0 == name, |prefix| name.starts_with(prefix))
    }

    /// MQTT filters that receive every application's event that this pattern selects, and perhaps others.
    pub fn filters(&self) -> Vec<Filter> {
        let whole_levels = self.0.rsplit_once('.').map_or("", |(levels, _)| levels);
        let filter = |family: &str| match entity_type_of(whole_levels) {
            Some(entity_type) => format!("mutation/{entity_type}/#"),
            None => format!("{}#", topic_of(family)),
        };
        let reached = Self::FAMILIES
            .into_iter()
            .filter(|family| self.0.starts_with(family) || self.matches(family));
        reached
            .filter_map(|family| Filter::parse(&filter(family)).ok())
            .collect()
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = Self(text.trim().into());
        let fixed = pattern.prefix().unwrap_or(&pattern.0);
        let cause = if fixed.contains(['/', '#', '+']) {
            "it looks like an MQTT filter; put it in `topics`, or write a name with dots, such as notify.*"
        } else if fixed.contains('*') {
            "* can only come last, as in mutation.item.*"
        } else if topic::check(&pattern.0).is_err() || fixed.contains([' ', ',']) {
            "write one name, such as notify.job_completed, in each item"
        } else if pattern.filters().is_empty() && !pattern.matches(SYNC_COMPLETED_NAME) {
            "events are named notify.<kind>, mutation.<type>.<verb> or sync.completed; other traffic needs `topics`"
        } else {
            return Ok(pattern);
        };
        Err(format!("{text:?} matches no event: {cause}"))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Finds the patterns that match a name, at a cost that does not grow with the number of patterns.
pub struct PatternIndex<T> {
    exact: HashMap<String, Vec<T>>,
    prefixes: HashMap<String, Vec<T>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<T> Default for PatternIndex<T> {
    fn default() -> Self {
        Self {
            exact: HashMap::default(),
            prefixes: HashMap::default(),
            prefix_lengths: BTreeSet::new(),
        }
    }
}

impl<T> PatternIndex<T> {
    pub fn insert(&mut self, pattern: &Pattern, value: T) {
        let values = match pattern.prefix() {
            Some(prefix) => {
                self.prefix_lengths.insert(prefix.len());
                self.prefixes.entry(prefix.into())
            }
            None => self.exact.entry(pattern.0.clone()),
        };
        values.or_default().push(value);
    }

    pub fn matches<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a T> {
        let by_prefix = self
            .prefix_lengths
            .iter()
            .filter_map(|&length| self.prefixes.get(name.get(..length)?));
        by_prefix.chain(self.exact.get(name)).flatten()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn only_event_topics_have_names() {
        assert_eq!(
            name_of("notify/job_completed").unwrap(),
            "notify.job_completed"
        );
        assert_eq!(
            name_of("mutation/item/create").unwrap(),
            "mutation.item.create"
        );
        assert_eq!(name_of("sync/completed").unwrap(), "sync.completed");
        for topic in [
            "notify",
            "notify/",
            "sync/other",
            "zigbee2mqtt/door",
            "mutation/notification/create",
        ] {
            assert_eq!(name_of(topic), None, "{topic}");
        }
    }

    #[test]
    fn a_pattern_that_can_never_match_is_refused_with_a_hint() {
        for (text, hint) in [
            ("notify/#", "topics"),
            ("mutation.*.create", "last"),
            ("notfy.*", "named"),
            ("", "one name"),
        ] {
            assert!(
                text.parse::<Pattern>().unwrap_err().contains(hint),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_index_and_the_filters_agree_with_each_pattern(
            texts in vec("(|n|notify\\.|mutation\\.)([aé]{1,2}\\.){0,2}[aé]?\\*?", 0..8),
            topic in "(notify|mutation)(/[aé]{1,2}){1,3}",
        ) {
            let patterns: Vec<Pattern> = texts.iter().filter_map(|text| text.parse().ok()).collect();
            let mut index = PatternIndex::default();
            patterns.iter().enumerate().for_each(|(number, pattern)| index.insert(pattern, number));
            let name = name_of(&topic).unwrap();
            for (number, pattern) in patterns.iter().enumerate() {
                prop_assert_eq!(index.matches(&name).any(|&found| found == number), pattern.matches(&name));
                prop_assert!(!pattern.matches(&name) || pattern.filters().iter().any(|f| f.matches(&topic)));
            }
        }
    }
}
