//! MQTT topics and filters, and the topics that belong to mqhook.

use std::{fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

pub const SYNC_COMPLETED: &str = "sync/completed";
pub const STATUS: &str = "mqhook/status";
pub const CLIENT_CONNECTED: &str = "mqhook/client/connected";
pub const CLIENT_DISCONNECTED: &str = "mqhook/client/disconnected";
pub const SESSION_ENDED: &str = "mqhook/session/ended";

/// The most bytes in a topic or filter.
pub const MAX_LENGTH: usize = 4096;
/// The most levels in a topic or filter.
pub const MAX_LEVELS: usize = 128;

/// Why a text is no topic or filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("it is empty")]
    Empty,
    #[error("it has over {MAX_LENGTH} bytes or {MAX_LEVELS} levels")]
    TooLong,
    #[error("it holds a control character")]
    Control,
    #[error("it holds the wildcard + or #")]
    Wildcard,
    #[error("+ must be a whole level, and # the whole last level")]
    MisplacedWildcard,
}

/// Control characters and non-characters. Mosquitto and its client library drop a connection over one in any text.
pub fn is_forbidden(c: char) -> bool {
    c.is_control() || ('\u{FDD0}'..='\u{FDEF}').contains(&c) || u32::from(c) & 0xFFFE == 0xFFFE
}

pub fn has_forbidden(text: &str) -> bool {
    // With no early exit, this check takes many bytes at a time.
    let is_printable_ascii = text
        .bytes()
        .fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    !is_printable_ascii && text.contains(is_forbidden)
}

fn check_text(text: &str) -> Result<(), Invalid> {
    if text.is_empty() {
        Err(Invalid::Empty)
    } else if text.len() > MAX_LENGTH
        || (text.len() >= MAX_LEVELS && text.matches('/').count() >= MAX_LEVELS)
    {
        Err(Invalid::TooLong)
    } else if has_forbidden(text) {
        Err(Invalid::Control)
    } else {
        Ok(())
    }
}

/// Checks that a message can be published on `topic`.
pub fn check(topic: &str) -> Result<(), Invalid> {
    check_text(topic)?;
    if topic.bytes().any(|byte| byte == b'+' || byte == b'#') {
        Err(Invalid::Wildcard)
    } else {
        Ok(())
    }
}

/// Turns a sender's text into levels that can follow a prefix: no wildcard, no empty level, and a bounded length.
pub fn levels_from(text: &str) -> String {
    let safe: String = text
        .chars()
        .take(200)
        .map(|c| {
            if is_forbidden(c) || "+#".contains(c) {
                '_'
            } else {
                c
            }
        })
        .collect();
    safe.split('/')
        .map(str::trim)
        .filter(|level| !level.is_empty())
        .take(8)
        .collect::<Vec<_>>()
        .join("/")
}

