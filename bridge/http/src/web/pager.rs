//! Links between the pages of a long list.

use super::{visit::Input, wording::in_query};

pub const ROWS: usize = 50;

/// Each link keeps the rest of the query.
pub struct Pager {
    pub first: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    /// `kept` are the keys of the query that narrow the list.
    pub fn new(input: &Input, kept: &[&str], next_cursor: Option<&str>) -> Self {
        Self::with_key("cursor", input, kept, next_cursor)
    }

    /// For a second list on one page, whose cursor has a `key` of its own in the query.
    pub fn with_key(key: &str, input: &Input, kept: &[&str], next_cursor: Option<&str>) -> Self {
        let query = input.query(kept.iter().copied());
        Self {
            next: next_cursor.map(|cursor| format!("{query}{key}={}", in_query(cursor))),
            first: input.given(key).map(|_| query),
        }
    }

    /// Cuts a page from a list that is in the order of its names. The cursor is the name that a page starts at.
    pub fn cut<T>(
        input: &Input,
        kept: &[&str],
        items: impl Iterator<Item = T>,
        name: fn(&T) -> &str,
    ) -> (Vec<T>, Self) {
        let mut items = items.skip_while(|item| name(item) < input.text("cursor"));
        let page = items.by_ref().take(ROWS).collect();
        (
            page,
            Self::new(input, kept, items.next().as_ref().map(name)),
        )
    }
}
