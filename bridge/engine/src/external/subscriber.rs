//! The connection that receives. A message is acknowledged, in order, only after its commit.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use mqhook_client::{Ack, Arrival, Client, Connection, ConnectionError, Incoming, Reason};
use mqhook_store::{Result, Store, Write};
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    ack_window::AckWindow,
    admission::Admission,
    limits,
    redeliveries::Redeliveries,
    shared::{Shared, Subscribed},
    subscriptions::{Change, Subscriptions},
};
use crate::{ambient::now, intake::Intake};

/// How many bytes are read ahead of the disk. A broker drops what a subscriber is too slow to take.
const READ_AHEAD: usize = 16 << 20;
const BATCH_MESSAGES: usize = 2048;
const BATCH_BYTES: usize = 2 << 20;
const WHILE_FULL: Duration = Duration::from_millis(250);
/// A line leaves `status` after an hour, so a limit that still holds is reported again.
const REPORT_LIMITS_EVERY: Duration = Duration::from_mins(50);

/// How often the broker is asked to confirm a trickle of acknowledgements.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// After a break, how long unstored messages wait to learn whether the broker will send them again.
const HOLD_FOR: Duration = Duration::from_secs(10);

/// The packet id of the change that awaits the broker's answer, and where that answer goes.
type OpenRequest = Option<(u16, oneshot::Sender<Reason>)>;

/// A batch on its way to the disk. It gives what to acknowledge, or `None` if shutdown came while the store was full.
type Commit = BoxFuture<'static, Result<Option<Vec<Ack>>>>;

pub struct Subscriber {
    shared: Arc<Shared>,
    store: Store,
    admission: Admission,
    window: AckWindow,
    /// What has been read and is not yet in a commit, and its size.
    arrivals: VecDeque<Arrival>,
    waiting_bytes: usize,
    commit: Option<Commit>,
    committing_bytes: usize,
}

/// About how much memory an arrival takes, with its allocations' overhead.
fn size(arrival: &Arrival) -> usize {
    size_of::<Arrival>() + arrival.message.size()
}

impl Subscriber {
    pub fn new(shared: Arc<Shared>, store: Store, intake: Arc<dyn Intake>) -> Self {
        Self {
            admission: Admission::new(shared.clone(), intake),
            window: AckWindow::default(),
            shared,
            store,
            arrivals: VecDeque::new(),
            waiting_bytes: 0,
            commit: None,
            committing_bytes: 0,
        }
    }

    pub async fn run(mut self, mut client: Client) -> Result<()> {
        let shared = self.shared.clone();
        let mut subscriptions = Subscriptions::read(shared.clone(), self.store.clone())?;
        self.admission.redeliveries = Redeliveries::new(self.store.documents()?);
        let mut next = shared.stopping.run_until_cancelled(client.connect()).await;
        while let Some(mut connection) = next {
            let Some(error) = self.serve(&mut connection, &mut subscriptions).await? else {
                for ack in self.store_all().await? {
                    connection.ack(ack);
                }
                connection.close().await;
                break;
            };
            client.lost(&error);
            shared.subscribed.send_replace(Subscribed::default());
            let node = connection.node;
            drop(connection);
            next = self.reconnect(&mut client, node).await?;
        }
        Ok(())
    }

    /// Gives the next connection, or `None` at shutdown.
    ///
    /// What has arrived and is not stored is left to the broker only if the same `node` is soon back with the session,
    /// and so will send it again. Otherwise it is stored, since a repeat is better than a loss.
    async fn reconnect(&mut self, client: &mut Client, node: usize) -> Result<Option<Connection>> {
        let (held, at_qos_0) = self
            .arrivals
            .drain(..)
            .partition(|arrival| arrival.ack.is_some());
        self.set_arrivals(at_qos_0);
        self.store_all().await?;

        let stopping = self.shared.stopping.clone();
        let mut connecting = pin!(stopping.run_until_cancelled(client.connect()));
        let early = timeout(HOLD_FOR, &mut connecting).await;
        let comes_again = matches!(&early, Ok(Some(next)) if next.node == node && next.capabilities().session_present);
        if !comes_again {
            self.set_arrivals(held);
            self.store_all().await?;
        }
        Ok(match early {
            Ok(next) => next,
            Err(_) => connecting.await,
        })
    }

