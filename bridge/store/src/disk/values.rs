//! Writes as the journal and the blocks hold them, and their sum in memory.

use std::{collections::BTreeMap, sync::Arc};

use bytes::{Buf, Bytes};
use parking_lot::RwLock;

use crate::keys::Key;

#[derive(Clone)]
pub enum Value {
    Removed,
    Whole(Bytes),
    /// It may still be appended to.
    Growing(Vec<u8>),
}

pub type Values = BTreeMap<Key, Value>;
pub type Round = Arc<RwLock<Values>>;

impl Value {
    pub fn as_slice(&self) -> Option<&[u8]> {
        match self {
            Self::Removed => None,
            Self::Whole(bytes) => Some(bytes),
            Self::Growing(bytes) => Some(bytes),
        }
    }

    pub fn to_bytes(&self) -> Option<Bytes> {
        match self {
            Self::Whole(bytes) => Some(bytes.clone()),
            _ => self.as_slice().map(Bytes::copy_from_slice),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put,
    /// Adds to a value, or begins one.
    Append,
    Remove,
}

impl Op {
    pub fn encode(self, key: &[u8], bytes: &[u8], out: &mut Vec<u8>) {
        out.push(self as u8);
        push_bytes(out, key);
        push_bytes(out, bytes);
    }
}

/// Writes `bytes` after their length.
pub fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = u32::try_from(bytes.len()).expect("no packet or push comes near 4 GiB");
    out.extend_from_slice(&length.to_le_bytes());
    out.extend_from_slice(bytes);
}

/// Reads what [`push_bytes`] wrote.
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32_le().ok()?;
    input.split_off(..length as usize)
}

/// The writes in the content of a frame, each with its key and bytes.
pub fn ops(mut content: &[u8]) -> impl Iterator<Item = (Op, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let code = content.try_get_u8().ok()?;
        let op = *[Op::Put, Op::Append, Op::Remove].get(usize::from(code))?;
        let key = take_bytes(&mut content)?;
        Some((op, key, take_bytes(&mut content)?))
    })
}

/// Gives the op that has the same effect in any round: an append that begins a value is a put. A replica needs that,
/// since its rounds end at other points.
pub fn apply(values: &mut Values, op: Op, key: &Key, bytes: &[u8]) -> Op {
    let (value, effect) = match (op, values.get_mut(key)) {
        (Op::Append, Some(Value::Growing(known))) => {
            known.extend_from_slice(bytes);
            return op;
        }
        (Op::Append, Some(Value::Whole(known))) => (Value::Growing([known, bytes].concat()), op),
        (Op::Append, _) => (Value::Growing(bytes.into()), Op::Put),
        (Op::Put, _) => (Value::Whole(Bytes::copy_from_slice(bytes)), op),
        (Op::Remove, _) => (Value::Removed, op),
    };
    values.insert(key.clone(), value);
    effect
}
