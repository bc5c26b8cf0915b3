//! Reads a batch's accounts and their transactions, and gives each its id.

use std::{borrow::Cow, collections::BTreeSet};

use foldhash::HashMap;

use super::{
    document::{Document, List},
    error::Unusable,
    fields::{Fields, Shape},
    ids,
    record::Record,
    shared_ids::{Booking, SharedIds},
};
use crate::{
    json::{Object, Value},
    revision::Fingerprint,
};

#[derive(Debug)]
pub struct Account {
    pub id: String,
    /// Of every mention of this account in the batch, without the transactions.
    pub fingerprint: Fingerprint,
    /// Whether the sender gave nothing but the account's id, which says nothing new about a known account.
    pub bare: bool,
    pub transactions: Vec<Transaction>,
    /// `None` if the account has an `external_id`.
    pub key_name: Option<KeyName>,
    pub(super) lists_transactions: bool,
    pub(super) head: Record,
}

/// The name from which an account's id is derived.
#[derive(Clone, Debug)]
pub struct KeyName(pub String);

impl KeyName {
    /// Differs between two names that give one id and yet are two accounts, such as `Ärger` and `Örger`. Letter case,
    /// spacing and punctuation do not count.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(ids::letters(&self.0).as_bytes())
    }

    /// The error for the account at `index`, whose id an account of an earlier batch already has.
    pub fn collision(&self, index: usize, earlier: Option<&Self>) -> Unusable {
        self.same_key_as(earlier)
            .within(&format!("accounts[{index}]"))
    }

    fn same_key_as(&self, other: Option<&Self>) -> Unusable {
        let quoted = |name: &Self| format!("{:?}", format!("{:.80}", name.0));
        let cause = format!(
            "gives the same key, {:?}, to {} as to {}; add an external_id",
            format!("{:.80}", ids::slug(&self.0).unwrap_or_default()),
            quoted(self),
            other.map_or("an earlier account with other letters".into(), quoted),
        );
        Unusable::new("name", cause)
    }
}

#[derive(Debug)]
pub struct Transaction {
    pub id: String,
    pub fingerprint: Fingerprint,
    pub(super) record: Record,
}

const ACCOUNT: Shape<6> = Shape {
    path: "accounts[].",
    fields: [
        "external_id",
        "name",
        "currency",
        "balance",
        "balance_date",
        "org",
    ],
};
const ORG: Shape<4> = Shape {
    path: "accounts[].org.",
    fields: ["id", "domain", "name", "url"],
};
const TRANSACTION: Shape<8> = Shape {
    path: "accounts[].transactions[].",
    fields: [
        "external_id",
        "amount",
        "date",
        "description",
        "payee",
        "memo",
        "pending",
        "extensions",
    ],
};

pub fn read(
    list: List,
    source: &str,
    unknown_fields: &mut BTreeSet<String>,
) -> Result<Vec<Account>, Unusable> {
    let mut reader = Reader {
        prefix: [source, ":"].concat(),
        ..Reader::default()
    };
    std::mem::swap(&mut reader.unknown_fields, unknown_fields);
    let mut accounts = list
        .each(|account| reader.account(account))?
        .unwrap_or_default();
    if accounts.len() > 1 {
        share_fingerprints(&mut accounts);
    }
    for account in &mut accounts {
        let shared_ids = &reader.accounts[&account.id].shared_ids;
        for transaction in &mut account.transactions {
            if let Some(id) = shared_ids.own_id(&transaction.id, transaction.fingerprint) {
                transaction
                    .record
                    .replace_first_text("external_id", &transaction.id, &id);
                transaction.fingerprint = Fingerprint::of(transaction.record.content());
                transaction.id = id;
            }
        }
    }
    *unknown_fields = reader.unknown_fields;
    Ok(accounts)
}

/// Scripts often repeat an account for each transaction. If each mention were judged alone, mentions that differ would
/// look like updates of each other on every push.
fn share_fingerprints(accounts: &mut [Account]) {
    let mut mentions = HashMap::<String, Vec<u8>>::default();
    for account in accounts.iter().filter(|account| !account.bare) {
        mentions
            .entry(account.id.clone())
            .or_default()
            .extend_from_slice(account.head.content());
    }
    let shared: HashMap<_, _> = mentions
        .into_iter()
        .map(|(id, content)| (id, Fingerprint::of(&content)))
        .collect();
    for account in accounts.iter_mut().filter(|account| !account.bare) {
        account.fingerprint = shared[&account.id];
    }
}

#[derive(Default)]
struct Reader {
    prefix: String,
    unknown_fields: BTreeSet<String>,
    accounts: HashMap<String, Mentions>,
}

/// What the batch has said so far of one account.
#[derive(Default)]
struct Mentions {
    /// The name that gave the account its key, if it has no `external_id`.
    key_name: Option<KeyName>,
    shared_ids: SharedIds,
    /// How often each digest of a transaction without an `external_id` has occurred.
    unkeyed: HashMap<String, usize>,
}

