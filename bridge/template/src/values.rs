//! A payload as Jinja values. JSON is read only as far as a template looks into it, and keeps its digits.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use minijinja::{
    Value,
    value::{Enumerator, Object, ObjectRepr},
};
use mqhook_core::json::{self, MAX_DEPTH};

use crate::{almost_json, error};

thread_local! {
    /// The source text of the current message's fractions. A Jinja number must be a float to be compared, and a float
    /// forgets that it was `1.50`. Of equal numbers, the one that was last looked up is here.
    static DIGITS: RefCell<HashMap<u64, Bytes>> = RefCell::default();

    /// Set when binary is made into text. minijinja does that through `Display`, which cannot return our error, so
    /// whoever runs a template or expression looks here afterwards, and discards the result.
    pub static BINARY_AS_TEXT: Cell<bool> = const { Cell::new(false) };
}

/// What JSON's null becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Null {
    None,
    Missing,
}

pub fn forget_digits() {
    DIGITS.with_borrow_mut(|digits| {
        digits.clear();
        digits.shrink_to(16);
    });
}

/// How the payload spelled this number.
pub fn digits_of(number: f64) -> Option<Bytes> {
    DIGITS.with_borrow(|digits| digits.get(&number.to_bits()).cloned())
}

pub fn read(payload: &Bytes, null: Null) -> Value {
    let document = json::without_byte_order_mark(payload).trim_ascii();
    let reader = Reader {
        null,
        depth: 0,
        has_escaped_bytes: false,
    };
    if document.starts_with(b"{") {
        // One pass both validates the object and finds its members.
        if let Some(members) = members_of(document) {
            let node = reader.node(payload.slice_ref(document));
            return Value::from_object(Node {
                members: members.into(),
                ..node
            });
        }
    } else if let Ok(value) = json::Value::parse(payload) {
        return reader.value(payload.slice_ref(value.source().as_bytes()));
    }
    let mut broken = None;
    if document.starts_with(b"{") || document.starts_with(b"[") {
        match almost_json::repair(document) {
            Ok(repaired) => {
                let has_escaped_bytes = str::from_utf8(document).is_err();
                let node = Reader {
                    has_escaped_bytes,
                    ..reader
                }
                .node(repaired.into());
                return Value::from_object(Node {
                    original: Some(payload.clone()),
                    ..node
                });
            }
            Err(cause) if almost_json::is_meant_as_json(document) => broken = Some(cause),
            Err(_) => {}
        }
    }
    match str::from_utf8(payload) {
        Ok(text) if broken.is_none() => Value::from(text),
        _ => Value::from_object(Raw::new(payload.clone(), broken)),
    }
}

/// The bytes of a value that is not UTF-8.
pub fn binary(value: &Value) -> Option<&Bytes> {
    if let Some(raw) = value.downcast_object_ref::<Raw>() {
        return raw.is_binary.then_some(&raw.bytes);
    }
    let node = value.downcast_object_ref::<Node>()?;
    node.original
        .as_ref()
        .filter(|_| node.reader.has_escaped_bytes)
}

/// The content of text, which includes broken JSON.
pub fn text(value: &Value) -> Option<&str> {
    value
        .as_str()
        .or_else(|| str::from_utf8(&value.downcast_object_ref::<Raw>()?.bytes).ok())
}

fn text_or_failure(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_else(|_| {
        BINARY_AS_TEXT.set(true);
        ""
    })
}

#[derive(Clone, Copy)]
struct Reader {
    null: Null,
    depth: usize,
    /// Whether the document had bytes that are not UTF-8, which its repair has escaped.
    has_escaped_bytes: bool,
}

impl Reader {
    /// `source` is one valid JSON value.
    fn value(self, source: Bytes) -> Value {
        match source.first() {
            // minijinja recurses when it compares, so depth must be bounded.
            Some(b'{' | b'[') if self.depth >= MAX_DEPTH => text_or_failure(&source).into(),
            Some(b'{' | b'[') => Value::from_object(self.node(source)),
            Some(b'"') => string(&source),
            Some(b't') => true.into(),
            Some(b'f') => false.into(),
            Some(b'n') if self.null == Null::Missing => Value::UNDEFINED,
            Some(b'n') => ().into(),
            _ => number(source),
        }
    }

    fn node(self, source: Bytes) -> Node {
        Node {
            source,
            original: None,
            reader: self,
            members: OnceLock::new(),
        }
    }
}

fn string(source: &[u8]) -> Value {
    if !source.contains(&b'\\') {
        return text_or_failure(&source[1..source.len() - 1]).into();
    }
    match serde_json::from_slice::<String>(source) {
        Ok(text) => text.into(),
        Err(_) => Value::from_object(Raw::new(almost_json::bytes_of_string(source).into(), None)),
    }
}

fn number(source: Bytes) -> Value {
    let digits = text_or_failure(&source);
    if let Ok(integer) = digits.parse::<i128>() {
        return i64::try_from(integer).map_or(integer.into(), Value::from);
    }
    let number: f64 = digits.parse().unwrap_or(f64::NAN);
    DIGITS.with_borrow_mut(|digits| digits.insert(number.to_bits(), source));
    number.into()
}

