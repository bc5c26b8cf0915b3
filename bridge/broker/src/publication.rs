//! Messages on their way from a publisher: at once to live subscribers, and in a shared commit to the disk.

use std::sync::Arc;

use mqhook_core::{
    delivery::{Entry, Purpose},
    message::{Message, Qos},
    time::UnixMillis,
    topic,
};
use mqhook_store::{Commit, Full, QueueId, Usage, Write};

use crate::{
    config::SizedWrite,
    mailbox::{Buffered, CopyOptions, Forward},
    peer::Peer,
    refusal::Refusal,
    retained::Room,
    shared::{Routes, Shared},
    stored::write_all,
};

/// About how much memory a write takes beside its message.
const WRITE_OVERHEAD: usize = 256;
/// After this many copies, a publisher lets the subscribers' tasks run.
const MAX_COPIES: usize = 16 << 10;

/// Where a message comes from, which decides what happens if there is no room for it.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// It is refused at QoS 1 and 2. At QoS 0 it goes on to those that have room.
    Publish(&'a Peer),
    /// It is stored even if the store is full.
    Will(&'a Peer),
    /// Nothing refuses it, and the intake has already seen it.
    Own,
}

/// Messages that share a commit.
pub struct Publication<'a> {
    shared: &'a Arc<Shared>,
    now: UnixMillis,
    /// Read when the first message comes.
    usage: Option<Usage>,
    writes: Vec<Write>,
    /// Whether something is acknowledged after the commit, which must then be synced at once.
    needs_sync: bool,
    /// About how much memory the writes hold.
    pub bytes: usize,
    copies: usize,
    read_denied: u64,
    offline: u64,
}

/// Adds a copy of `message` to a persistent session's queue.
pub fn enqueue(queue: QueueId, message: &Message, options: CopyOptions, now: UnixMillis) -> Write {
    let entry = Entry {
        context: None,
        received_at: now,
        message: Message {
            qos: options.qos,
            retain: options.retain,
            ..message.clone()
        },
        purpose: Purpose::Forward {
            subscription_ids: options.subscription_ids,
        },
    };
    Box::new(move |txn| txn.append(queue, entry).map(drop))
}

/// Stores whatever the topic retains by the time of the commit, so the disk agrees with memory however publishers race.
pub fn store_retained(shared: Arc<Shared>, topic: Arc<str>) -> Write {
    Box::new(move |txn| {
        let current = shared.routes.lock().retained.get(&topic).cloned();
        txn.retain(&current.unwrap_or_else(|| Message::new(topic, "")))
    })
}

impl<'a> Publication<'a> {
    pub fn new(shared: &'a Arc<Shared>, now: UnixMillis) -> Self {
        Self {
            shared,
            now,
            usage: None,
            writes: Vec::new(),
            needs_sync: false,
            bytes: 0,
            copies: 0,
            read_denied: 0,
            offline: 0,
        }
    }

    pub fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    /// Whether it has made so many copies that other tasks should run before it makes more.
    pub fn has_many_copies(&self) -> bool {
        self.copies >= MAX_COPIES
    }

    /// Adds a write that holds about `bytes`, and that must be on disk before the replies go out.
    pub fn write(&mut self, write: Write, bytes: usize) {
        self.add_write(write, bytes, Qos::AtLeastOnce);
    }

    fn add_write(&mut self, write: Write, bytes: usize, qos: Qos) {
        self.writes.push(write);
        self.bytes += bytes + WRITE_OVERHEAD;
        self.needs_sync |= qos > Qos::AtMostOnce;
    }

    /// Adds a client's message. If it is refused, nobody gets it.
    pub fn add(&mut self, message: &Message, publisher: &Peer) -> Result<(), Refusal> {
        check_rules(message, publisher)?;
        let Shared { store, intake, .. } = &**self.shared;
        let usage = *self.usage.get_or_insert_with(|| store.usage());
        let is_wanted_but_full = usage.full.filter(|_| intake.wants(message, self.now));
        if message.qos > Qos::AtMostOnce {
            // Another node may have consumers for it that this one does not know. The commit fails, and so does the reply.
            self.needs_sync |= store.is_fenced();
            if let Some(full) = is_wanted_but_full {
                return Err(Refusal::StoreFull(full));
            }
            if (usage.tight || intake.has_limits()) && !intake.has_room(message) {
                return Err(Refusal::WebhookFull);
            }
        }
        self.route(message, Source::Publish(publisher), usage.full)?;
        let for_webhooks = intake.accept(message, Some(&publisher.key), self.now);
        match (for_webhooks, usage.full) {
            (None, _) => {}
            (Some(_), Some(full)) if message.qos == Qos::AtMostOnce => {
                let action = "kept from the webhooks a publish";
                let refusal = Refusal::StoreFull(full);
                self.shared
                    .refusals
                    .record(publisher, action, Some(&message.topic), &refusal);
            }
            (Some(SizedWrite { write, bytes }), _) => {
                self.add_write(write, message.size() + bytes, message.qos)
            }
        }
        Ok(())
    }

    pub fn add_will(&mut self, message: &Message, publisher: &Peer) -> Result<(), Refusal> {
        check_rules(message, publisher)?;
        self.route(message, Source::Will(publisher), None)?;
        self.offer_to_intake(message, Some(publisher));
        Ok(())
    }

    /// Adds a message that mqhook has already accepted, so nothing refuses it.
    pub fn add_own(&mut self, message: &Message) {
        self.route(message, Source::Own, None).ok();
    }

