//! Reads the fields of a batch's objects, and writes them in their clean form.

use std::{borrow::Cow, collections::BTreeSet};

use super::{error::Unusable, ids, scalars};
use crate::json::{Kind, Object, Value, write_string};

const MAX_UNKNOWN_NAMED: usize = 8;

/// Whether `key` is `field`, in any letter case, and with or without separators: `externalId`, `EXTERNAL-ID`.
pub fn spells(key: &str, field: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes()
            .filter(|byte| !b"_- ".contains(byte))
            .map(|byte| byte.to_ascii_lowercase())
    }
    key == field || letters(key).eq(letters(field))
}

/// The fields that one kind of object has.
pub struct Shape<const N: usize> {
    pub path: &'static str,
    pub fields: [&'static str; N],
}

pub struct Fields<'a, const N: usize> {
    /// In the order of the shape.
    pub known: [Field<'a>; N],
    pub unknown: Vec<(Cow<'a, str>, Value<'a>)>,
}

impl<const N: usize> Shape<N> {
    pub fn read<'a>(
        &self,
        value: Value<'a>,
        named: &mut BTreeSet<String>,
    ) -> Result<Fields<'a, N>, Unusable> {
        let wrong = || {
            Unusable::new(
                "",
                format!("is {}, not an object with readable keys", value.kind()),
            )
        };
        self.sort(value.object().ok_or_else(wrong)?, named)
    }

    /// Sorts members into known and unknown, and adds the unknown ones to `named`. Null counts as omitted.
    pub fn sort<'a>(
        &self,
        object: Object<'a>,
        named: &mut BTreeSet<String>,
    ) -> Result<Fields<'a, N>, Unusable> {
        let mut fields = Fields {
            known: self.fields.map(|name| Field { name, value: None }),
            unknown: Vec::new(),
        };
        for (key, value) in object
            .0
            .into_iter()
            .filter(|(_, value)| value.kind() != Kind::Null)
        {
            let exact = self.fields.iter().position(|field| *field == key);
            match exact.or_else(|| self.fields.iter().position(|field| spells(&key, field))) {
                Some(index) => {
                    if fields.known[index]
                        .value
                        .replace(value)
                        .is_some_and(|other| other.source() != value.source())
                    {
                        return Err(Unusable::new(
                            self.fields[index],
                            "is given twice, with different values",
                        ));
                    }
                }
                None => {
                    if named.len() < MAX_UNKNOWN_NAMED {
                        named.insert(format!("{}{key:.64}", self.path));
                    }
                    fields.unknown.push((key, value));
                }
            }
        }
        Ok(fields)
    }
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    name: &'static str,
    pub value: Option<Value<'a>>,
}

impl<'a> Field<'a> {
    fn wrong_kind(self, value: Value, expected: &str) -> Unusable {
        Unusable::new(self.name, format!("is {}, not {expected}", value.kind()))
    }

    pub fn text(self) -> Result<Option<Cow<'a, str>>, Unusable> {
        self.value
            .map(|value| {
                value
                    .text()
                    .ok_or_else(|| self.wrong_kind(value, "Unicode text or a number"))
            })
            .transpose()
    }

    /// Reads the trimmed text with `parse`. Blank counts as omitted.
    fn parsed<T>(
        self,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Unusable> {
        let text = self.text()?;
        let text = text
            .as_deref()
            .map(str::trim)
            .filter(|text| !text.is_empty());
        let refuse = |text: &str, cause| {
            Unusable::new(
                self.name,
                format!("is {:?}, {cause}", format!("{text:.40}")),
            )
        };
        text.map(|text| parse(text).map_err(|cause| refuse(text, cause)))
            .transpose()
    }

    pub fn id(self) -> Result<Option<String>, Unusable> {
        self.parsed(|id| {
            if id.len() > ids::MAX_LENGTH {
                Err("and goes on for over 1024 bytes")
            } else {
                Ok(id.into())
            }
        })
    }

    pub fn amount(self) -> Result<Option<String>, Unusable> {
        self.parsed(scalars::amount)
    }

    pub fn date(self) -> Result<Option<i64>, Unusable> {
        self.parsed(scalars::date)
    }

    pub fn flag(self) -> Result<Option<bool>, Unusable> {
        match self.value {
            Some(value) if value.kind() == Kind::Boolean => Ok(Some(value.source() == "true")),
            _ => self.parsed(|text| match text.to_lowercase().as_str() {
                "true" | "yes" | "1" => Ok(true),
                "false" | "no" | "0" => Ok(false),
                _ => Err("which is neither true nor false"),
            }),
        }
    }
}

/// The members of an object in their clean form, each followed by a comma.
#[derive(Debug)]
pub struct Record {
    json: Vec<u8>,
    /// `json` without the members that say no more than their absence would, such as `"memo":""`.
    content: Vec<u8>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            json: Vec::with_capacity(256),
            content: Vec::with_capacity(256),
        }
    }
}

impl Record {
    pub fn content(&self) -> &[u8] {
        &self.content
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
        if !says_nothing {
            self.content.extend_from_slice(&self.json[start..]);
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
        self.json = [&new, &self.json[old.len()..]].concat();
        self.content = [&new, &self.content[old.len()..]].concat();
    }

    pub fn number(&mut self, key: &str, number: Option<i64>) {
        if let Some(number) = number {
            self.member(key, |out| out.extend(number.to_string().bytes()));
        }
    }

    pub fn flag(&mut self, key: &str, flag: Option<bool>) {
        if let Some(flag) = flag {
            self.member(key, |out| out.extend(flag.to_string().bytes()));
        }
    }

    pub fn nested(&mut self, key: &str, record: &Self) {
        let content_so_far = self.content.len();
        self.member(key, |out| {
            record.write_open(out);
            out.push(b'}');
        });
        self.content.truncate(content_so_far);
        for part in [key.as_bytes(), b"{", &record.content, b"}"] {
            self.content.extend_from_slice(part);
        }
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
