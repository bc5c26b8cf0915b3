//! Messages on their way to one client, and the window of those that it has not yet acknowledged.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use mqhook_core::{
    delivery::{Attempts, Purpose},
    message::Qos,
    time::UnixMillis,
};
use mqhook_store::{Cursor, Ledger, Outcome, Queue, Write};

use crate::{
    aliases::{self, Alias},
    clock::now,
    codec::{ClientOptions, PublishHeader, SMALL_PACKET},
    encode::publish_packet,
    mailbox::{Buffered, CopyOptions, Forward, Mailbox, Overflow},
    output::{OUTPUT_BYTES, Output},
    peer::Peer,
    session::Session,
    shared::{Routes, Shared},
};

/// The most messages in flight to one client.
const WINDOW: u16 = 256;
/// The most entries that are finished before they are settled, so that a long run of expired ones lets other tasks run.
const MAX_UNSETTLED: usize = 4096;
/// For this many seconds after an acknowledgement, a client counts as working through its queue.
const WORKING_SECONDS: u8 = 10;
/// How soon a queue of large messages is tried again while memory is short.
const MEMORY_RETRY: Duration = Duration::from_millis(50);

pub struct Outflow {
    shared: Arc<Shared>,
    peer: Arc<Peer>,
    client: ClientOptions,
    aliases: aliases::Outgoing,
    /// Of a persistent session. Its QoS 1 and 2 messages all come from here.
    cursor: Option<Cursor>,
    /// Whether retained messages are still owed from memory. They go before the mailbox.
    pub is_replaying: bool,
    retained: VecDeque<Forward>,
    /// By packet id, with the entry's number if it is from the queue. A client may acknowledge them in any order.
    in_flight: HashMap<u16, Option<u64>>,
    last_packet_id: u16,
    /// Entries that are finished, and not yet settled in the store.
    finished: Vec<u64>,
    was_last_entry_small: bool,
    is_waiting_for_memory: bool,
}

/// An entry's packet id follows from its number, so it is the same after a reconnect or a restart, as QoS 2 needs.
fn packet_id_of(number: u64) -> u16 {
    (number % u64::from(u16::MAX)) as u16 + 1
}

impl Outflow {
    pub fn new(shared: Arc<Shared>, peer: Arc<Peer>, client: ClientOptions) -> Self {
        Self {
            cursor: peer.queue.as_ref().map(Queue::cursor),
            aliases: aliases::Outgoing::new(client.max_topic_aliases),
            shared,
            peer,
            client,
            is_replaying: false,
            retained: VecDeque::new(),
            in_flight: HashMap::default(),
            last_packet_id: 0,
            finished: Vec::new(),
            was_last_entry_small: false,
            is_waiting_for_memory: false,
        }
    }

    fn has_slot(&self, session: &Session) -> bool {
        let window = self.client.receive_maximum.unwrap_or(WINDOW).min(WINDOW);
        self.in_flight.len() + session.exactly_once.released.len() < window.into()
    }

    fn has_room(&self, output: &Output) -> bool {
        let limit = if self.shared.memory.is_output_short() {
            SMALL_PACKET
        } else {
            OUTPUT_BYTES
        };
        output.len() < limit && !output.has_payload()
    }

    fn is_in_use(&self, session: &Session, packet_id: u16) -> bool {
        self.in_flight.contains_key(&packet_id)
            || session.exactly_once.released.contains(&packet_id)
    }

    /// Whether [`Self::fill_from_memory`] has more to do without waiting for anything.
    pub fn has_work(&self) -> bool {
        self.is_replaying && self.retained.is_empty()
    }

    /// The size of the retained messages that are next to be sent.
    pub fn retained_bytes(&self) -> usize {
        self.retained.iter().map(Forward::bytes).sum()
    }