impl Reader {
    fn account(&mut self, account: Document) -> Result<Account, Unusable> {
        let Document {
            members,
            list: transactions,
        } = account;
        let Fields { known, unknown } = ACCOUNT.sort(members, &mut self.unknown_fields)?;
        let bare = unknown.is_empty() && known[1..].iter().all(|field| field.value.is_none());
        let [external_id, name, currency, balance, balance_date, org] = known;
        let external_id = external_id.id()?;
        let name = name.text()?;
        let key_name = name
            .as_deref()
            .filter(|_| external_id.is_none())
            .map(|name| KeyName(name.trim().into()));
        let key = external_id.or_else(|| ids::slug(name.as_deref()?).map(Cow::from));
        let key = key.ok_or_else(|| {
            Unusable::new(
                "",
                "needs an external_id, or a name with a letter a-z or a digit",
            )
        })?;
        if key.len() > ids::MAX_LENGTH {
            return Err(Unusable::new(
                "name",
                format!("is over {} bytes; give an external_id", ids::MAX_LENGTH),
            ));
        }
        let id = [&*self.prefix, &key].concat();

        let mut head = Record::default();
        head.text("external_id", Some(&id));
        head.text("name", name.as_deref());
        head.text("currency", currency.text()?.as_deref());
        head.text("balance", balance.amount()?.as_deref());
        head.number("balance_date", balance_date.date()?);
        head.nested(
            "org",
            &self
                .org(org.value, &key)
                .map_err(|error| error.within("org"))?,
        );
        head.unknown(unknown)?;

        let mut mentions = self.accounts.remove(&id).unwrap_or_default();
        match (&mentions.key_name, &key_name) {
            (Some(first), Some(second)) if first.0.to_lowercase() != second.0.to_lowercase() => {
                return Err(second.same_key_as(Some(first)));
            }
            (None, _) => mentions.key_name = key_name.clone(),
            _ => {}
        }
        let transactions =
            transactions.each(|transaction| self.transaction(transaction, &id, &mut mentions))?;
        self.accounts.insert(id.clone(), mentions);
        Ok(Account {
            id,
            fingerprint: Fingerprint::of(head.content()),
            bare,
            key_name,
            lists_transactions: transactions.is_some(),
            transactions: transactions.unwrap_or_default(),
            head,
        })
    }

    fn org(&mut self, org: Option<Value>, account_key: &str) -> Result<Record, Unusable> {
        let Fields {
            known: [id, domain, name, url],
            unknown,
        } = match org {
            Some(org) => ORG.read(org, &mut self.unknown_fields)?,
            None => ORG.sort(Object::default(), &mut self.unknown_fields)?,
        };
        let name = name.text()?;
        let key = id
            .id()?
            .or(domain.id()?)
            .or_else(|| ids::slug(name.as_deref()?).map(Cow::from));
        let mut record = Record::default();
        let id = [&self.prefix, "org:", key.as_deref().unwrap_or(account_key)].concat();
        record.text("id", Some(&id));
        record.text("domain", domain.text()?.as_deref());
        record.text("name", name.as_deref());
        record.text("url", url.text()?.as_deref());
        record.unknown(unknown)?;
        Ok(record)
    }

    fn transaction(
        &mut self,
        transaction: Document,
        account_id: &str,
        mentions: &mut Mentions,
    ) -> Result<Transaction, Unusable> {
        let Fields { known, unknown } =
            TRANSACTION.sort(transaction.members, &mut self.unknown_fields)?;
        let [
            external_id,
            amount,
            date,
            description,
            payee,
            memo,
            pending,
            extensions,
        ] = known;
        let external_id = external_id.id()?;
        let amount = amount.amount()?;
        let date = date.date()?;
        let description = description.text()?;
        let payee = payee.text()?;
        let memo = memo.text()?;
        let id = match &external_id {
            Some(external_id) => [&*self.prefix, external_id].concat(),
            None => {
                let texts = [
                    amount.as_deref(),
                    description.as_deref(),
                    payee.as_deref(),
                    memo.as_deref(),
                ];
                let digest = ids::digest(
                    account_id,
                    date.unwrap_or(0),
                    texts.map(Option::unwrap_or_default),
                );
                // Two coffees on one day are two transactions.
                match *mentions
                    .unkeyed
                    .entry(digest.clone())
                    .and_modify(|count| *count += 1)
                    .or_insert(1)
                {
                    1 => format!("{}{digest}", self.prefix),
                    count => format!("{}{digest}-{count}", self.prefix),
                }
            }
        };

        let mut record = Record::default();
        record.text("external_id", Some(&id));
        record.text("amount", amount.as_deref());
        record.number("date", date);
        record.text("description", description.as_deref());
        record.text("payee", payee.as_deref());
        record.text("memo", memo.as_deref());
        let pending = pending.flag()?;
        record.flag("pending", pending);
        record.object(extensions)?;
        record.unknown(unknown)?;
        let fingerprint = Fingerprint::of(record.content());

        if let Some(external_id) = external_id {
            let booking = Booking::new(
                fingerprint,
                amount.as_deref(),
                [description.as_deref(), payee.as_deref()],
                pending == Some(true),
            );
            mentions.shared_ids.add(&id, booking).map_err(|cause| {
                Unusable::new("external_id", format!("is {external_id:?}, {cause}"))
            })?;
        }
        Ok(Transaction {
            id,
            fingerprint,
            record,
        })
    }
}