/// Whether only mqhook may publish on `topic`.
pub fn is_reserved(topic: &str) -> bool {
    let is_under = |root| {
        topic
            .strip_prefix(root)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    is_under("inbound") || is_under("mqhook") || topic == SYNC_COMPLETED
}

/// A valid MQTT topic filter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema), schema(as = TopicFilter, min_length = 1, examples("zigbee2mqtt/+")))]
pub struct Filter(String);

impl Filter {
    /// The filter `#`.
    pub fn everything() -> Self {
        Self("#".into())
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        check_text(text)?;
        let mut levels = text.split('/').peekable();
        while let Some(level) = levels.next() {
            let whole_wildcard = level == "+" || (level == "#" && levels.peek().is_none());
            if !whole_wildcard && level.contains(['+', '#']) {
                return Err(Invalid::MisplacedWildcard);
            }
        }
        Ok(Self(text.into()))
    }

    pub fn starts_with_wildcard(&self) -> bool {
        self.starts_with(['+', '#'])
    }

    /// Whether a subscription to this filter gets `topic`. A leading wildcard does not reach `$` topics.
    pub fn matches(&self, topic: &str) -> bool {
        self.overlaps_text(topic)
    }

    /// Whether some topic matches both filters.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.overlaps_text(other) && !(self.starts_with('$') && other.starts_with_wildcard())
    }

    fn overlaps_text(&self, other: &str) -> bool {
        if other.starts_with('$') && self.starts_with_wildcard() {
            return false;
        }
        let mut ours = self.split('/');
        let mut theirs = other.split('/');
        loop {
            match (ours.next(), theirs.next()) {
                (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
                (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
                _ => return false,
            }
        }
    }

    /// A filter that matches all that two overlapping filters match.
    fn widened_to(&self, other: &Self) -> Self {
        let mut ours = self.split('/');
        let mut theirs = other.split('/');
        let mut levels = Vec::new();
        while levels.last() != Some(&"#") {
            levels.push(match (ours.next(), theirs.next()) {
                (None, None) => break,
                (Some(a), Some(b)) if a == b => a,
                (Some(a), Some(b)) if a != "#" && b != "#" => "+",
                _ => "#",
            });
        }
        Self(levels.join("/"))
    }
}

/// Filters that match all that `filters` match, and of which no two match one topic. A broker sends a copy of a
/// message for each filter that it matches.
pub fn cover(filters: impl IntoIterator<Item = Filter>) -> Vec<Filter> {
    let mut cover: Vec<Filter> = Vec::new();
    for mut filter in filters {
        while let Some(index) = cover.iter().position(|other| other.overlaps(&filter)) {
            filter = filter.widened_to(&cover.swap_remove(index));
        }
        cover.push(filter);
    }
    cover.sort();
    cover
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|cause| format!("{text:?} is not an MQTT filter: {cause}"))
    }
}

impl TryFrom<String> for Filter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Deref for Filter {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    pub fn any_topic() -> impl Strategy<Value = String> {
        vec(select(vec!["a", "b", "é", "$s", ""]), 1..4)
            .prop_map(|levels| levels.join("/"))
            .prop_filter("empty", |topic| !topic.is_empty())
    }

    pub fn any_filter() -> impl Strategy<Value = Filter> {
        vec(select(vec!["a", "b", "é", "$s", "", "+", "#"]), 1..4)
            .prop_filter_map("invalid", |levels| Filter::parse(&levels.join("/")).ok())
    }

    #[test]
    fn filters_match_as_the_specification_says() {
        for (filter, topic, expected) in [
            ("sport/#", "sport", true),
            ("sport/#", "sport/tennis/player", true),
            ("sport/+", "sport", false),
            ("sport/+", "sport/", true),
            ("+/+", "/finance", true),
            ("+", "/finance", false),
            ("#", "$SYS/load", false),
            ("+/load", "$SYS/load", false),
            ("$SYS/#", "$SYS/load", true),
            ("é/+", "é/x", true),
        ] {
            assert_eq!(
                Filter::parse(filter).unwrap().matches(topic),
                expected,
                "{filter} on {topic}"
            );
        }
    }

    #[test]
    fn misplaced_wildcards_are_refused() {
        for text in ["a#", "a/#/b", "a+", "a/+b"] {
            assert_eq!(Filter::parse(text), Err(Invalid::MisplacedWildcard));
        }
    }

    #[test]
    fn a_cover_widens_only_filters_that_overlap() {
        let filters =
            ["a/+/c", "a/b/+", "x/y", "x/z", "n/#", "n/m"].map(|text| text.parse().unwrap());
        assert_eq!(
            cover(filters).iter().map(|f| &**f).collect::<Vec<_>>(),
            ["a/+/+", "n/#", "x/y", "x/z"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cover_matches_each_wanted_topic_exactly_once(filters in vec(any_filter(), 0..6), topic in any_topic()) {
            let wanted = filters.iter().any(|filter| filter.matches(&topic));
            let copies = cover(filters).iter().filter(|filter| filter.matches(&topic)).count();
            prop_assert!(copies <= 1 && copies >= usize::from(wanted));
        }

        #[test]
        fn a_senders_text_gives_a_valid_topic(text in any::<String>()) {
            let topic = format!("inbound/source/{}", levels_from(&text));
            prop_assert_eq!(check(&topic), Ok(()));
        }
    }
}