    /// Encodes the retained and live messages that may be sent now.
    pub fn fill_from_memory(
        &mut self,
        session: &mut Session,
        output: &mut Output,
    ) -> Result<(), Overflow> {
        if self.has_work() {
            self.fetch_retained();
        }
        let now = now();
        loop {
            let has_room = self.has_room(output);
            let has_slot = self.has_slot(session);
            let can_send = |qos| has_room && (qos == Qos::AtMostOnce || has_slot);
            let next = if self.is_replaying {
                self.retained
                    .pop_front_if(|next| can_send(next.options.qos))
            } else {
                self.peer
                    .take(|qos| session.retained_until == 0 && can_send(qos))?
            };
            let Some(forward) = next else {
                return Ok(());
            };
            let qos = forward.options.qos;
            let header = PublishHeader {
                qos,
                packet_id: self.unused_packet_id(session, qos),
                resent: false,
            };
            if self.encode(forward, header, now, output) && qos > Qos::AtMostOnce {
                self.in_flight.insert(header.packet_id, None);
            }
        }
    }

    fn fetch_retained(&mut self) {
        let mut routes = self.shared.routes.lock();
        let Routes {
            retained, replays, ..
        } = &mut *routes;
        let copies = replays.step(retained, (self.peer.id, None));
        drop(routes);
        self.is_replaying = copies.is_some();
        self.retained = copies.unwrap_or_default().into();
        self.peer.with_mailbox(Mailbox::note_progress);
    }

    fn unused_packet_id(&mut self, session: &Session, qos: Qos) -> u16 {
        if qos == Qos::AtMostOnce {
            return 0;
        }
        while self.last_packet_id == 0 || self.is_in_use(session, self.last_packet_id) {
            self.last_packet_id = self.last_packet_id.wrapping_add(1);
        }
        self.last_packet_id
    }

    /// Encodes the entries of a persistent session's queue that may be sent now.
    pub fn fill_from_queue(
        &mut self,
        session: &mut Session,
        output: &mut Output,
    ) -> mqhook_store::Result<()> {
        let Some(mut cursor) = self.cursor.take() else {
            return Ok(());
        };
        let result = self.send_entries(&mut cursor, session, output);
        self.cursor = Some(cursor);
        result
    }

    /// Whether the queue's next entry is likely to be small. Its size is known only once it has been read.
    fn has_small_entries(&self) -> bool {
        let is_small_on_average =
            |ledger: Ledger| ledger.held_bytes() <= ledger.queued() * OUTPUT_BYTES as u64;
        self.was_last_entry_small
            && self
                .peer
                .queue
                .as_ref()
                .map(Queue::ledger)
                .is_some_and(is_small_on_average)
    }

    fn send_entries(
        &mut self,
        cursor: &mut Cursor,
        session: &mut Session,
        output: &mut Output,
    ) -> mqhook_store::Result<()> {
        let now = now();
        self.is_waiting_for_memory = false;
        while self.has_room(output) && self.has_slot(session) && self.finished.len() < MAX_UNSETTLED
        {
            if cursor.peek()?.is_none() {
                session.retained_until = 0;
                break;
            }
            if self.is_in_use(session, packet_id_of(cursor.position())) {
                break;
            }
            if self.shared.memory.is_output_short() && !self.has_small_entries() {
                self.is_waiting_for_memory = true;
                break;
            }
            let Some((number, entry)) = cursor.take()? else {
                break;
            };
            self.was_last_entry_small = entry.message.size() <= OUTPUT_BYTES;
            let qos = entry.message.qos;
            let header = PublishHeader {
                qos,
                packet_id: packet_id_of(number),
                resent: qos > Qos::AtMostOnce && number < session.sent_until,
            };
            session.sent_until = session.sent_until.max(number + 1);
            if number + 1 >= session.retained_until {
                session.retained_until = 0;
            }
            if !self.peer.permissions.may_read(&entry.message.topic) {
                self.shared.incidents.count("read_denied", 1);
                self.finished.push(number);
                continue;
            }
            let options = CopyOptions {
                qos,
                retain: entry.message.retain,
                subscription_ids: match entry.purpose {
                    Purpose::Forward { subscription_ids } => subscription_ids,
                    _ => Vec::new(),
                },
            };
            let buffered = Buffered::new(entry.message, &self.shared.memory.output);
            self.peer.with_mailbox(Mailbox::note_progress);
            if self.encode(Forward { buffered, options }, header, now, output)
                && qos > Qos::AtMostOnce
            {
                self.in_flight.insert(header.packet_id, Some(number));
            } else {
                self.finished.push(number);
            }
        }
        Ok(())
    }

