//! Reads JSON one level at a time and leaves values as their source text, so that numbers keep their digits.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// How deep [`Value::write_canonical`] and other walks go.
pub const MAX_DEPTH: usize = 32;

/// The text of one valid JSON value.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub struct Value<'a>(#[serde(borrow)] &'a RawValue);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "a list",
            Self::Object => "an object",
        })
    }
}

/// A value nests deeper than [`MAX_DEPTH`].
#[derive(Debug, thiserror::Error)]
#[error("is nested over {MAX_DEPTH} levels deep")]
pub struct TooDeep;

pub fn without_byte_order_mark(document: &[u8]) -> &[u8] {
    document
        .strip_prefix("\u{FEFF}".as_bytes())
        .unwrap_or(document)
}

/// Checking all of a document for UTF-8 at once costs less than checking each key and value does.
pub(crate) fn parse<'a, S: DeserializeSeed<'a>>(
    document: &'a [u8],
    seed: S,
) -> serde_json::Result<S::Value> {
    let text = str::from_utf8(without_byte_order_mark(document)).map_err(de::Error::custom)?;
    let mut json = serde_json::Deserializer::from_str(text);
    let value = seed.deserialize(&mut json)?;
    json.end().map(|()| value)
}

impl<'a> Value<'a> {
    pub fn parse(document: &'a [u8]) -> serde_json::Result<Self> {
        parse(document, PhantomData)
    }

    pub fn source(self) -> &'a str {
        self.0.get()
    }

    pub fn kind(self) -> Kind {
        match self.source().as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') => Kind::Null,
            _ => Kind::Number,
        }
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self.kind(), Kind::Array | Kind::Object)
    }

    /// A string's content, or a number's digits.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let source = self.source();
        match self.kind() {
            Kind::Number => Some(source.into()),
            Kind::String if !source.contains('\\') => Some(source[1..source.len() - 1].into()),
            Kind::String => serde_json::from_str(source).ok().map(Cow::Owned),
            _ => None,
        }
    }

    pub fn object(self) -> Option<Object<'a>> {
        (self.kind() == Kind::Object).then(|| serde_json::from_str(self.source()).ok())?
    }

    pub fn array(self) -> Option<Vec<Self>> {
        (self.kind() == Kind::Array).then(|| serde_json::from_str(self.source()).ok())?
    }

    /// The value at a path of keys joined by dots.
    pub fn at(self, path: &str) -> Option<Self> {
        path.split('.')
            .try_fold(self, |value, key| value.object()?.get(key))
    }

    /// Writes the value so that spacing, escapes and the order of keys make no difference.
    pub fn write_canonical(self, out: &mut Vec<u8>) -> Result<(), TooDeep> {
        self.write_nested(out, MAX_DEPTH)
    }

    fn write_nested(self, out: &mut Vec<u8>, depth: usize) -> Result<(), TooDeep> {
        if !self.is_scalar() && depth == 0 {
            return Err(TooDeep);
        }
        if let Some(Object(mut members)) = self.object() {
            members.sort_by(|a, b| a.0.cmp(&b.0));
            let mut object = ObjectWriter::new(out);
            for (key, value) in &members {
                value.write_nested(object.member(key), depth - 1)?;
            }
            object.end();
        } else if let Some(items) = self.array() {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                item.write_nested(out, depth - 1)?;
            }
            out.push(b']');
        } else {
            match self.text() {
                Some(text) if self.kind() == Kind::String => write_string(out, &text),
                _ => out.extend_from_slice(self.source().as_bytes()),
            }
        }
        Ok(())
    }
}

/// The members of an object, in order and with any repeats.
#[derive(Debug, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, Value<'a>)>);

/// Why a document is no JSON object. It never quotes the document.
#[derive(Debug, thiserror::Error)]
pub enum NotAnObject {
    #[error("is not valid JSON ({0})")]
    Syntax(serde_json::Error),
    #[error("is {0}, not a JSON object")]
    Other(Kind),
}

impl<'a> Object<'a> {
    pub fn parse(document: &'a [u8]) -> Result<Self, NotAnObject> {
        parse(document, PhantomData).map_err(|error| match Value::parse(document) {
            Ok(value) if value.kind() != Kind::Object => NotAnObject::Other(value.kind()),
            Ok(_) => NotAnObject::Syntax(error),
            Err(syntax) => NotAnObject::Syntax(syntax),
        })
    }

