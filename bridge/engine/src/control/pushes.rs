//! A source's history: its sync log, and the pushes that can be published again.

use mqhook_core::{time::UnixMillis, topic::SYNC_COMPLETED};
use mqhook_store::{Record, Search, StateKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    background::in_background,
    deliveries::{Deliveries, Selection, parse_id},
    error::{Error, Result},
    page::{Page, Paging},
};
use crate::{ambient::now, delivery::delivery_id, inbound::Counts};

/// A replay commits about this many bytes at a time.
const SLICE_BYTES: usize = 1 << 20;
const EXCERPT_CHARACTERS: usize = 200;

/// One verified batch.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SyncRow {
    /// The id of its `sync.completed` event.
    pub id: String,
    pub at: UnixMillis,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredPush {
    pub id: String,
    pub received_at: UnixMillis,
    pub topic: String,
    /// The start of its payload, in which bytes that are not UTF-8 show as U+FFFD.
    pub excerpt: String,
    /// Whether the broker has accepted it.
    pub published: bool,
}

fn excerpt(payload: &[u8]) -> String {
    // No character has more than four bytes.
    let start = String::from_utf8_lossy(&payload[..payload.len().min(4 * EXCERPT_CHARACTERS)]);
    let words = Vec::from_iter(start.split_ascii_whitespace());
    words.join(" ").chars().take(EXCERPT_CHARACTERS).collect()
}

fn is_push(record: &Record) -> bool {
    &*record.entry.message.topic != SYNC_COMPLETED
}

pub struct Pushes {
    pub(super) deliveries: Deliveries,
}

impl Pushes {
    pub(crate) fn new(deliveries: Deliveries) -> Self {
        Self { deliveries }
    }

    /// Newest first.
    pub async fn sync_log(&self, name: &str, paging: Paging) -> Result<Page<SyncRow>> {
        #[derive(Deserialize)]
        struct Completed {
            id: String,
            context: Counts,
        }
        self.history(name, Search::default(), paging, |record, _| {
            let Completed { id, context } = serde_json::from_slice(
                &Some(record)
                    .filter(|record| !is_push(record))?
                    .entry
                    .message
                    .payload,
            )
            .ok()?;
            Some(SyncRow {
                id,
                at: record.entry.received_at,
                counts: context,
            })
        })
        .await
    }

    /// Newest first.
    pub async fn list(
        &self,
        name: &str,
        selection: Selection,
        paging: Paging,
    ) -> Result<Page<StoredPush>> {
        self.history(
            name,
            selection.of_source(name)?.search()?,
            paging,
            |record, id| {
                let (topic, published) = (
                    record.entry.message.topic.to_string(),
                    record.state.kind() == StateKind::Delivered,
                );
                is_push(record).then_some(StoredPush {
                    id,
                    received_at: record.entry.received_at,
                    topic,
                    excerpt: excerpt(&record.entry.message.payload),
                    published,
                })
            },
        )
        .await
    }

    async fn history<T: Send + 'static>(
        &self,
        name: &str,
        search: Search,
        paging: Paging,
        item: fn(&Record, String) -> Option<T>,
    ) -> Result<Page<T>> {
        let queue = self.deliveries.find_source(name)?.outbox.queue.clone();
        let end = paging
            .cursor
            .as_deref()
            .map_or(Ok(u64::MAX), str::parse)
            .map_err(|_| Paging::bad_cursor())?;
        in_background(move || {
            let mut page = Page::from_iter([]);
            for record in queue.search(end, search) {
                let record = record?;
                let Some(item) = item(&record, delivery_id(queue.id(), record.number)) else {
                    continue;
                };
                if page.items.len() == paging.limit() {
                    return Ok(Page {
                        next: Some((record.number + 1).to_string()),
                        ..page
                    });
                }
                page.items.push(item);
            }
            Ok(page)
        })
        .await
    }

    /// Publishes stored pushes again, oldest first, as they were published the first time.
    pub(super) async fn republish(
        &self,
        name: &str,
        id: Option<String>,
        search: Search,
    ) -> Result<u64> {
        let active = self.deliveries.find_source(name)?;
        // A subscriber has a push a moment before the store knows it as published.
        active.is_emptied_soon().await;
        let queue = active.outbox.queue.clone();
        let source = queue.id();
        let unknown = || {
            Error::NotFound(format!(
                "no such push is stored and published; `mqhook source pushes {name}` lists them"
            ))
        };
        let only = id
            .map(|id| {
                parse_id(&id)
                    .filter(|(queue, _)| *queue == source)
                    .ok_or_else(unknown)
            })
            .transpose()?
            .map(|(_, number)| number);
        let mut numbers = in_background(move || {
            let records = queue.search(
                only.map_or(u64::MAX, |number| number.saturating_add(1)),
                Search {
                    state: Some(StateKind::Delivered),
                    ..search
                },
            );
            let wanted = |record: &Record| {
                is_push(record) && only.is_none_or(|number| number == record.number)
            };
            let records = records.take(if only.is_some() { 1 } else { usize::MAX });
            Ok(records
                .filter_map(|record| {
                    record
                        .map(|record| wanted(&record).then_some(record.number))
                        .transpose()
                })
                .collect::<Result<Vec<_>, _>>()?)
        })
        .await?;
        if only.is_some() && numbers.is_empty() {
            return Err(unknown());
        }

        let mut replayed = 0;
        while !numbers.is_empty() {
            let dispatcher = self.deliveries.outbound.dispatcher.clone();
            let now = now();
            let commit = self.deliveries.store.admit(move |txn| {
                let mut bytes = 0;
                while bytes < SLICE_BYTES
                    && let Some(number) = numbers.pop()
                {
                    let Some(message) = txn.entry(source, number)?.map(|entry| entry.message)
                    else {
                        continue;
                    };
                    bytes += message.size();
                    replayed += 1;
                    dispatcher.publish(message, now)(txn)?;
                }
                Ok((numbers, replayed))
            });
            (numbers, replayed) = commit.await?;
        }
        Ok(replayed)
    }
}