    fn set_arrivals(&mut self, arrivals: VecDeque<Arrival>) {
        self.waiting_bytes = arrivals.iter().map(size).sum();
        self.arrivals = arrivals;
    }

    /// Gives what broke the connection, or `None` at shutdown.
    async fn serve(
        &mut self,
        connection: &mut Connection,
        subscriptions: &mut Subscriptions,
    ) -> Result<Option<ConnectionError>> {
        let shared = self.shared.clone();
        let broker = connection.capabilities().clone();
        subscriptions.connected(&broker);
        self.admission.connected(&broker);
        self.window = AckWindow::default();
        let mut confirmations = interval(CONFIRM_EVERY);
        confirmations.set_missed_tick_behavior(MissedTickBehavior::Delay);
        limits::report(&shared, &broker);
        let mut reminders = interval(REPORT_LIMITS_EVERY);
        reminders.reset();
        let (requests, mut changes) = mpsc::channel(1);
        let mut following = pin!(subscriptions.follow(&broker, requests));
        let mut stopping = pin!(shared.stopping.cancelled());
        let mut open_request = None;
        loop {
            if let Some(mark) = self.window.answered(connection.pongs()) {
                self.admission.redeliveries.confirm(mark, now());
            }
            // With no room to read, the answer to a ping cannot be seen, so waiting for it would never end.
            self.start_commit(if self.has_room() {
                self.window.room()
            } else {
                BATCH_MESSAGES
            });
            let has_room = self.has_room();
            let reading = async {
                if has_room {
                    connection.next().await
                } else {
                    Err(connection.pause().await)
                }
            };
            tokio::select! {
                biased;
                () = &mut stopping => return Ok(None),
                Some(acks) = OptionFuture::from(self.commit.as_mut()) => {
                    let Some(acks) = self.end_commit(acks?) else {
                        return Ok(None);
                    };
                    for &ack in &acks {
                        connection.ack(ack);
                    }
                    if self.window.acknowledged(acks.len(), self.admission.redeliveries.mark()) {
                        self.window.ping(|| connection.ping());
                    }
                }
                _ = confirmations.tick() => {
                    self.window.ping(|| connection.ping());
                    if self.commit.is_none() {
                        self.commit(Vec::new(), Vec::new());
                    }
                }
                failure = &mut following => match failure? {},
                Some((change, reply)) = changes.recv() => open_request = request(connection, change, reply),
                _ = reminders.tick() => limits::report(&shared, &broker),
                incoming = reading => {
                    if let Err(error) = incoming.and_then(|first| self.receive(first, connection, &mut open_request)) {
                        return Ok(Some(error));
                    }
                }
            }
        }
    }

    fn has_room(&self) -> bool {
        self.waiting_bytes + self.committing_bytes < READ_AHEAD
    }

    /// Takes `first`, and what was read with it.
    fn receive(
        &mut self,
        first: Incoming,
        connection: &mut Connection,
        open_request: &mut OpenRequest,
    ) -> Result<(), ConnectionError> {
        let mut next = Some(first);
        while let Some(incoming) = next {
            match incoming {
                Incoming::Message(arrival) => {
                    if let Some(ack) = arrival.ack {
                        self.admission.redeliveries.saw(ack.packet_id);
                    }
                    self.waiting_bytes += size(&arrival);
                    self.arrivals.push_back(arrival);
                }
                Incoming::Answer(packet_id, reason) => {
                    if let Some((_, reply)) = open_request.take_if(|(open, _)| *open == packet_id) {
                        reply.send(reason).ok();
                    }
                }
                Incoming::Pong => {}
            }
            next = if self.has_room() {
                connection.try_next()?
            } else {
                None
            };
        }
        Ok(())
    }