    /// The value at a path of keys joined by dots.
    pub fn at(&self, path: &str) -> Option<Value<'a>> {
        match path.split_once('.') {
            Some((key, rest)) => self.get(key)?.at(rest),
            None => self.get(path),
        }
    }

    /// The last member with this key, unless it is null.
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0
            .iter()
            .rfind(|member| member.0 == key)
            .map(|member| member.1)
            .filter(|value| value.kind() != Kind::Null)
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let Members::<Key>(members) = Members::deserialize(deserializer)?;
        let members = members.into_iter().map(|(key, value)| (key.0, value));
        Ok(Self(members.collect()))
    }
}

/// The members of an object, with the keys left as source text too. Unlike [`Object::parse`], it takes a key whose
/// escapes spell no Unicode text.
pub fn members(document: &[u8]) -> serde_json::Result<Vec<(Value<'_>, Value<'_>)>> {
    let Members(members) = serde_json::from_slice(document)?;
    Ok(members)
}

struct Members<'a, K>(Vec<(K, Value<'a>)>);

impl<'de, K: Deserialize<'de>> Deserialize<'de> for Members<'de, K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(8)))
    }
}

impl<'de, K: Deserialize<'de>> Visitor<'de> for Members<'de, K> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Writes an object member by member.
pub struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl<'a> ObjectWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, empty: true }
    }

    /// Starts a member. The caller writes its value.
    pub fn member(&mut self, key: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        write_string(self.out, key);
        self.out.push(b':');
        self.out
    }

    pub fn string(&mut self, key: &str, text: &str) {
        write_string(self.member(key), text);
    }

    /// Adds a member whose value is already JSON.
    pub fn source(&mut self, key: &str, json: &str) {
        self.member(key).extend_from_slice(json.as_bytes());
    }

    pub fn end(self) {
        self.out.push(b'}');
    }
}

pub fn write_string(out: &mut Vec<u8>, text: &str) {
    // Most text needs no escape, and with no early exit this check takes many bytes at a time.
    if text.bytes().fold(true, |is_plain, byte| {
        is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')
    }) {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        return out.push(b'"');
    }
    serde_json::to_writer(out, text).expect("a string always serializes into memory");
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
    };
    use serde_json::json;

    use super::*;

    /// Any JSON value, with object keys drawn from the pattern `keys`.
    pub fn any_json(keys: &'static str) -> impl Strategy<Value = serde_json::Value> {
        let scalar = prop_oneof![
            Just(json!(null)),
            any::<bool>().prop_map(|value| json!(value)),
            any::<i32>().prop_map(|value| json!(value)),
            any::<String>().prop_map(|value| json!(value)),
        ];
        scalar.prop_recursive(4, 40, 6, move |inner| {
            prop_oneof![
                1 => vec(inner.clone(), 0..3).prop_map(|items| json!(items)),
                4 => btree_map(keys, inner, 0..6).prop_map(|members| json!(members)),
            ]
        })
    }

    fn canonical(document: &str) -> Result<String, TooDeep> {
        let mut out = Vec::new();
        Value::parse(document.as_bytes())
            .unwrap()
            .write_canonical(&mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn the_canonical_form_sorts_keys_and_keeps_digits() {
        let written =
            canonical(r#"{ "b": [1.50, "\u00e9"], "a": 123456789012345678901234567890 }"#).unwrap();
        assert_eq!(
            written,
            r#"{"a":123456789012345678901234567890,"b":[1.50,"é"]}"#
        );
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(
            canonical(&format!(
                "{}{}",
                "[".repeat(MAX_DEPTH),
                "]".repeat(MAX_DEPTH)
            ))
            .is_ok()
        );
        assert!(canonical(&format!("{}{}", "[".repeat(10_000), "]".repeat(10_000))).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_canonical_form_keeps_the_value(value in any_json(".{0,3}")) {
            let written = canonical(&format!("{value:#}")).unwrap();
            prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&written).unwrap(), value);
        }
    }
}
