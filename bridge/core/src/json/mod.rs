//! Reads JSON one level at a time and leaves values as their source text, so that numbers keep their digits.

mod reader;
mod write;

use std::{borrow::Cow, fmt};

use wide::u8x16;

pub(crate) use self::reader::{Reader, parse};
pub use self::write::{ObjectWriter, write_string};

/// How deep [`Value::write_canonical`] and other walks go.
pub const MAX_DEPTH: usize = 32;

/// The text of one valid JSON value.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(&'a str);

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

/// How many bytes at the start of a text can stand in a JSON string without an escape.
fn plain_length(bytes: &[u8]) -> usize {
    let first_special = |chunk: &[u8; 16]| {
        let bytes = u8x16::from_array(*chunk);
        let special = bytes.simd_le(0x1F) | bytes.simd_eq(b'"') | bytes.simd_eq(b'\\');
        special.to_bitmask().lowest_one()
    };
    let Some(last) = bytes.last_chunk() else {
        let is_special = |byte: &u8| matches!(byte, 0..=0x1F | b'"' | b'\\');
        return bytes.iter().position(is_special).unwrap_or(bytes.len());
    };
    for (index, chunk) in bytes.as_chunks().0.iter().enumerate() {
        if let Some(place) = first_special(chunk) {
            return 16 * index + place as usize;
        }
    }
    // The last chunk overlaps the one before it.
    bytes.len() - 16 + first_special(last).map_or(16, |place| place as usize)
}

impl<'a> Value<'a> {
    pub fn parse(document: &'a [u8]) -> serde_json::Result<Self> {
        parse(document, Reader::value)
    }

    pub fn source(self) -> &'a str {
        self.0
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
            Kind::String if plain_length(&source.as_bytes()[1..]) == source.len() - 2 => {
                Some(source[1..source.len() - 1].into())
            }
            Kind::String => serde_json::from_str(source).ok().map(Cow::Owned),
            _ => None,
        }
    }

    pub fn object(self) -> Option<Object<'a>> {
        Object::read(&mut Reader::new(self.0))
    }

    pub fn array(self) -> Option<Vec<Self>> {
        let mut items = Vec::new();
        Reader::new(self.0).each_item(|reader| reader.value().map(|item| items.push(item)))?;
        Some(items)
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
        parse(document, Self::read).map_err(|error| match Value::parse(document) {
            Ok(value) if value.kind() != Kind::Object => NotAnObject::Other(value.kind()),
            _ => NotAnObject::Syntax(error),
        })
    }

    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        read_members(reader, Reader::key).map(Self)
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

/// The members of an object, with the keys left as source text too. Unlike [`Object::parse`], it takes a key whose
/// escapes spell no Unicode text.
pub fn members(document: &[u8]) -> serde_json::Result<Vec<(Value<'_>, Value<'_>)>> {
    parse(document, |reader| read_members(reader, Reader::raw_key))
}

fn read_members<'a, K>(
    reader: &mut Reader<'a>,
    read_key: impl Fn(&mut Reader<'a>) -> Option<K>,
) -> Option<Vec<(K, Value<'a>)>> {
    reader.peek().filter(|&byte| byte == b'{')?;
    let mut members = Vec::with_capacity(8);
    reader.each_member(read_key, |reader, key| {
        reader.value().map(|value| members.push((key, value)))
    })?;
    Some(members)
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
