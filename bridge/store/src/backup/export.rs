//! Turns an image of the store into lines, and counts what should be there and is not.

use std::{
    collections::{BTreeMap, HashMap},
    time::SystemTime,
};

use bytes::Bytes;
use mqhook_core::time::UnixMillis;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::line::Line;
use crate::{
    codec::decode,
    disk::Image,
    document::{Document, StoredDocument},
    error::Result,
    failures::{Failure, latest, unknown_dead_letter},
    keys::{Key, QueueId, Table},
    ledger::Purpose,
    loss::{Loss, LossKind},
    numbers::{Set, Sets},
    owner::Owners,
    page::{BUCKET, Receipt, Record, Stored, records},
    seen::Siblings,
    state::{QueueState, State},
    upstream::Position,
};

/// Takes the lines, and adds up the losses that are found on the way.
pub struct Output<'a> {
    write: &'a mut dyn FnMut(Line) -> Result<()>,
    owners: Owners,
    losses: BTreeMap<Key, Loss>,
    now: UnixMillis,
}

impl<'a> Output<'a> {
    pub fn new(write: &'a mut dyn FnMut(Line) -> Result<()>) -> Self {
        Self {
            write,
            owners: Owners::default(),
            losses: BTreeMap::new(),
            now: SystemTime::now().into(),
        }
    }

    pub fn line(&mut self, line: Line) -> Result<()> {
        (self.write)(line)
    }

    pub fn document(&mut self, StoredDocument { kind, name, json }: StoredDocument) -> Result<()> {
        // A store that is built from lines has its values under other keys, so it is no copy of its group's.
        if kind == Position::KIND {
            return Ok(());
        }
        self.owners.add(&kind, &name, &json);
        self.line(Line::Document {
            kind,
            name,
            body: RawValue::from_string(json)?,
        })
    }

    /// `key` is that of the siblings, in either format.
    pub fn seen(&mut self, key: &Key, siblings: Siblings) -> Result<()> {
        siblings.into_iter().try_for_each(|(last, seen)| {
            self.line(Line::Seen {
                queue: key.queue(),
                key: [key.after_queue(), &[last]].concat().into(),
                seen,
            })
        })
    }

    pub fn lose(&mut self, queue: Option<QueueId>, kind: LossKind, count: u64) {
        self.lose_between(queue, kind, count, [None; 2]);
    }

    fn lose_between(
        &mut self,
        queue: Option<QueueId>,
        kind: LossKind,
        count: u64,
        received: [Option<UnixMillis>; 2],
    ) {
        if count > 0 {
            let [received_from, received_until] = received;
            let loss = Loss {
                received_from,
                received_until,
                ..Loss::new(queue, kind, count, self.now)
            };
            self.losses
                .entry(loss.key())
                .and_modify(|known| known.add(&loss))
                .or_insert(loss);
        }
    }

    /// Writes the lines of the losses, and describes each.
    pub fn finish(mut self) -> Result<Vec<String>> {
        let mut descriptions = Vec::new();
        for loss in std::mem::take(&mut self.losses).into_values() {
            descriptions.push(loss.describe(&self.owners));
            self.line(Line::Loss(loss))?;
        }
        Ok(descriptions)
    }
}

/// `state` says which of the image's entries count.
pub fn export(image: &Image, state: &State, output: &mut Output) -> Result<()> {
    for value in image.whole_values(Table::Documents.key().and_below()) {
        output.document(decode(&value?.1)?)?;
    }
    for value in image.values(Table::Retained.key().and_below()) {
        match value?.1 {
            Some(bytes) => output.line(Line::Retained(decode(&bytes)?))?,
            None => output.lose(None, LossKind::Retained, 1),
        }
    }
    for (&id, queue) in &state.queues {
        if queue.ledger.purpose != Purpose::Dropped {
            export_queue(image, id, queue, output)?;
        }
    }
    for value in image.whole_values(Table::Losses.key().and_below()) {
        output.line(Line::Loss(decode(&value?.1)?))?;
    }
    Ok(())
}

fn export_queue(image: &Image, id: QueueId, queue: &QueueState, output: &mut Output) -> Result<()> {
    let QueueState { ledger, sets, .. } = queue;
    output.line(Line::Queue {
        id,
        purpose: ledger.purpose,
        received: ledger.received,
        settled: Vec::new(),
        stamp: ledger.stamp.clone(),
    })?;
    let mut entries = Entries {
        image,
        queue: id,
        sets,
        receipts: Receipts::new(image, id),
        next: 0,
        last_received: None,
    };
    for page in image.whole_values(Table::Log.of(id).and_below()) {
        for record in records(&page?.1) {
            entries.export(record, ledger.purpose, output)?;
        }
    }
    entries.lose_until(u64::MAX, Some(ledger.last_received), output);

    for value in image.whole_values(Table::Seen.of(id).and_below()) {
        let (key, bytes) = value?;
        output.seen(&key, decode(&bytes)?)?;
    }
    for value in image.whole_values(Table::Marks.of(id).and_below()) {
        let (key, bytes) = value?;
        output.line(Line::Mark {
            queue: id,
            key: Bytes::copy_from_slice(key.after_queue()),
            mark: decode(&bytes)?,
        })?;
    }
    for value in image.values(Table::Values.of(id).and_below()) {
        match value? {
            (key, Some(value)) => output.line(Line::Value {
                queue: id,
                key: Bytes::copy_from_slice(key.after_queue()),
                value,
            })?,
            (_, None) => output.lose(Some(id), LossKind::Values, 1),
        }
    }
    Ok(())
}