    /// Adds a message that the broker itself has to tell subscribers and webhooks.
    pub fn announce(&mut self, message: &Message) {
        self.add_own(message);
        self.offer_to_intake(message, None);
    }

    fn offer_to_intake(&mut self, message: &Message, publisher: Option<&Peer>) {
        let publisher = publisher.map(|peer| &peer.key);
        if let Some(SizedWrite { write, bytes }) =
            self.shared.intake.accept(message, publisher, self.now)
        {
            self.add_write(write, message.size() + bytes, message.qos);
        }
    }

    /// Retains the message and gives it to the subscribers, unless it must be refused.
    fn route(
        &mut self,
        message: &Message,
        source: Source,
        full: Option<Full>,
    ) -> Result<(), Refusal> {
        let shared = self.shared;
        let publisher = match source {
            Source::Publish(peer) | Source::Will(peer) => Some(peer),
            Source::Own => None,
        };
        let can_refuse = matches!(source, Source::Publish(_)) && message.qos > Qos::AtMostOnce;
        let mut routes = shared.routes.lock();
        let Routes {
            subscriptions,
            retained,
            replays,
        } = &mut *routes;

        let recipients = subscriptions.recipients(message, publisher.map(|peer| peer.id));
        for (peer, options) in &recipients.copies {
            if peer.queue_for(options.qos).is_some() {
                let has_room = check_queue(shared, peer, full);
                if can_refuse {
                    has_room?;
                }
            }
        }
        let retained_by = publisher
            .filter(|_| message.retain)
            .map(|peer| peer.key.clone());
        let room = match retained_by {
            Some(_) => retained.room_for(message, &retained_by),
            None => Room::Enough,
        };
        if room == Room::OverShare && can_refuse {
            return Err(Refusal::TooManyRetained);
        }

        replays.settle(retained, &message.topic, |peer, queue, older| match queue {
            Some(queue) => {
                shared.store.commit_deferred(enqueue(
                    queue,
                    &older.buffered.message,
                    older.options,
                    self.now,
                ));
            }
            None => {
                peer.post(older);
            }
        });
        let is_retained = message.retain && room == Room::Enough;
        if is_retained {
            retained.set(message.clone(), retained_by, replays.last_number());
        }
        let subscribers = recipients.copies.len();
        self.read_denied += recipients.denied;
        self.deliver(message, recipients.copies);
        drop(routes);

        tracing::debug!(
            client = publisher.map(|peer| peer.key.client_id.as_str()),
            topic = &*message.topic,
            qos = message.qos as u8,
            bytes = message.payload.len(),
            retained = is_retained,
            subscribers,
            "accepted a message"
        );
        // What mqhook retains under its own topics is announced afresh at each start.
        if is_retained && !topic::is_reserved(&message.topic) {
            let write = store_retained(shared.clone(), message.topic.clone());
            self.add_write(write, message.size(), message.qos);
        }
        if let Some(peer) = publisher.filter(|_| room != Room::Enough) {
            let action = "delivered but did not retain a message";
            shared.refusals.record(
                peer,
                action,
                Some(&message.topic),
                &Refusal::TooManyRetained,
            );
        }
        Ok(())
    }

    fn deliver(&mut self, message: &Message, copies: Vec<(&Peer, CopyOptions)>) {
        self.copies += copies.len();
        let mut buffered = None;
        for (peer, options) in copies {
            if let Some(queue) = peer.queue_for(options.qos) {
                let write = enqueue(queue.id(), message, options, self.now);
                self.write(write, message.size());
                continue;
            }
            let budget = &self.shared.memory.output;
            let buffered = buffered.get_or_insert_with(|| Buffered::new(message.clone(), budget));
            let forward = Forward {
                buffered: buffered.clone(),
                options,
            };
            self.offline += u64::from(!peer.post(forward));
        }
    }

    /// Starts the commit, if there is anything to store.
    pub fn commit(self) -> Option<Commit<()>> {
        let Self { shared, writes, .. } = self;
        for (kind, count) in [
            ("read_denied", self.read_denied),
            ("subscriber_offline", self.offline),
        ] {
            if count > 0 {
                shared.incidents.count(kind, count);
            }
        }
        shared.reclaim_output();
        if self.needs_sync {
            Some(shared.store.commit(|txn| write_all(writes, txn)))
        } else if writes.is_empty() {
            None
        } else {
            Some(shared.store.commit_deferred(|txn| write_all(writes, txn)))
        }
    }
}

fn check_rules(message: &Message, publisher: &Peer) -> Result<(), Refusal> {
    if publisher.permissions.may_write(&message.topic) {
        Ok(())
    } else {
        Err(Refusal::denial_of(&message.topic))
    }
}

/// Whether a persistent subscriber's queue has room for one more message.
///
/// A session that is over its share is ended, unless its client is working through the queue. Ending that one would lose
/// messages that are about to arrive, so new ones are refused instead, as they are for a webhook.
fn check_queue(shared: &Shared, subscriber: &Peer, full: Option<Full>) -> Result<(), Refusal> {
    if subscriber.is_over_share() {
        if !subscriber.has_grace() {
            shared.over_share.notify_one();
            return Ok(());
        }
        if subscriber.is_online() {
            return Err(Refusal::SubscriberFull(subscriber.key.clone()));
        }
    }
    full.map_or(Ok(()), |full| Err(Refusal::StoreFull(full)))
}
