//! Lets an admin watch messages as they arrive.
//!
//! A watcher asks again and again, and a feed lasts only while somebody does. With no feed, a message costs one atomic
//! load. The number of feeds, their length and the size of each entry are bounded, so a slow watcher misses messages
//! and holds up nothing.

use std::{
    collections::VecDeque,
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use mqhook_core::{message::Message, time::UnixMillis, topic::Filter};
use parking_lot::Mutex;

use crate::ambient::now;

/// How long a feed outlasts the last question for it. A hidden browser tab may ask only once a minute.
const LEASE: Duration = Duration::from_secs(90);
const FEEDS: usize = 8;
const FEED_LENGTH: usize = 100;
/// How much of a topic, and of a payload, is kept.
const KEPT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Live {
    /// When the last lease ends, in Unix milliseconds.
    watched_until: AtomicU64,
    /// In the order in which they were last asked for.
    feeds: Mutex<Vec<Feed>>,
}

struct Feed {
    filter: Filter,
    until: UnixMillis,
    cursor: Cursor,
    /// Newest first.
    latest: VecDeque<Arc<Seen>>,
}

/// The start of a message. It is a copy, since a slice would keep the whole of a large buffer alive.
pub struct Seen {
    pub at: UnixMillis,
    pub topic: String,
    pub payload: Vec<u8>,
    /// Of the whole payload.
    pub size: usize,
}

pub struct News {
    /// Newest first.
    pub messages: Vec<Arc<Seen>>,
    /// How many came and went since the watcher last asked.
    pub missed: u64,
    /// What to give as `after` next time.
    pub cursor: Cursor,
    /// The watcher's feed had ended, so nobody knows how many arrived before this one began.
    pub was_interrupted: bool,
}

/// A place in a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// When the feed began, which tells it from an earlier one with the same filter.
    began: UnixMillis,
    /// How many messages it had had.
    count: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.began.0, self.count)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (began, count) = text.split_once('-').unwrap_or_default();
        Ok(Self {
            began: UnixMillis(began.parse()?),
            count: count.parse()?,
        })
    }
}

impl Live {
    pub fn has_watchers(&self, now: UnixMillis) -> bool {
        now.0 < self.watched_until.load(Relaxed)
    }

    pub fn show(&self, message: &Message, now: UnixMillis) {
        if self.has_watchers(now) {
            self.record(message, now);
        }
    }

    /// What has arrived under `filter` since the cursor `after`. The first question starts the watching.
    pub fn watch(&self, filter: Filter, after: Option<Cursor>) -> News {
        self.news(filter, after, now())
    }

    #[cold]
    fn record(&self, Message { topic, payload, .. }: &Message, now: UnixMillis) {
        let mut seen = None;
        for feed in self
            .feeds
            .lock()
            .iter_mut()
            .filter(|feed| now < feed.until && feed.filter.matches(topic))
        {
            let seen = seen.get_or_insert_with(|| {
                Arc::new(Seen {
                    at: now,
                    topic: topic[..topic.floor_char_boundary(KEPT_BYTES)].into(),
                    payload: payload[..payload.len().min(KEPT_BYTES)].into(),
                    size: payload.len(),
                })
            });
            feed.cursor.count += 1;
            feed.latest.truncate(FEED_LENGTH - 1);
            feed.latest.push_front(seen.clone());
        }
    }

    fn news(&self, filter: Filter, after: Option<Cursor>, now: UnixMillis) -> News {
        let (mut feeds, until) = (self.feeds.lock(), now + LEASE);
        feeds.retain(|feed| now < feed.until);
        let feed = match feeds.iter().position(|feed| feed.filter == filter) {
            Some(index) => Feed {
                until,
                ..feeds.remove(index)
            },
            None => Feed {
                filter,
                until,
                cursor: Cursor {
                    began: now,
                    count: 0,
                },
                latest: VecDeque::new(),
            },
        };
        let was_interrupted = after.is_some_and(|after| after.began != feed.cursor.began);
        let unseen = match after {
            None => feed.latest.len() as u64,
            Some(_) if was_interrupted => feed.cursor.count,
            Some(after) => feed.cursor.count.saturating_sub(after.count),
        };
        let messages: Vec<_> = feed
            .latest
            .iter()
            .take(unseen.min(FEED_LENGTH as u64) as usize)
            .cloned()
            .collect();
        let news = News {
            missed: unseen - messages.len() as u64,
            messages,
            cursor: feed.cursor,
            was_interrupted,
        };
        if feeds.len() == FEEDS {
            feeds.remove(0);
        }
        feeds.push(feed);
        self.watched_until.store(until.0, Relaxed);
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: UnixMillis = UnixMillis(1000);
    const FIRST: Cursor = Cursor {
        began: START,
        count: 0,
    };

    #[test]
    fn nothing_is_kept_before_the_first_question_or_after_the_lease() {
        let live = Live::default();
        live.show(&Message::new("early", ""), START);
        assert!(
            live.news(Filter::everything(), None, START)
                .messages
                .is_empty()
        );
        live.show(&Message::new("watched", ""), START);
        live.show(&Message::new("late", ""), START + LEASE);
        assert_eq!(live.feeds.lock()[0].cursor.count, 1);
        let news = live.news(Filter::everything(), Some(FIRST), START + LEASE);
        assert!(news.was_interrupted && news.messages.is_empty());
    }

    #[test]
    fn a_slow_watcher_gets_the_latest_and_a_count_of_the_rest() {
        let (live, quiet) = (Live::default(), Filter::parse("quiet").unwrap());
        live.news(Filter::everything(), None, START);
        live.news(quiet.clone(), None, START);
        live.show(&Message::new("quiet", ""), START);
        (0..999).for_each(|number| {
            live.show(
                &Message::new(format!("busy/{number}"), vec![0; 50_000]),
                START,
            )
        });
        let News {
            messages,
            missed,
            cursor,
            was_interrupted,
        } = live.news(Filter::everything(), Some(FIRST), START);
        assert_eq!(
            (messages.len(), missed, cursor.count),
            (FEED_LENGTH, 900, 1000)
        );
        assert!(!was_interrupted);
        assert_eq!(
            (
                &*messages[0].topic,
                messages[0].payload.len(),
                messages[0].size
            ),
            ("busy/998", KEPT_BYTES, 50_000)
        );
        assert_eq!(live.news(quiet, Some(FIRST), START).messages.len(), 1);
    }

    #[test]
    fn the_number_of_feeds_is_bounded() {
        let live = Live::default();
        (0..50).for_each(|number| {
            _ = live.news(Filter::parse(&number.to_string()).unwrap(), None, START)
        });
        assert_eq!(live.feeds.lock().len(), FEEDS);
    }
}