/// Goes through the entries of one queue, in order.
struct Entries<'a> {
    image: &'a Image,
    queue: QueueId,
    sets: &'a Sets,
    receipts: Receipts<'a>,
    /// The entries below this number have been written, or counted as lost.
    next: u64,
    last_received: Option<UnixMillis>,
}

impl Entries<'_> {
    fn export(&mut self, record: Record, purpose: Purpose, output: &mut Output) -> Result<()> {
        let queue = self.queue;
        let number = record.number;
        if number < self.next || !self.sets.any_has(&Set::KEPT, number) {
            return Ok(());
        }
        let Stored { body, mut entry } = record.decode()?;
        if let Some(body) = body {
            let Some(payload) = self.image.get(body.key(Table::Bodies))? else {
                return Ok(());
            };
            entry.message.payload = payload;
        }
        let received_at = entry.received_at;
        self.lose_until(number, Some(received_at), output);
        self.next = number + 1;
        self.last_received = Some(received_at);
        let settled = !self.sets.any_has(&Set::HELD, number);
        output.line(Line::Entry {
            queue,
            number,
            settled,
            entry,
        })?;

        let mut lacks_record = false;
        if self.sets[Set::Finished].contains(number) {
            let receipt = self.receipts.take(number)?;
            lacks_record |= receipt.is_none() && purpose == Purpose::Deliveries;
            output.line(Line::Receipt {
                queue,
                number,
                receipt: receipt.unwrap_or_default(),
            })?;
        }
        if self.sets[Set::Queued].contains(number) {
            if self.sets[Set::Retrying].contains(number) {
                match self.failure(Failure::Retry, number)? {
                    Some(retry) => output.line(Line::Retry {
                        queue,
                        number,
                        retry,
                        entry: None,
                    })?,
                    None => lacks_record = true,
                }
            }
        } else if !settled {
            let letter = self.failure(Failure::Dead, number)?;
            lacks_record |= letter.is_none();
            let letter = letter.unwrap_or_else(|| unknown_dead_letter(received_at));
            output.line(Line::Dead {
                queue,
                number,
                letter,
                entry: None,
            })?;
        }
        output.lose(Some(queue), LossKind::Attempts, lacks_record.into());
        Ok(())
    }

    fn failure<T: DeserializeOwned>(&self, kind: Failure, number: u64) -> Result<Option<T>> {
        let group = self
            .image
            .get(kind.key(self.queue, number))?
            .unwrap_or_default();
        latest(&group, number).map(Record::decode).transpose()
    }

    /// Counts the entries as lost that should have come before the one numbered `end`.
    fn lose_until(&mut self, end: u64, received_until: Option<UnixMillis>, output: &mut Output) {
        while let Some(number) = self
            .sets
            .first_from(&Set::KEPT, self.next)
            .filter(|&number| number < end)
        {
            let kind = if self.sets.any_has(&Set::HELD, number) {
                LossKind::Messages
            } else {
                LossKind::History
            };
            output.lose_between(
                Some(self.queue),
                kind,
                1,
                [self.last_received, received_until],
            );
            self.next = number + 1;
        }
    }
}

/// Finds the receipts of one queue, and keeps those of the last bucket.
pub struct Receipts<'a> {
    image: &'a Image,
    queue: QueueId,
    bucket: Option<u64>,
    receipts: HashMap<u64, Receipt>,
}

impl<'a> Receipts<'a> {
    pub fn new(image: &'a Image, queue: QueueId) -> Self {
        Self {
            image,
            queue,
            bucket: None,
            receipts: HashMap::new(),
        }
    }

    pub fn take(&mut self, number: u64) -> Result<Option<Receipt>> {
        let bucket = number / BUCKET;
        if self.bucket.replace(bucket) != Some(bucket) {
            self.receipts.clear();
            for value in self
                .image
                .whole_values(Table::Receipts.of(self.queue).number(bucket).and_below())
            {
                for record in records(&value?.1) {
                    self.receipts.insert(record.number, record.decode()?);
                }
            }
        }
        Ok(self.receipts.remove(&number))
    }
}
