//! Parses a batch in one pass.
//!
//! Only the lists of accounts and of transactions are entered. Every other value stays source text, so that numbers keep
//! their digits.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

use super::{error::Unusable, fields::spells};
use crate::json::{self, Kind, NotAnObject, Object};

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
    Object(Box<Document<'a>>),
    /// Each item with its index, and without the nulls.
    Array(Vec<(usize, Node<'a>)>),
    Other(Kind),
}

impl<'a> Document<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Unusable> {
        let records = Cell::new(0);
        let parser = Parser {
            lists: &LISTS,
            records: &records,
            is_list: false,
        };
        let cause = match json::parse(body, parser) {
            Ok(Node::Object(document)) => return Ok(*document),
            Ok(other) => NotAnObject::Other(other.kind()).to_string(),
            Err(_) if records.get() > MAX_RECORDS => {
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
                Node::Object(document) => read(*document),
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

#[derive(Clone, Copy)]
struct Parser<'p> {
    /// The keys of the lists to enter, from this level down.
    lists: &'static [&'static str],
    records: &'p Cell<usize>,
    /// Whether the value is that of a list's key. An object there is a record too.
    is_list: bool,
}

impl Parser<'_> {
    fn count_record<E: de::Error>(self) -> Result<(), E> {
        self.records.set(self.records.get() + 1);
        if self.records.get() > MAX_RECORDS {
            return Err(E::custom("too many records"));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Parser<'_> {
    type Value = Node<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node<'de>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Parser<'_> {
    type Value = Node<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node<'de>, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        if self.is_list {
            self.count_record()?;
        }
        let mut document = Box::<Document>::default();
        while let Some(Key(key)) = map.next_key()? {
            match self.lists.split_first() {
                Some((list, lists)) if spells(&key, list) => {
                    document.list.key = list;
                    let parser = Parser {
                        lists,
                        is_list: true,
                        ..self
                    };
                    document.list.values.push(map.next_value_seed(parser)?);
                }
                _ => document.members.0.push((key, map.next_value()?)),
            }
        }
        Ok(Node::Object(document))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node<'de>, A::Error> {
        let parser = Parser {
            is_list: false,
            ..self
        };
        let mut items = Vec::new();
        let mut index = 0;
        while let Some(item) = seq.next_element_seed(parser)? {
            if item.kind() != Kind::Null {
                self.count_record()?;
                items.push((index, item));
            }
            index += 1;
        }
        Ok(Node::Array(items))
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::Null))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::Boolean))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::Number))
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::Number))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::Number))
    }

    fn visit_str<E>(self, _: &str) -> Result<Node<'de>, E> {
        Ok(Node::Other(Kind::String))
    }
}
