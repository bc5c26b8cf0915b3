//! Plans the commit of a batch: what is new or changed in it, and then `sync.completed`, which is also the row of the sync
//! log.
//!
//! Only the commit can tell what is new, yet the messages must be made before it. So they are made for an expected
//! verdict, at first that everything is new. A commit that comes to another verdict writes nothing and returns that one,
//! and the caller plans again.

use std::{iter, sync::Arc};

use mqhook_core::{
    batch::{Account, Batch},
    event::SYNC_COMPLETED_NAME,
    json::ObjectWriter,
    message::Message,
    revision::{Fingerprint, Novelty},
    topic::SYNC_COMPLETED,
};
use mqhook_store::{Dedup, DedupKey, Result, Txn};
use smallvec::SmallVec;

use super::{
    account_names::{AccountNames, Collision},
    arrival::Arrival,
    receipt::{Counts, Receipt},
};
use crate::ambient::new_id;

/// Scopes of dedup keys. A transaction's scope is its account's id, which holds a colon, and these do not.
const ACCOUNTS: &str = "account";
const BARE_ACCOUNTS: &str = "bare account";
const BATCHES: &str = "batch";

pub struct Import {
    arrival: Arrival,
    batch: Batch,
    /// The sender's id for the push, with the batch's content.
    push: Option<(DedupKey, Fingerprint)>,
    /// In the order of the batch's accounts.
    keys: SmallVec<AccountKeys, 1>,
    names: AccountNames,
}

struct AccountKeys {
    /// Remembers that the account exists.
    bare: DedupKey,
    /// Remembers its name, balance and so on.
    details: DedupKey,
    transactions: SmallVec<DedupKey, 1>,
}

/// What is new in a batch.
#[derive(Clone, PartialEq)]
pub struct Verdict {
    /// One for each transaction, in order.
    transactions: SmallVec<Novelty, 16>,
    /// Whether any account or transaction is new or changed.
    has_news: bool,
}

pub enum Committed {
    Stored,
    Unexpected(Verdict),
    Collision(Collision),
}

impl Import {
    /// `id` is the sender's id for the push. A retry is signed afresh, so only that tells it from a change back.
    pub fn new(arrival: Arrival, batch: Batch, id: Option<&str>) -> Self {
        let keys_of = |account: &Account| {
            let transactions = account.transactions.iter();
            AccountKeys {
                bare: arrival.dedup_key(BARE_ACCOUNTS, &account.id),
                details: arrival.dedup_key(ACCOUNTS, &account.id),
                transactions: transactions
                    .map(|transaction| arrival.dedup_key(&account.id, &transaction.id))
                    .collect(),
            }
        };
        Self {
            // The content counts too, so that a script that always sends the same id loses nothing.
            push: id.map(|id| (arrival.dedup_key(BATCHES, id), batch.fingerprint())),
            keys: batch.accounts.iter().map(keys_of).collect(),
            names: AccountNames::of(&batch),
            arrival,
            batch,
        }
    }

    /// The verdict on a batch of which every record has this `novelty`.
    pub fn verdict_if_all(&self, novelty: Novelty) -> Verdict {
        let count = self.keys.iter().map(|keys| keys.transactions.len()).sum();
        Verdict {
            transactions: iter::repeat_n(novelty, count).collect(),
            has_news: novelty != Novelty::Duplicate,
        }
    }

    /// The write that stores the batch, if the verdict is the `expected` one.
    pub fn plan(
        self: Arc<Self>,
        expected: Verdict,
    ) -> impl FnOnce(&mut Txn) -> Result<Committed> + Send + use<> {
        let news = expected.has_news.then(|| {
            let mut novelties = expected.transactions.iter();
            let json = self
                .batch
                .to_json_with(|| novelties.next() != Some(&Novelty::Duplicate));
            self.arrival
                .publish(self.arrival.message("batch", json.into()))
        });
        let completion = self
            .arrival
            .publish(self.completion(self.counts(&expected)));
        move |txn| {
            let mut dedup = Dedup::default();
            let verdict = self.judge(txn, &mut dedup)?;
            if verdict != expected {
                return Ok(Committed::Unexpected(verdict));
            }
            let queue = self.arrival.source.stored.queue;
            if let Some(collision) = self.names.register(txn, queue, self.arrival.now)? {
                return Ok(Committed::Collision(collision));
            }
            dedup.store(txn)?;
            if let Some(news) = news {
                news(txn)?;
            }
            completion(txn).map(|()| Committed::Stored)
        }
    }

    fn judge<'a>(&'a self, txn: &Txn, dedup: &mut Dedup<'a>) -> Result<Verdict> {
        let mut check =
            |key, fingerprint| dedup.check(txn, key, self.arrival.occurrence(fingerprint));
        if let Some((key, content)) = &self.push
            && check(key, *content)? == Novelty::Duplicate
        {
            return Ok(self.verdict_if_all(Novelty::Duplicate));
        }
        let mut transactions = SmallVec::new();
        let mut has_news = false;
        for (account, keys) in self.batch.accounts.iter().zip(&self.keys) {
            if account.bare {
                has_news |= check(&keys.bare, Fingerprint::default())? == Novelty::New;
            } else {
                let novelty = check(&keys.details, account.fingerprint)?;
                if novelty == Novelty::New {
                    // So that a later push that gives only its id is no news.
                    check(&keys.bare, Fingerprint::default())?;
                }
                has_news |= novelty != Novelty::Duplicate;
            }
            for (transaction, key) in account.transactions.iter().zip(&keys.transactions) {
                let novelty = check(key, transaction.fingerprint)?;
                has_news |= novelty != Novelty::Duplicate;
                transactions.push(novelty);
            }
        }
        Ok(Verdict {
            transactions,
            has_news,
        })
    }

    fn counts(&self, verdict: &Verdict) -> Counts {
        let count = |novelty| {
            verdict
                .transactions
                .iter()
                .filter(|&&other| other == novelty)
                .count() as u64
        };
        Counts {
            accounts: self.batch.accounts.len() as u64,
            new_transactions: count(Novelty::New),
            updated_transactions: count(Novelty::Updated),
            duplicate_transactions: count(Novelty::Duplicate),
        }
    }

    pub fn receipt(&self, verdict: &Verdict) -> Receipt {
        Receipt::Batch {
            counts: self.counts(verdict),
            unknown_fields: self.batch.unknown_fields.clone(),
        }
    }

    /// `sync.completed`.
    fn completion(&self, counts: Counts) -> Message {
        let name = &self.arrival.source.stored.fields.name;
        let mut json = Vec::with_capacity(320 + 2 * name.len());
        let mut envelope = ObjectWriter::new(&mut json);
        envelope.string("id", &new_id());
        envelope.string("event", SYNC_COMPLETED_NAME);
        envelope.string("timestamp", &self.arrival.now.to_string());
        envelope.string("entity_type", "source");
        envelope.string("entity_uid", name);
        let mut context = ObjectWriter::new(envelope.member("context"));
        context.string("source", name);
        context.number("accounts", counts.accounts);
        context.number("new_transactions", counts.new_transactions);
        context.number("updated_transactions", counts.updated_transactions);
        context.number("duplicate_transactions", counts.duplicate_transactions);
        context.end();
        envelope.end();
        Message {
            properties: self.arrival.properties.clone(),
            ..Message::new(SYNC_COMPLETED, json)
        }
    }
}