    /// Says whether the message was written. One that has expired, or is larger than the client takes, is not.
    fn encode(
        &mut self,
        forward: Forward,
        header: PublishHeader,
        now: UnixMillis,
        output: &mut Output,
    ) -> bool {
        let message = &forward.buffered.message;
        let client = self.peer.key.client_id.as_str();
        let topic = &*message.topic;
        // The client may hold the packet id of a QoS 2 message until its exchange is finished.
        let is_half_done = header.resent && header.qos == Qos::ExactlyOnce;
        if message.time_to_live(now) == Some(Duration::ZERO) && !is_half_done {
            self.shared.incidents.count("subscriber_message_expired", 1);
            tracing::debug!(client, topic, "a message expired before it was sent");
            return false;
        }

        let start = output.tail.len();
        let alias = self.aliases.choose(topic);
        let version = self.client.dialect.version;
        let packet = |payload| {
            publish_packet(
                message,
                payload,
                &forward.options,
                header,
                alias,
                version,
                now,
            )
        };
        let mut attached = 0;
        if message.payload.len() > OUTPUT_BYTES {
            attached = message.payload.len();
            version.encode_head(packet(Bytes::new()), attached, &mut output.tail);
        } else {
            version.encode(packet(message.payload.clone()), &mut output.tail);
        }
        let size = output.tail.len() - start + attached;
        if let Some(limit) = self
            .client
            .max_packet_size
            .filter(|&limit| size > limit as usize)
        {
            output.tail.truncate(start);
            let description = format!(
                "left out a message of {size} bytes on {topic:?} for {}, which takes at most {limit}",
                self.peer.key
            );
            self.peer.report("too_large_for_subscriber", description);
            return false;
        }
        tracing::debug!(
            client,
            topic,
            qos = header.qos as u8,
            packet_id = header.packet_id,
            "sending a message"
        );
        if let Some(Alias::New(alias)) = alias {
            self.aliases.define(&message.topic, alias);
        }
        if attached > 0 {
            output.attach(forward.buffered.payload());
        }
        true
    }

    /// Takes in a PUBACK or PUBREC, and says whether that message was in flight.
    pub fn acknowledge(&mut self, packet_id: u16, is_taken: bool) -> bool {
        let Some(number) = self.in_flight.remove(&packet_id) else {
            return false;
        };
        tracing::debug!(
            client = self.peer.key.client_id,
            packet_id,
            is_taken,
            "a subscriber answered"
        );
        if !is_taken {
            self.shared.incidents.count("subscriber_rejected", 1);
        }
        if let Some(number) = number {
            self.finished.push(number);
            self.peer.set_grace(WORKING_SECONDS);
        }
        true
    }

    /// Settles the entries that have been finished since the last call.
    pub fn settlement(&mut self) -> Option<Write> {
        let queue = self.peer.queue_id().filter(|_| !self.finished.is_empty())?;
        let finished = std::mem::take(&mut self.finished);
        Some(Box::new(move |txn| {
            for number in finished {
                txn.settle(queue, number, Outcome::Finished(Attempts::default()))?;
            }
            Ok(())
        }))
    }

    /// Waits until [`Self::fill_from_queue`] may find more to send.
    pub async fn queue_changed(&mut self) {
        match &mut self.cursor {
            Some(_) if self.is_waiting_for_memory => {
                Box::pin(tokio::time::sleep(MEMORY_RETRY)).await
            }
            Some(cursor) => cursor.changed().await,
            None => std::future::pending().await,
        }
    }
}
