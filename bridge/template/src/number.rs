//! What counts as a number.

use std::cmp::Ordering;

use minijinja::{Value, value::ValueKind};

/// Always finite.
#[derive(Clone, Copy)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// A number, or text that spells one in decimal. Spaces and NULs around the text do not matter.
    pub fn of(value: &Value) -> Option<Self> {
        let float = match value.kind() {
            ValueKind::Number if value.is_integer() => {
                return value.clone().try_into().ok().map(Self::Integer);
            }
            ValueKind::Number => value.clone().try_into().ok()?,
            ValueKind::String => {
                let text = value
                    .as_str()?
                    .trim_matches(|c: char| c.is_whitespace() || c == '\0');
                if let Ok(integer) = text.parse() {
                    return Some(Self::Integer(integer));
                }
                text.parse().ok()?
            }
            _ => return None,
        };
        f64::is_finite(float).then_some(Self::Float(float))
    }

    /// In arithmetic, true and false are 1 and 0 too.
    pub fn of_operand(value: &Value) -> Option<Self> {
        match value.kind() {
            ValueKind::Bool => Some(Self::Integer(value.is_true().into())),
            _ => Self::of(value),
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.cmp(&b),
            _ => self
                .float()
                .partial_cmp(&other.float())
                .unwrap_or(Ordering::Equal),
        }
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => i64::try_from(integer).map_or(integer.into(), Self::from),
            Number::Float(float) => float.into(),
        }
    }
}
