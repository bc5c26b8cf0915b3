//! The search form over deliveries and stored pushes. `templates/search.html` draws it.

use mqhook_core::time::UnixMillis;
use mqhook_engine::{
    control::{self, Error, Fields, Page, Selection},
    now,
};

use super::visit::Input;

pub struct SearchField {
    pub key: &'static str,
    pub label: &'static str,
    pub placeholder: &'static str,
}

const fn field(key: &'static str, label: &'static str, placeholder: &'static str) -> SearchField {
    SearchField {
        key,
        label,
        placeholder,
    }
}

const TEXT: SearchField = field("q", "Text in the payload", "");
const TOPIC: SearchField = field("topic", "Topic", "e.g. sensors/#");
const WEBHOOK_ID: SearchField = field("event_id", "Webhook-Id", "");
const STATUS: SearchField = field("status", "HTTP status", "e.g. 5xx");
const PUSH_TOPIC: SearchField = field("topic", "Topic", "e.g. inbound/+/push");
const PUSH_ID: SearchField = field("event_id", "Id in the payload", "");
const SINCE: SearchField = field("since", "Received since", "e.g. 2h");
const UNTIL: SearchField = field("until", "Received before", "e.g. 2027-01-31T09:00:00Z");

pub struct Search<'a> {
    pub input: &'a Input,
    pub fields: &'static [SearchField],
    /// The keys of the query that narrow the list too, and that links set.
    pub scope: &'static [&'static str],
}

impl<'a> Search<'a> {
    pub fn of_deliveries(input: &'a Input) -> Self {
        Self {
            input,
            fields: &[TEXT, TOPIC, WEBHOOK_ID, STATUS, SINCE, UNTIL],
            scope: &["webhook", "source", "state"],
        }
    }

    pub fn of_pushes(input: &'a Input) -> Self {
        Self {
            input,
            fields: &[TEXT, PUSH_TOPIC, PUSH_ID, SINCE, UNTIL],
            scope: &["state"],
        }
    }

    /// Whether anything was typed into the form.
    pub fn is_active(&self) -> bool {
        self.fields
            .iter()
            .any(|field| self.input.given(field.key).is_some())
    }

    pub fn keys(&self) -> Vec<&'static str> {
        let typed = self.fields.iter().map(|field| field.key);
        self.scope.iter().copied().chain(typed).collect()
    }

    /// Each condition that is not blank, as its key and its text.
    pub fn conditions(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.input.all_given(self.keys())
    }

    /// The query of the same search over all states, ready to have a parameter appended.
    pub fn query_without_state(&self) -> String {
        let keys = self.keys().into_iter();
        self.input.query(keys.filter(|&key| key != "state"))
    }

    /// A time may be given as an age, as on the command line.
    pub fn selection(&self) -> control::Result<Selection> {
        let mut fields = Fields::new();
        for (key, text) in self.conditions() {
            let value = if key == SINCE.key || key == UNTIL.key {
                UnixMillis::from_time_or_age(text, now())
                    .map_err(|cause| Error::field(key, cause))?
                    .to_string()
            } else {
                text.to_owned()
            };
            fields.insert(key.into(), value.into());
        }
        control::parse(fields)
    }

    /// Gives what was found, or an empty page and what is wrong with the form. Any other error stays one.
    pub fn outcome<T>(
        &self,
        found: control::Result<Page<T>>,
    ) -> control::Result<(Page<T>, Option<String>)> {
        if let Err(Error::Field {
            field: key,
            message,
        }) = &found
            && let Some(field) = self.fields.iter().find(|field| field.key == key)
        {
            return Ok((
                Page::from_iter([]),
                Some(format!("{}: {message}", field.label)),
            ));
        }
        Ok((found?, None))
    }
}