/// A JSON object or list.
pub struct Node {
    source: Bytes,
    /// The payload as it came, if `source` is its repair.
    original: Option<Bytes>,
    reader: Reader,
    members: OnceLock<Vec<Member>>,
}

/// Where a member is in its node's source.
struct Member {
    /// With its quotes. Empty in a list.
    key: Range<usize>,
    value: Range<usize>,
    read: OnceLock<Value>,
}

/// `None` unless `source` is a valid object or list.
fn members_of(source: &[u8]) -> Option<Vec<Member>> {
    let range = |part: json::Value| {
        let start = part.source().as_ptr().addr() - source.as_ptr().addr();
        start..start + part.source().len()
    };
    let member = |key, value| Member {
        key,
        value: range(value),
        read: OnceLock::new(),
    };
    if source.starts_with(b"[") {
        let items = json::Value::parse(source).ok()?.array()?;
        return Some(items.into_iter().map(|item| member(0..0, item)).collect());
    }
    let members = json::members(source).ok()?.into_iter();
    Some(
        members
            .map(|(key, value)| member(range(key), value))
            .collect(),
    )
}

impl Node {
    pub fn is_repaired(&self) -> bool {
        self.original.is_some()
    }

    pub fn json(&self) -> &str {
        let json = text_or_failure(&self.source);
        if self.reader.has_escaped_bytes && json.contains(almost_json::ESCAPED_BYTE) {
            BINARY_AS_TEXT.set(true);
        }
        json
    }

    /// As the payload spelled it.
    pub fn text(&self) -> &str {
        match &self.original {
            Some(original) => text_or_failure(original),
            None => self.json(),
        }
    }

    fn is_list(&self) -> bool {
        self.source.starts_with(b"[")
    }

    fn members(&self) -> &[Member] {
        self.members
            .get_or_init(|| members_of(&self.source).unwrap_or_default())
    }

    fn has_key(&self, member: &Member, key: &str) -> bool {
        match &self.source[member.key.clone()] {
            escaped if escaped.contains(&b'\\') => string(escaped).as_str() == Some(key),
            [_, plain @ .., _] => plain == key.as_bytes(),
            _ => false,
        }
    }

    fn look_up(&self, member: &Member) -> Value {
        let reader = Reader {
            depth: self.reader.depth + 1,
            ..self.reader
        };
        let read = || reader.value(self.source.slice(member.value.clone()));
        match self.source[member.value.start] {
            b'{' | b'[' | b'"' => member.read.get_or_init(read).clone(),
            // A number is read each time, which notes its digits anew.
            _ => read(),
        }
    }
}

impl Object for Node {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_list() {
            ObjectRepr::Seq
        } else {
            ObjectRepr::Map
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if self.is_list() {
            Some(self.look_up(self.members().get(key.as_usize()?)?))
        } else {
            self.get_value_by_str(key.as_str()?)
        }
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let member = self
            .members()
            .iter()
            .rfind(|member| self.has_key(member, key))?;
        Some(self.look_up(member))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let count = self.members().len();
        if self.is_list() {
            return Enumerator::Seq(count);
        }
        let node = self.clone();
        let pair = move |index: usize| {
            let member = &node.members()[index];
            (
                string(&node.source[member.key.clone()]),
                node.look_up(member),
            )
        };
        Enumerator::RevKeyValueIter(Box::new((0..count).map(pair)))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// minijinja prints the items of a list with `Debug`.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// Binary, which is a list of bytes, or broken JSON, which is text whose fields are errors.
pub struct Raw {
    bytes: Bytes,
    is_binary: bool,
    /// Why it cannot be read as the JSON that it was meant to be.
    broken: Option<String>,
}

impl Raw {
    fn new(bytes: Bytes, broken: Option<String>) -> Self {
        Self {
            is_binary: str::from_utf8(&bytes).is_err(),
            bytes,
            broken,
        }
    }

    pub fn text(&self) -> &str {
        text_or_failure(&self.bytes)
    }

    /// What keeps it from being used as JSON or text.
    pub fn problem(&self) -> String {
        match &self.broken {
            Some(cause) => format!("the payload looks like JSON, but cannot be read ({cause})"),
            None => error::BINARY.into(),
        }
    }
}

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_binary {
            ObjectRepr::Seq
        } else {
            ObjectRepr::Plain
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if self.broken.is_some() {
            return Some(error::invalid(self.problem()).into());
        }
        Some(Value::from(*self.bytes.get(key.as_usize()?)?))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        if self.is_binary {
            Enumerator::Seq(self.bytes.len())
        } else {
            Enumerator::NonEnumerable
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(if self.is_binary {
            self.bytes.len()
        } else {
            self.text().chars().count()
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// A list of bytes, even if they spell text.
pub fn binary_of(bytes: Bytes) -> Value {
    Value::from_object(Raw {
        bytes,
        is_binary: true,
        broken: None,
    })
}

/// A value that holds exactly these bytes, even if they spell JSON.
pub fn verbatim(bytes: &Bytes) -> Value {
    Value::from_object(Raw::new(bytes.clone(), None))
}
