//! Filters and methods that follow the rule for values. Most prepare their input for minijinja's own.

use std::cmp::Ordering;

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    Error, State, Value, filters,
    machinery::ast::BinOpKind,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};
use minijinja_contrib::pycompat;

use crate::{
    arithmetic::{self, Operator},
    error::invalid,
    escape::URL_VALUE,
    number::Number,
    print,
    values::{self, Raw},
};

pub fn string(value: &Value) -> String {
    print::to_text(value).into_owned()
}

pub fn urlencode(value: &Value) -> Value {
    let bytes = print::to_bytes(value);
    Value::from_safe_string(percent_encoding::percent_encode(&bytes, URL_VALUE).to_string())
}

/// A list of bytes, which is what a slice of binary is, counts as binary.
pub fn base64_encode(value: &Value) -> Value {
    let listed: Option<Vec<u8>> = match value.kind() {
        ValueKind::Undefined | ValueKind::None => return Value::UNDEFINED,
        ValueKind::Seq | ValueKind::Iterable if values::binary(value).is_none() => {
            let byte =
                |item: Value| u8::try_from(item.as_i64().filter(|_| item.is_integer())?).ok();
            value.try_iter().into_iter().flatten().map(byte).collect()
        }
        _ => None,
    };
    STANDARD
        .encode(listed.map_or_else(|| print::to_bytes(value), Into::into))
        .into()
}

/// Lets broken JSON and times be sliced as the text that they print as.
pub fn sliceable(value: &Value) -> Value {
    match value.kind() {
        ValueKind::Plain => string(value).into(),
        _ => value.clone(),
    }
}

/// The value as a number, or undefined.
fn as_number(value: &Value) -> Value {
    Number::of_operand(value).map_or(Value::UNDEFINED, Value::from)
}

/// What `float` and `int` should convert, or `None` if the result is missing.
fn convertible(value: &Value, has_default: bool) -> Option<Value> {
    match Number::of_operand(value) {
        Some(number) => Some(number.into()),
        None if !has_default => None,
        None if value.is_undefined() => Some(Value::UNDEFINED),
        // minijinja would read `nan` and `inf`, and gives the default for none.
        None => Some(().into()),
    }
}

pub fn float(
    state: &State,
    value: &Value,
    default: Option<Value>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    match convertible(value, default.is_some() || kwargs.has("default")) {
        Some(value) => filters::float(state, &value, default, kwargs),
        None => Ok(Value::UNDEFINED),
    }
}

pub fn int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    if base.is_some() || kwargs.has("base") {
        return filters::int(state, value, default, base, kwargs);
    }
    match convertible(value, default.is_some() || kwargs.has("default")) {
        Some(value) => filters::int(state, &value, default, base, kwargs),
        None => Ok(Value::UNDEFINED),
    }
}

pub fn round(
    value: &Value,
    precision: Option<i32>,
    method: Option<&str>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    match Number::of(value) {
        Some(number) => filters::round(number.into(), precision, method, kwargs),
        None => Ok(Value::UNDEFINED),
    }
}

pub fn abs(value: &Value) -> Result<Value, Error> {
    Number::of(value).map_or(Ok(Value::UNDEFINED), |number| filters::abs(number.into()))
}

/// Text is read as a number only if the pattern cannot take it as text, so `%s` leaves `007` as it is.
pub fn format(
    state: &mut State,
    pattern: &Value,
    arguments: Rest<ValueOrKwargs>,
) -> Result<Value, Error> {
    let arguments = arguments.into_values();
    let mut with = |read: fn(&Value) -> Value| {
        let arguments = arguments.iter().map(|argument| read(argument).into());
        filters::format(state, pattern, Rest(arguments.collect()))
    };
    with(Value::clone)
        .or_else(|_| with(|value| Number::of(value).map_or(value.clone(), Value::from)))
}

/// A list, divided by whether an item, or its attribute, is a number.
#[derive(Default)]
struct Items {
    numbers: Vec<(Number, Value)>,
    others: Vec<Value>,
}