    /// Starts to store the oldest arrivals, with at most `max_acks` to acknowledge, unless a commit is under way.
    fn start_commit(&mut self, max_acks: usize) {
        if self.commit.is_some() || self.arrivals.is_empty() || max_acks == 0 {
            return;
        }
        self.admission.refresh();
        let mut writes = Vec::new();
        let mut acks = Vec::new();
        let mut write_bytes = 0;
        for _ in 0..BATCH_MESSAGES {
            let has_room =
                self.committing_bytes + write_bytes < BATCH_BYTES && acks.len() < max_acks;
            let Some(arrival) = self.arrivals.pop_front_if(|_| has_room) else {
                break;
            };
            self.committing_bytes += size(&arrival);
            acks.extend(arrival.ack);
            if let Some(sized) = self.admission.accept(arrival) {
                write_bytes += sized.bytes;
                writes.push(sized.write);
            }
        }
        self.waiting_bytes -= self.committing_bytes;
        if self.arrivals.is_empty() {
            self.arrivals.shrink_to(BATCH_MESSAGES);
        }
        self.commit(writes, acks);
    }

    fn commit(&mut self, mut writes: Vec<Write>, acks: Vec<Ack>) {
        writes.extend(self.admission.redeliveries.take_write(now()));
        self.commit = Some(Box::pin(commit(
            self.shared.clone(),
            self.store.clone(),
            self.admission.intake.clone(),
            writes,
            acks,
        )));
    }

    fn end_commit(&mut self, acks: Option<Vec<Ack>>) -> Option<Vec<Ack>> {
        self.commit = None;
        self.committing_bytes = 0;
        // No later message may be acknowledged before these.
        if acks.is_none() {
            self.arrivals.clear();
            self.waiting_bytes = 0;
        }
        acks
    }

    /// Gives what to acknowledge.
    async fn store_all(&mut self) -> Result<Vec<Ack>> {
        let mut acks = Vec::new();
        loop {
            self.start_commit(BATCH_MESSAGES);
            let Some(commit) = self.commit.take() else {
                return Ok(acks);
            };
            acks.extend(self.end_commit(commit.await?).unwrap_or_default());
        }
    }
}

fn request(
    connection: &mut Connection,
    change: Change,
    reply: oneshot::Sender<Reason>,
) -> OpenRequest {
    let sent = match change {
        Change::Subscribe(subscription) => connection.subscribe(&subscription),
        Change::Unsubscribe(filter) => Ok(connection.unsubscribe(&filter)),
    };
    match sent {
        Ok(packet_id) => Some((packet_id, reply)),
        Err(reason) => {
            reply.send(reason).ok();
            None
        }
    }
}

async fn commit(
    shared: Arc<Shared>,
    store: Store,
    intake: Arc<dyn Intake>,
    writes: Vec<Write>,
    acks: Vec<Ack>,
) -> Result<Option<Vec<Ack>>> {
    if writes.is_empty() {
        return Ok(Some(acks));
    }
    // Meanwhile the broker holds the rest back.
    while store.usage().full.is_some() || intake.is_exhausted() {
        if shared
            .stopping
            .run_until_cancelled(sleep(WHILE_FULL))
            .await
            .is_none()
        {
            tracing::warn!(
                "there is no room at shutdown, so messages stay with the broker, and those at QoS 0 are lost"
            );
            return Ok(None);
        }
    }
    let write_all: Write = Box::new(|txn| writes.into_iter().try_for_each(|write| write(txn)));
    if acks.is_empty() {
        store.commit_deferred(write_all).await?;
    } else {
        store.commit(write_all).await?;
    }
    Ok(Some(acks))
}
