//! Writes a batch's objects in their clean form.

use core::fmt::NumBuffer;
use std::borrow::Cow;

use super::{error::Unusable, fields::Field};
use crate::json::{Kind, Value, write_string};

/// The members of an object in their clean form, each followed by a comma.
#[derive(Debug)]
pub struct Record {
    json: Vec<u8>,
    /// `json` without the members that say no more than their absence would, such as `"memo":""`. `None` for
    /// as long as that is all of `json`.
    content: Option<Vec<u8>>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            json: Vec::with_capacity(320),
            content: None,
        }
    }
}

impl Record {
    pub fn content(&self) -> &[u8] {
        self.content.as_ref().unwrap_or(&self.json)
    }

    /// Makes the content leave out what `json` has from `start` on.
    fn content_before(&mut self, start: usize) -> &mut Vec<u8> {
        self.content.get_or_insert_with(|| {
            let mut content = Vec::with_capacity(self.json.capacity());
            content.extend_from_slice(&self.json[..start]);
            content
        })
    }

    /// Writes the object, up to its closing brace.
    pub fn write_open(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        out.extend_from_slice(self.json.strip_suffix(b",").unwrap_or_default());
    }

    fn member<T>(&mut self, key: &str, write_value: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.json.len();
        write_string(&mut self.json, key);
        self.json.push(b':');
        let value_start = self.json.len();
        let written = write_value(&mut self.json);
        let says_nothing = matches!(&self.json[value_start..], b"\"\"" | b"false" | b"{}" | b"0");
        self.json.push(b',');
        if says_nothing {
            self.content_before(start);
        } else if let Some(content) = &mut self.content {
            content.extend_from_slice(&self.json[start..]);
        }
        written
    }

    pub fn text(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.member(key, |out| write_string(out, text));
        }
    }

    /// Changes the record's first member, which must be `key` with the text `old`. Neither text may be empty.
    pub fn replace_first_text(&mut self, key: &str, old: &str, new: &str) {
        let [old, new] = [old, new].map(|text| {
            let mut record = Self::default();
            record.text(key, Some(text));
            record.json
        });
        for bytes in [Some(&mut self.json), self.content.as_mut()]
            .into_iter()
            .flatten()
        {
            *bytes = [&new, &bytes[old.len()..]].concat();
        }
    }

    pub fn number(&mut self, key: &str, number: Option<i64>) {
        if let Some(number) = number {
            let mut buffer = NumBuffer::new();
            let digits = number.format_into(&mut buffer);
            self.member(key, |out| out.extend_from_slice(digits.as_bytes()));
        }
    }

    pub fn flag(&mut self, key: &str, flag: Option<bool>) {
        if let Some(flag) = flag {
            self.member(key, |out| out.extend(flag.to_string().bytes()));
        }
    }

    pub fn nested(&mut self, key: &str, record: &Self) {
        let content = self.content_before(self.json.len());
        for part in [key.as_bytes(), b"{", record.content(), b"}"] {
            content.extend_from_slice(part);
        }
        write_string(&mut self.json, key);
        self.json.push(b':');
        record.write_open(&mut self.json);
        self.json.extend_from_slice(b"},");
    }

    pub fn object(&mut self, field: Field) -> Result<(), Unusable> {
        match field.value {
            Some(value) if value.kind() == Kind::Object => self.any(field.name, value),
            // PHP writes an empty object as an empty list.
            Some(value) if value.source() != "[]" => Err(field.wrong_kind(value, "an object")),
            _ => Ok(()),
        }
    }

    pub fn unknown(&mut self, mut members: Vec<(Cow<str>, Value)>) -> Result<(), Unusable> {
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members
            .into_iter()
            .try_for_each(|(key, value)| self.any(&key, value))
    }

    fn any(&mut self, key: &str, value: Value) -> Result<(), Unusable> {
        self.member(key, |out| value.write_canonical(out))
            .map_err(|cause| Unusable::new(format!("{key:.64}"), cause))
    }
}