impl Items {
    fn of(
        state: &State,
        list: &Value,
        attribute: Option<&str>,
        read: fn(&Value) -> Option<Number>,
    ) -> Result<Self, Error> {
        let mut items = Self::default();
        // Text would yield its characters.
        for item in list
            .try_iter()
            .into_iter()
            .flatten()
            .filter(|_| list.as_str().is_none())
        {
            state.consume_fuel(1)?;
            let mut key = item.clone();
            for name in attribute.iter().flat_map(|path| path.split('.')) {
                let name = name.parse::<usize>().map_or(name.into(), Value::from);
                key = key.get_item(&name).unwrap_or_default();
            }
            match read(&key) {
                Some(number) => items.numbers.push((number, item)),
                None => items.others.push(item),
            }
        }
        Ok(items)
    }
}

fn extreme(state: &State, list: Value, kwargs: Kwargs, wanted: Ordering) -> Result<Value, Error> {
    let items = Items::of(state, &list, kwargs.peek("attribute")?, Number::of)?;
    let best = items.numbers.into_iter().reduce(|best, next| {
        if next.0.compare(best.0) == wanted {
            next
        } else {
            best
        }
    });
    match best {
        Some((_, item)) => Ok(item),
        None if list.as_object().is_none() => Ok(Value::UNDEFINED),
        None if wanted == Ordering::Less => filters::min(state, list, kwargs),
        None => filters::max(state, list, kwargs),
    }
}

pub fn min(state: &State, list: Value, kwargs: Kwargs) -> Result<Value, Error> {
    extreme(state, list, kwargs, Ordering::Less)
}

pub fn max(state: &State, list: Value, kwargs: Kwargs) -> Result<Value, Error> {
    extreme(state, list, kwargs, Ordering::Greater)
}

/// The numbers come first, in either direction.
pub fn sort(state: &State, list: Value, kwargs: Kwargs) -> Result<Value, Error> {
    let Items {
        mut numbers,
        others,
    } = Items::of(state, &list, kwargs.peek("attribute")?, Number::of)?;
    if numbers.is_empty() {
        return filters::sort(state, list, kwargs);
    }
    let reverse = kwargs.peek::<Option<bool>>("reverse")?.unwrap_or(false);
    // minijinja's order of numbers is total, also between large integers and floats.
    numbers.sort_by(|a, b| {
        let order = Value::from(a.0).cmp(&b.0.into());
        if reverse { order.reverse() } else { order }
    });
    let others = filters::sort(state, others.into(), kwargs)?;
    Ok(numbers
        .into_iter()
        .map(|(_, item)| item)
        .chain(others.try_iter()?)
        .collect())
}

pub fn sum(
    state: &State,
    list: Value,
    attribute: Option<&str>,
    start: Option<Value>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    let first = start.clone().or(kwargs.peek("start")?).unwrap_or(0.into());
    if !first.is_number() {
        return filters::sum(state, list, attribute, start, kwargs);
    }
    let attribute = attribute.or(kwargs.peek("attribute")?);
    let items = Items::of(state, &list, attribute, Number::of_operand)?;
    if items.numbers.is_empty() && (!items.others.is_empty() || list.as_object().is_none()) {
        return Ok(Value::UNDEFINED);
    }
    let mut total = first;
    for (number, _) in items.numbers {
        total = arithmetic::calculate(&total, &Operator(BinOpKind::Add), &number.into())?;
    }
    Ok(total)
}

pub fn is_number(value: &Value) -> bool {
    Number::of_operand(value).is_some()
}

pub fn is_odd(value: &Value) -> bool {
    minijinja::tests::is_odd(as_number(value))
}

pub fn is_even(value: &Value) -> bool {
    minijinja::tests::is_even(as_number(value))
}

pub fn is_divisible_by(value: &Value, divisor: &Value) -> bool {
    minijinja::tests::is_divisibleby(&as_number(value), &as_number(divisor))
}

/// Python's methods. A method of something missing is missing, as a field of it is.
pub fn call_method(
    state: &mut State,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let reads_fields = matches!(name, "get" | "items" | "keys" | "values");
    let receiver = match (value.kind(), value.downcast_object_ref::<Raw>()) {
        (ValueKind::Undefined | ValueKind::None, _) => return Ok(Value::UNDEFINED),
        (ValueKind::Map, _) => value.clone(),
        (_, Some(raw)) if reads_fields => return Err(invalid(raw.problem())),
        // What is no object has no fields.
        _ if reads_fields => std::collections::BTreeMap::<String, Value>::new().into(),
        (ValueKind::Number | ValueKind::Bool | ValueKind::Plain, _) | (_, Some(_)) => {
            string(value).into()
        }
        _ => value.clone(),
    };
    pycompat::unknown_method_callback(state, &receiver, name, args)
}
