//! ImportBatch, the format of the kasas finance server: accounts and their transactions.
//!
//! A batch is read from what senders really type into one clean form, with ids that are unique to its source. Omitted
//! fields stay omitted, and fields that the format does not have are passed on and named.

mod accounts;
mod document;
mod error;
mod fields;
mod ids;
mod record;
mod scalars;
mod shared_ids;

use std::collections::BTreeSet;

pub use self::{
    accounts::{Account, KeyName, Transaction},
    document::Document,
    error::Unusable,
};
use self::{
    fields::{Fields, Shape},
    record::Record,
};
use crate::revision::Fingerprint;

#[derive(Debug)]
pub struct Batch {
    head: Record,
    pub accounts: Vec<Account>,
    /// The first few fields that the format does not have, so that a sender can spot a typo.
    pub unknown_fields: BTreeSet<String>,
}

/// A body's own `source` is replaced by the source's name.
const BATCH: Shape<1> = Shape {
    path: "",
    fields: ["source"],
};

impl Batch {
    pub fn read(body: Document, source: &str) -> Result<Self, Unusable> {
        let Document {
            members,
            list: accounts,
        } = body;
        let mut keys = members.0.iter().map(|(key, _)| key);
        if let Some(key) = keys.find(|key| fields::spells(key, "transactions")) {
            return Err(Unusable::new(&**key, "must be inside an account"));
        }
        let mut unknown_fields = BTreeSet::new();
        let Fields { unknown, .. } = BATCH.sort(members, &mut unknown_fields)?;
        let mut head = Record::default();
        head.text("source", Some(source));
        head.unknown(unknown)?;
        let accounts = accounts::read(accounts, source, &mut unknown_fields)?;
        Ok(Self {
            head,
            accounts,
            unknown_fields,
        })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.to_json())
    }

    /// The whole batch in its clean form.
    pub fn to_json(&self) -> Vec<u8> {
        self.to_json_with(|| true)
    }

    /// The batch with only some of its transactions. `is_kept` is asked for each of them, in order.
    pub fn to_json_with(&self, mut is_kept: impl FnMut() -> bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        self.head.write_open(&mut out);
        write_list(&mut out, "accounts", &self.accounts, |out, account| {
            account.head.write_open(out);
            if account.lists_transactions {
                let kept = account.transactions.iter().filter(|_| is_kept());
                write_list(out, "transactions", kept, |out, transaction| {
                    transaction.record.write_open(out)
                });
            }
        });
        out.push(b'}');
        out
    }
}

/// Adds a list of objects to an object that is open. `write_open` writes an item up to its closing brace.
fn write_list<T>(
    out: &mut Vec<u8>,
    key: &str,
    items: impl IntoIterator<Item = T>,
    mut write_open: impl FnMut(&mut Vec<u8>, T),
) {
    for part in [b",\"", key.as_bytes(), b"\":["] {
        out.extend_from_slice(part);
    }
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_open(out, item);
        out.push(b'}');
    }
    out.push(b']');
}

#[cfg(test)]
mod tests;
