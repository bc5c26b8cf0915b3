//! Values that are read at start-up, such as definitions.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{codec::decode, error::Result};

/// It is stored as JSON, so it can gain optional fields.
pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredDocument {
    pub kind: String,
    pub name: String,
    pub json: String,
}

impl StoredDocument {
    pub fn new<D: Document>(name: &str, document: &D) -> Result<Self> {
        Ok(Self {
            kind: D::KIND.into(),
            name: name.into(),
            json: serde_json::to_string(document)?,
        })
    }

    /// The document in a stored value.
    pub fn read<D: Document>(value: &[u8]) -> Result<D> {
        Ok(serde_json::from_str(&decode::<Self>(value)?.json)?)
    }
}
