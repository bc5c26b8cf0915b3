//! Opens the store, and is the way into it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    thread,
};

use mqhook_core::{incidents::Incidents, message::Message, time::UnixMillis};
use tokio::sync::watch;

use crate::{
    backup::Snapshot,
    content::Content,
    directory::{DataDirectory, Original},
    disk::{Committer, Sizes},
    document::Document,
    error::{Error, Full, Result},
    format1,
    inbox::{Commit, Inbox, Mode},
    janitor::Retention,
    keys::{QueueId, Table},
    queue::Queue,
    repair::migrate,
    scrub::Scrubber,
    space::{Quota, Space, Usage},
    txn::Txn,
    upstream::Lease,
    view::Shown,
    writer::Writer,
};

#[derive(Clone)]
pub struct Store {
    pub(crate) content: Arc<Content>,
    inbox: Arc<Inbox>,
    pub(crate) shown: Arc<Shown>,
    ended: watch::Receiver<Option<Result<()>>>,
    incidents: Arc<Incidents>,
    lease: Option<Arc<Lease>>,
    _directory: Arc<DataDirectory>,
}

/// Creates the store, or converts one of an earlier format, if need be.
pub(crate) fn open_committer(
    directory: &DataDirectory,
    sizes: Sizes,
    space: &mut Space,
) -> Result<Committer> {
    if !directory.has_store() {
        if !space.make_room(2 * sizes.round)? {
            return Err(Full::Disk.into());
        }
        directory.build(|path| Committer::create(path, sizes)?.close())?;
        directory.install(Original::Remove)?;
    } else if format1::is_in(&directory.store()) {
        if !space.make_room(format1::ROOM_TO_OPEN)? {
            return Err(Error::NoRoomToMigrate);
        }
        migrate(directory)?;
    }
    Committer::open(&directory.store(), sizes, &mut |bytes| {
        space.make_room(bytes)
    })
}

impl Store {
    /// Opens a store that is in no failover group.
    pub fn open(data_dir: &Path, quota: Quota, retention: Retention) -> Result<Self> {
        let directory = DataDirectory::lock(data_dir)?;
        let mut space = Space::new(data_dir, quota)?;
        let committer = open_committer(&directory, Sizes::for_quota(quota.max_size), &mut space)?;
        if committer.is_in_group() {
            return Err(Error::InGroup);
        }
        Self::start(directory, committer, space, retention)
    }

    pub(crate) fn start(
        directory: DataDirectory,
        committer: Committer,
        space: Space,
        retention: Retention,
    ) -> Result<Self> {
        let lease = committer.lease.clone();
        let writer = Writer::new(committer, space, retention)?;

        let (end, ended) = watch::channel(None);
        let store = Self {
            content: writer.content.clone(),
            inbox: writer.inbox.clone(),
            shown: writer.shown.clone(),
            ended,
            lease,
            incidents: writer.incidents.clone(),
            _directory: directory.into(),
        };
        let scrubber = Scrubber::start(store.content.clone())?;
        thread::Builder::new().name("store".into()).spawn(move || {
            let inbox = writer.inbox.clone();
            let result =
                catch_unwind(AssertUnwindSafe(|| writer.run())).unwrap_or(Err(Error::Closed));
            inbox.abandon();
            drop(scrubber);
            end.send_replace(Some(result));
        })?;
        Ok(store)
    }

    /// Commits something new, unless the store is full.
    pub fn admit<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        match self.usage().full {
            Some(full) => Commit::refused(full.into()),
            None => self.inbox.post(Mode::Admit, write),
        }
    }

    /// Commits even if the store is full, because progress and purges are what makes room.
    pub fn commit<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        self.inbox.post(Mode::Durable, write)
    }

    /// Resolves as soon as readers see the writes. They become durable with the next commit, or after 1.25 s.
    pub fn commit_deferred<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Commit<T> {
        self.inbox.post(Mode::Deferred, write)
    }

    pub fn queue(&self, id: QueueId) -> Result<Queue> {
        let queues = self.shown.queues.lock();
        let shown = queues
            .get(&id)
            .ok_or_else(|| Error::Damaged(format!("queue {id} is missing")))?;
        Ok(Queue {
            id,
            content: self.content.clone(),
            view: shown.view.subscribe(),
            standing: shown.standing.clone(),
        })
    }

    pub fn documents<D: Document>(&self) -> Result<Vec<D>> {
        self.content.disk.documents()
    }

    /// One that is damaged is left out, and recorded as a loss.
    pub fn retained_messages(&self) -> Result<Vec<Message>> {
        self.content
            .clone()
            .decode_all(Table::Retained.key())
            .collect()
    }

    /// The process's one record of what was dropped, refused or lost.
    pub fn incidents(&self) -> &Arc<Incidents> {
        &self.incidents
    }

    /// The lines for `status` about what damage has lately cost. Unlike incidents, they outlast a restart.
    pub fn losses(&self, now: UnixMillis) -> Vec<String> {
        let losses = self.shown.losses.lock();
        losses
            .iter()
            .filter(|(loss, _)| loss.is_shown(now))
            .map(|(_, line)| line.clone())
            .collect()
    }

    /// Whether another node of the failover group may have taken over. From then on every commit fails, and nothing
    /// may be sent or acknowledged.
    pub fn is_fenced(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| !lease.is_held())
    }

    pub fn usage(&self) -> Usage {
        *self.shown.usage.lock()
    }

    /// The means to write a backup.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.inbox.clone())
    }

    /// Waits until the writer has ended, and gives the error if a write failed.
    pub async fn ended(&self) -> Result<()> {
        let mut ended = self.ended.clone();
        let result = ended
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|result| result.clone());
        result.unwrap_or(Err(Error::Closed))
    }

    /// Commits what has been posted, and takes nothing more.
    pub async fn close(&self) -> Result<()> {
        self.inbox.close();
        self.ended().await
    }
}
