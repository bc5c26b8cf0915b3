//! The error of a body that is verified and cannot be used.

/// Why a verified body cannot be used. The message names the field and the cause.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {cause}")]
pub struct Unusable {
    field: String,
    cause: String,
}

impl Unusable {
    #[cold]
    pub fn new(field: impl Into<String>, cause: impl ToString) -> Self {
        Self {
            field: field.into(),
            cause: cause.to_string(),
        }
    }

    #[cold]
    pub(super) fn within(self, parent: &str) -> Self {
        Self {
            field: if self.field.is_empty() {
                parent.into()
            } else {
                format!("{parent}.{}", self.field)
            },
            ..self
        }
    }
}
