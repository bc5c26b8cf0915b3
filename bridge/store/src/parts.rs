//! The whole store as records, from which an empty replica can begin.

use crate::{
    disk::{Effort, Encoded, Image, Op},
    error::{Error, Result},
    keys::Table,
    upstream::Position,
};

/// A part ends once it has this many bytes, before compression.
const PART: usize = 1 << 20;

pub struct Parts {
    pub(crate) image: Image,
    /// Of the last commit that they include.
    pub position: Position,
}

impl Parts {
    /// Unlike a backup, it fails at a damaged value, since the commits that follow may build on that.
    pub fn iter(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut values = self.image.values(Table::all_keys());
        let mut next_part = move || {
            let mut content = Vec::new();
            while content.len() < PART
                && let Some((key, value)) = values.next().transpose()?
            {
                Op::Put.encode(&key, &value.ok_or(Error::DamagedBlock)?, &mut content);
            }
            if content.is_empty() {
                return Ok(None);
            }
            Ok(Some(Encoded::new(0, 0, &content, Effort::Fast)?.to_vec()))
        };
        std::iter::from_fn(move || next_part().transpose())
    }
}
