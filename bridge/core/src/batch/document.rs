//! Parses a batch in one pass.
//!
//! Only the lists of accounts and of transactions are entered. Every other value stays source text, so that numbers keep
//! their digits.

use super::{error::Unusable, fields::spells};
use crate::json::{self, Kind, NotAnObject, Object, Reader};

/// The most accounts and transactions in one batch. Each costs far more to store than the three bytes of `{},`.
const MAX_RECORDS: usize = 50_000;
/// The key of the list at each level.
const LISTS: [&str; 2] = ["accounts", "transactions"];

/// The body, an account or a transaction.
#[derive(Default)]
pub struct Document<'a> {
    /// Without the list.
    pub members: Object<'a>,
    pub(super) list: List<'a>,
}

/// The accounts of the body, or the transactions of an account.
#[derive(Default)]
pub(super) struct List<'a> {
    key: &'static str,
    /// One for each time that the key is given.
    values: Vec<Node<'a>>,
}

enum Node<'a> {
    Object(Document<'a>),
    /// Each item with its index, and without the nulls.
    Array(Vec<(usize, Node<'a>)>),
    Other(Kind),
}

impl<'a> Document<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Unusable> {
        let mut parser = Parser { records: 0 };
        let cause = match json::parse(body, |reader| parser.item(reader, &LISTS)) {
            Ok(Node::Object(document)) => return Ok(document),
            Ok(other) => NotAnObject::Other(other.kind()).to_string(),
            Err(_) if parser.records > MAX_RECORDS => {
                format!("is past the limit of {MAX_RECORDS} records; split the batch")
            }
            Err(syntax) => NotAnObject::Syntax(syntax).to_string(),
        };
        Err(Unusable::new("the body", cause))
    }

    /// Whether it has the key `accounts`, however that is spelled, or no key at all.
    pub fn is_batch(&self) -> bool {
        !self.list.values.is_empty() || self.members.0.is_empty()
    }
}

impl<'a> List<'a> {
    /// Reads each item. One object counts as a list of it, which is how PowerShell writes such a list.
    pub fn each<T>(
        self,
        mut read: impl FnMut(Document<'a>) -> Result<T, Unusable>,
    ) -> Result<Option<Vec<T>>, Unusable> {
        let key = self.key;
        let mut values = self
            .values
            .into_iter()
            .filter(|value| value.kind() != Kind::Null);
        let Some(value) = values.next() else {
            return Ok(None);
        };
        if values.any(|other| !other.is_same(&value)) {
            return Err(Unusable::new(key, "is given twice, with different values"));
        }
        let items = match value {
            Node::Array(items) => items,
            Node::Object(_) => vec![(0, value)],
            Node::Other(kind) => return Err(Unusable::new(key, format!("is {kind}, not a list"))),
        };
        let read = |(index, item): (usize, Node<'a>)| {
            let read = match item {
                Node::Object(document) => read(document),
                other => Err(Unusable::new(
                    "",
                    format!("is {}, not an object", other.kind()),
                )),
            };
            read.map_err(|error| error.within(&format!("{key}[{index}]")))
        };
        items
            .into_iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map(Some)
    }
}

impl Node<'_> {
    fn kind(&self) -> Kind {
        match self {
            Self::Object(_) => Kind::Object,
            Self::Array(_) => Kind::Array,
            Self::Other(kind) => *kind,
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        fn pairwise<T>(a: &[T], b: &[T], is_same: impl Fn(&T, &T) -> bool) -> bool {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        match (self, other) {
            (Self::Object(a), Self::Object(b)) => {
                pairwise(&a.members.0, &b.members.0, |a, b| {
                    a.0 == b.0 && a.1.source() == b.1.source()
                }) && pairwise(&a.list.values, &b.list.values, Self::is_same)
            }
            (Self::Array(a), Self::Array(b)) => pairwise(a, b, |a, b| a.1.is_same(&b.1)),
            _ => self.kind() == other.kind(),
        }
    }
}

/// In its methods, `lists` are the keys of the lists to enter, from that level down.
struct Parser {
    records: usize,
}

impl Parser {
    /// The body, or an item of a list.
    fn item<'a>(&mut self, reader: &mut Reader<'a>, lists: &[&'static str]) -> Option<Node<'a>> {
        if reader.peek()? != b'{' {
            return Some(Node::Other(reader.value()?.kind()));
        }
        let mut document = Document::default();
        reader.each_member(Reader::key, |reader, key| {
            match lists.split_first() {
                Some((list, lists)) if spells(&key, list) => {
                    document.list.key = list;
                    document.list.values.push(self.list(reader, lists)?);
                }
                _ => document.members.0.push((key, reader.value()?)),
            }
            Some(())
        })?;
        Some(Node::Object(document))
    }

    /// The value of a list's key. An object there is a record too.
    fn list<'a>(&mut self, reader: &mut Reader<'a>, lists: &[&'static str]) -> Option<Node<'a>> {
        if reader.peek()? != b'[' {
            return self.record(reader, lists);
        }
        let mut items = Vec::new();
        let mut index = 0;
        reader.each_item(|reader| {
            match self.record(reader, lists)? {
                Node::Other(Kind::Null) => {}
                item => items.push((index, item)),
            }
            index += 1;
            Some(())
        })?;
        Some(Node::Array(items))
    }

    fn record<'a>(&mut self, reader: &mut Reader<'a>, lists: &[&'static str]) -> Option<Node<'a>> {
        let item = self.item(reader, lists)?;
        if item.kind() != Kind::Null {
            self.records += 1;
        }
        (self.records <= MAX_RECORDS).then_some(item)
    }
}
