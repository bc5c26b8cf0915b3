//! All subscriptions, and which copies of a message they ask for.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use mqhook_core::{
    filter_tree::FilterTree,
    message::{Message, Qos},
    topic::{self, Filter},
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    mailbox::CopyOptions,
    peer::{Peer, PeerId},
};

/// What a SUBSCRIBE names: a filter, or `$share/<group>/<filter>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub group: Option<String>,
    pub filter: Filter,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parse_filter = |text| Filter::parse(text).map_err(|cause| cause.to_string());
        let whole = parse_filter(text)?;
        let Some(shared) = text.strip_prefix("$share/") else {
            return Ok(Self {
                group: None,
                filter: whole,
            });
        };
        let (group, filter) = shared
            .split_once('/')
            .filter(|(group, _)| !matches!(*group, "" | "+"))
            .ok_or("a shared subscription is written $share/<group>/<filter>")?;
        Ok(Self {
            group: Some(group.into()),
            filter: parse_filter(filter)?,
        })
    }

    /// About how much memory a subscription to it takes. Filters mostly share their first levels with others.
    pub fn memory(&self) -> usize {
        let text = self.filter.len() + self.group.as_ref().map_or(0, String::len);
        let own_levels = self.filter.split('/').count().saturating_sub(4);
        400 + 3 * text + 400 * own_levels
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.group {
            Some(group) => write!(f, "$share/{group}/{}", self.filter),
            None => self.filter.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<u32>,
}

/// The one copy that a session gets for all its matching subscriptions, as their options ask.
pub fn copy_for(
    subscriptions: impl IntoIterator<Item = Options>,
    message: &Message,
) -> CopyOptions {
    let mut copy = CopyOptions {
        qos: Qos::AtMostOnce,
        retain: false,
        subscription_ids: Vec::new(),
    };
    for options in subscriptions {
        copy.qos = copy.qos.max(options.qos.min(message.qos));
        copy.retain |= options.retain_as_published && message.retain;
        copy.subscription_ids.extend(options.id);
    }
    copy
}

struct Subscriber {
    peer: Arc<Peer>,
    options: Options,
}

/// In the order of their peers' ids.
#[derive(Default)]
struct Subscribers(Vec<Subscriber>);

impl Subscribers {
    fn find(&self, peer: PeerId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&peer, |known| known.peer.id)
    }

    fn insert(&mut self, subscriber: Subscriber) {
        match self.find(subscriber.peer.id) {
            Ok(index) => self.0[index] = subscriber,
            Err(index) => self.0.insert(index, subscriber),
        }
    }

    fn remove(&mut self, peer: PeerId) {
        if let Ok(index) = self.find(peer) {
            self.0.remove(index);
        }
    }
}

/// The members of a shared subscription. It is never empty.
#[derive(Default)]
struct Group {
    members: Subscribers,
    turn: AtomicUsize,
}

impl Group {
    /// The next member that is connected and has room, or else the next that can queue the message.
    fn choose(&self, topic: &str) -> Option<&Subscriber> {
        let members = &self.members.0;
        let (before, from_turn) = members.split_at(self.turn.fetch_add(1, Relaxed) % members.len());
        let in_turn = || {
            let all = from_turn.iter().chain(before);
            all.filter(|member| member.peer.permissions.may_read(topic))
        };
        in_turn()
            .find(|member| member.peer.is_online() && !member.peer.is_over_share())
            .or_else(|| in_turn().find(|member| member.peer.is_online()))
            .or_else(|| in_turn().find(|member| member.options.qos > Qos::AtMostOnce))
            .or_else(|| in_turn().next())
    }
}

/// The subscriptions to one filter.
#[derive(Default)]
struct Interest {
    subscribers: Subscribers,
    groups: BTreeMap<String, Group>,
}

#[derive(Default)]
pub struct Subscriptions(FilterTree<Box<Interest>>);

/// Who gets a message.
pub struct Recipients<'a> {
    pub copies: Vec<(&'a Peer, CopyOptions)>,
    /// How many subscribers do not, because of their read rules.
    pub denied: u64,
}

impl Subscriptions {
    pub fn add(&mut self, target: &Target, peer: Arc<Peer>, options: Options) {
        let interest = self.0.entry(&target.filter);
        let subscribers = match &target.group {
            Some(group) => &mut interest.groups.entry(group.clone()).or_default().members,
            None => &mut interest.subscribers,
        };
        subscribers.insert(Subscriber { peer, options });
    }

    pub fn remove(&mut self, target: &Target, peer: PeerId) {
        self.0.retain(&target.filter, |interest| {
            match &target.group {
                None => interest.subscribers.remove(peer),
                Some(name) => {
                    if let Some(group) = interest.groups.get_mut(name) {
                        group.members.remove(peer);
                        if group.members.0.is_empty() {
                            interest.groups.remove(name);
                        }
                    }
                }
            }
            !interest.subscribers.0.is_empty() || !interest.groups.is_empty()
        });
    }

    /// Whether a filter that does not start with a wildcard matches `topic`.
    pub fn is_named(&self, topic: &str) -> bool {
        let mut is_named = false;
        self.0.matches_by_name(topic, |_| is_named = true);
        is_named
    }

    /// One copy for each session that subscribes to the message, and one for a member of each group that does.
    #[expect(clippy::borrowed_box, reason = "the tree hands out its own items")]
    pub fn recipients<'a>(
        &'a self,
        message: &Message,
        publisher: Option<PeerId>,
    ) -> Recipients<'a> {
        let mut copies = Vec::new();
        let mut denied = 0;
        let mut matched = SmallVec::<&Subscriber, 8>::new();
        let add = |interest: &'a Box<Interest>| {
            matched.extend(&interest.subscribers.0);
            for group in interest.groups.values() {
                match group.choose(&message.topic) {
                    Some(member) => {
                        copies.push((&*member.peer, copy_for([member.options], message)))
                    }
                    None => denied += 1,
                }
            }
        };
        if [topic::CLIENT_CONNECTED, topic::CLIENT_DISCONNECTED].contains(&&*message.topic) {
            self.0.matches_by_name(&message.topic, add);
        } else {
            self.0.matches(&message.topic, add);
        }
        matched.retain(|one| !(one.options.no_local && publisher == Some(one.peer.id)));
        matched.sort_unstable_by_key(|one| (one.peer.id, one.options.id));
        copies.reserve(matched.len());
        for of_session in matched.chunk_by(|a, b| a.peer.id == b.peer.id) {
            let peer = &*of_session[0].peer;
            if peer.permissions.may_read(&message.topic) {
                let options = of_session.iter().map(|one| one.options);
                copies.push((peer, copy_for(options, message)));
            } else {
                denied += 1;
            }
        }
        Recipients { copies, denied }
    }
}
