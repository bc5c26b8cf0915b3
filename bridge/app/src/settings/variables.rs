//! Settings that come from environment variables.

pub const PREFIX: &str = "MQHOOK_";

/// The items of a list. Each text in it may have several, since a variable can only be text.
pub fn items(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter()
        .flat_map(|text| text.split([',', ' ']))
        .filter(|item| !item.is_empty())
}
