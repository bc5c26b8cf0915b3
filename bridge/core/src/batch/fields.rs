//! Reads the fields of a batch's objects.

use std::{borrow::Cow, collections::BTreeSet};

use super::{error::Unusable, ids, scalars};
use crate::json::{Kind, Object, Value};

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
    pub name: &'static str,
    pub value: Option<Value<'a>>,
}

impl<'a> Field<'a> {
    #[cold]
    pub fn wrong_kind(self, value: Value, expected: &str) -> Unusable {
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

    /// Blank counts as omitted.
    fn trimmed(self) -> Result<Option<Cow<'a, str>>, Unusable> {
        let text = self.text()?.map(|text| match text {
            Cow::Borrowed(text) => Cow::from(text.trim()),
            Cow::Owned(text) => text.trim().to_owned().into(),
        });
        Ok(text.filter(|text| !text.is_empty()))
    }

    #[cold]
    fn refuse(self, text: &str, cause: &str) -> Unusable {
        let start = format!("{text:.40}");
        Unusable::new(self.name, format!("is {start:?}, {cause}"))
    }

    fn parsed<T>(
        self,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Unusable> {
        self.trimmed()?
            .map(|text| parse(&text).map_err(|cause| self.refuse(&text, cause)))
            .transpose()
    }

    pub fn id(self) -> Result<Option<Cow<'a, str>>, Unusable> {
        match self.trimmed()? {
            Some(id) if id.len() > ids::MAX_LENGTH => {
                Err(self.refuse(&id, "and goes on for over 1024 bytes"))
            }
            id => Ok(id),
        }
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
