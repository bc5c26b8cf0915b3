//! Arithmetic, in which anything that is not a number is missing.

use minijinja::{
    Error, Value,
    machinery::ast::BinOpKind,
    value::{Object, ValueKind},
};

use crate::{datetime, error::invalid, number::Number, values};

/// An arithmetic operator, as an argument of [`calculate`].
#[derive(Debug)]
pub struct Operator(pub BinOpKind);

impl Object for Operator {}

/// The filter that stands in for arithmetic operators. Division rounds as in Python.
pub fn calculate(left: &Value, operator: &Operator, right: &Value) -> Result<Value, Error> {
    use BinOpKind::{Add, Div, FloorDiv, Pow, Rem};

    let (a, b) = match (Number::of_operand(left), Number::of_operand(right)) {
        (Some(a), Some(b)) => (a, b),
        (None, None) if let Some(result) = datetime::calculate(left, operator.0, right) => {
            return result;
        }
        (None, None) if matches!(operator.0, Add) => return join(left, right),
        _ => return Ok(Value::UNDEFINED),
    };
    match (operator.0, a, b) {
        (Div | FloorDiv | Rem, ..) if b.float() == 0.0 => Err(invalid("it divides by zero")),
        (Div, ..) => Ok(with_floats(Div, a.float(), b.float())),
        (Pow, ..) if b.float() < 0.0 => Ok(with_floats(Pow, a.float(), b.float())),
        (operator, Number::Integer(a), Number::Integer(b)) => match with_integers(operator, a, b) {
            Some(integer) => Ok(Number::Integer(integer).into()),
            None => Err(invalid("the result is too large")),
        },
        (operator, ..) => Ok(with_floats(operator, a.float(), b.float())),
    }
}

fn with_integers(operator: BinOpKind, a: i128, b: i128) -> Option<i128> {
    let remainder = || a.checked_rem(b)?.checked_add(b)?.checked_rem(b);
    match operator {
        BinOpKind::Add => a.checked_add(b),
        BinOpKind::Sub => a.checked_sub(b),
        BinOpKind::Mul => a.checked_mul(b),
        BinOpKind::FloorDiv => a.checked_sub(remainder()?)?.checked_div(b),
        BinOpKind::Rem => remainder(),
        _ => a.checked_pow(b.try_into().ok()?),
    }
}

fn with_floats(operator: BinOpKind, a: f64, b: f64) -> Value {
    let remainder = || match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest.abs().copysign(b),
    };
    let result = match operator {
        BinOpKind::Add => a + b,
        BinOpKind::Sub => a - b,
        BinOpKind::Mul => a * b,
        BinOpKind::Div => a / b,
        BinOpKind::FloorDiv => ((a - remainder()) / b).round(),
        BinOpKind::Rem => remainder(),
        _ => a.powf(b),
    };
    if result.is_finite() {
        result.into()
    } else {
        Value::UNDEFINED
    }
}

/// `+` for two texts or two lists.
fn join(left: &Value, right: &Value) -> Result<Value, Error> {
    let is_list = |value: &Value| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    if let (Some(left), Some(right)) = (values::text(left), values::text(right)) {
        Ok([left, right].concat().into())
    } else if is_list(left) && is_list(right) {
        Ok(left.try_iter()?.chain(right.try_iter()?).collect())
    } else {
        Ok(Value::UNDEFINED)
    }
}

/// The filter that stands in for a minus sign.
pub fn negate(value: &Value) -> Result<Value, Error> {
    calculate(value, &Operator(BinOpKind::Mul), &Value::from(-1))
}
