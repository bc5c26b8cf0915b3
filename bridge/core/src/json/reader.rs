//! Walks through a JSON document, and finds where each value ends.
//!
//! serde_json's `RawValue` would do that too, but it scans each value twice. So this steps over punctuation and plain
//! strings, and leaves all other syntax, and the wording of errors, to serde_json.

use std::borrow::Cow;

use serde::de::{Error, IgnoredAny};

use super::{Value, plain_length, without_byte_order_mark};

/// Objects that are nested more deeply are left to serde_json, which takes any depth.
const WALKED_LEVELS: usize = 3;

/// A method gives `None` if the text is not valid there.
pub struct Reader<'a> {
    text: &'a str,
    position: usize,
}

/// Has `read` read the one value of a whole document.
pub fn parse<'a, T>(
    document: &'a [u8],
    read: impl FnOnce(&mut Reader<'a>) -> Option<T>,
) -> serde_json::Result<T> {
    let text = str::from_utf8(without_byte_order_mark(document)).map_err(Error::custom)?;
    let mut reader = Reader::new(text);
    match read(&mut reader) {
        Some(value) if reader.peek().is_none() => Ok(value),
        _ => Err(reader.error()),
    }
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    /// The next byte that is no white space.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.position)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, mark: u8) -> Option<()> {
        (self.peek()? == mark).then(|| self.position += 1)
    }

    pub fn value(&mut self) -> Option<Value<'a>> {
        self.value_within(WALKED_LEVELS)
    }

    fn value_within(&mut self, levels: usize) -> Option<Value<'a>> {
        let first = self.peek()?;
        let start = self.position;
        match first {
            b'"' if self.skip_plain_string() => {}
            b'{' if levels > 0 => self.skip_object(levels - 1)?,
            _ => self.skip_any()?,
        }
        self.text.get(start..self.position).map(Value)
    }

    fn skip_object(&mut self, levels: usize) -> Option<()> {
        self.each_member(Self::raw_key, |reader, _| {
            reader.value_within(levels).map(drop)
        })
    }

    fn skip_any(&mut self) -> Option<()> {
        let rest = self.text.get(self.position..)?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.position += values.byte_offset();
        Some(())
    }

    /// At a quote: steps over the string and says so, unless it has an escape or is not valid.
    fn skip_plain_string(&mut self) -> bool {
        let rest = &self.text.as_bytes()[self.position + 1..];
        let length = plain_length(rest);
        let is_plain = rest.get(length) == Some(&b'"');
        if is_plain {
            self.position += length + 2;
        }
        is_plain
    }

    /// A key as source text, whatever its escapes spell.
    pub fn raw_key(&mut self) -> Option<Value<'a>> {
        self.peek().filter(|&byte| byte == b'"')?;
        self.value_within(0)
    }

    pub fn key(&mut self) -> Option<Cow<'a, str>> {
        self.peek().filter(|&byte| byte == b'"')?;
        let start = self.position;
        if self.skip_plain_string() {
            return self.text.get(start + 1..self.position - 1).map(Cow::from);
        }
        self.raw_key()?.text()
    }

    /// Reads an object. `read_value` is called after each key, and must read that member's value.
    pub fn each_member<K>(
        &mut self,
        read_key: impl Fn(&mut Self) -> Option<K>,
        mut read_value: impl FnMut(&mut Self, K) -> Option<()>,
    ) -> Option<()> {
        self.each_between(b'{', b'}', |reader| {
            let key = read_key(reader)?;
            reader.take(b':')?;
            read_value(reader, key)
        })
    }

    /// Reads a list. `read` must read one item.
    pub fn each_item(&mut self, read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.each_between(b'[', b']', read)
    }

    fn each_between(
        &mut self,
        open: u8,
        close: u8,
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.take(open)?;
        if self.take(close).is_some() {
            return Some(());
        }
        loop {
            read(self)?;
            if self.take(b',').is_none() {
                return self.take(close);
            }
        }
    }

    /// Why the reading has stopped.
    #[cold]
    fn error(&self) -> serde_json::Error {
        let Err(error) = serde_json::from_str::<IgnoredAny>(self.text) else {
            return Error::custom("the escapes in a key spell no Unicode text");
        };
        let (before, after) = self.text.split_at(self.position);
        if before.trim_end().ends_with(',') && after.starts_with(['}', ']']) {
            let (line, column) = (error.line(), error.column());
            return Error::custom(format!("trailing comma at line {line} column {column}"));
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};
    use serde_json::value::RawValue;

    use super::*;
    use crate::json::{Object, tests::any_json};

    const PIECES: &[&str] = &[
        "", "{", "}", "[", "]", ",", ":", "\"", "\\", " ", "\n", "\u{1}", "\u{c}", "é", "0", "-",
        ".", "e", "null", "\\ud800", "\\u00e9", "\"k\":",
    ];

    /// JSON with a few characters replaced, so that most of it is no longer valid.
    fn damaged_json() -> impl Strategy<Value = String> {
        let edit = (any::<Index>(), 0..2usize, proptest::sample::select(PIECES));
        let parts = (any_json(".{0,20}"), any::<bool>(), vec(edit, 0..3));
        parts.prop_map(|(value, is_pretty, edits)| {
            let mut text = match is_pretty {
                true => format!("{value:#}"),
                false => value.to_string(),
            };
            for (place, length, piece) in edits {
                let start = text.floor_char_boundary(place.index(text.len() + 1));
                text.replace_range(start..text.ceil_char_boundary(start + length), piece);
            }
            text
        })
    }

    #[test]
    fn any_depth_and_half_a_surrogate_pair_are_valid() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(100_000), "}".repeat(100_000));
        assert!(Object::parse(deep.as_bytes()).is_ok());
        assert!(Object::parse(br#"{"a":"\ud83d","b":{"\ud83d":1}}"#).is_ok());
    }

    #[test]
    fn an_error_names_its_cause_and_place() {
        for (document, cause) in [
            ("{\"a\":1,\n}", "trailing comma at line 2 column 1"),
            (r#"{"a":{"b":1,}}"#, "trailing comma at line 1 column 13"),
            (
                r#"{"a":"b"#,
                "EOF while parsing a string at line 1 column 7",
            ),
            (r#"{"a":1} x"#, "trailing characters at line 1 column 9"),
            (r#"{"\ud83d":1}"#, "a key spell no Unicode text"),
        ] {
            let error = Object::parse(document.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{document}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 10_000, ..crate::seeded() })]

        #[test]
        fn it_takes_what_serde_json_takes(text in damaged_json()) {
            let expected = serde_json::from_str::<&RawValue>(&text).ok().map(RawValue::get);
            let value = Value::parse(text.as_bytes()).ok();
            prop_assert_eq!(value.map(Value::source), expected);

            let whole = |value: Value| serde_json::from_str::<serde_json::Value>(value.source()).unwrap();
            match serde_json::from_str(&text) {
                Ok(serde_json::Value::Object(expected)) => {
                    let members = Object::parse(text.as_bytes()).unwrap().0.into_iter();
                    let members = members.map(|(key, value)| (key.into(), value.source()));
                    let members = std::collections::BTreeMap::<String, _>::from_iter(members);
                    prop_assert_eq!(members.len(), expected.len());
                    for (key, source) in members {
                        prop_assert_eq!(&whole(Value(source)), &expected[&key]);
                    }
                }
                Ok(serde_json::Value::Array(expected)) => {
                    let items = value.unwrap().array().unwrap().into_iter();
                    prop_assert_eq!(Vec::from_iter(items.map(whole)), expected);
                }
                _ if expected.is_none() => prop_assert!(Object::parse(text.as_bytes()).is_err()),
                _ => {}
            }
        }
    }
}
