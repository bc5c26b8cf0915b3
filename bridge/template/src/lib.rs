//! Jinja expressions and templates over a message. Steps and output are capped, and a mistake that can be seen in the
//! source is refused when it is saved.
//!
//! One rule says how a payload becomes values, in filters and templates alike:
//!
//! 1. JSON is read as JSON, and so is what small devices send in its place (`almost_json`). Anything else is text, or
//!    binary if it is not UTF-8. Asking for a field of broken JSON is an error (`values`).
//! 2. Text that spells a number counts as that number. Where a number is needed, anything else is missing (`number`).
//! 3. A comparison of unlike things, or of something missing, is itself missing: neither true nor false (`compare`).
//! 4. Binary keeps its exact bytes, or fails (`escape`).
//!
//! minijinja parses and runs the source. In between, `rewrite` replaces its operators with ones that follow the rule.

mod almost_json;
mod arguments;
mod arithmetic;
mod attachment;
mod check;
mod compare;
mod context;
mod datetime;
mod dialect;
mod environment;
mod error;
mod escape;
mod expression;
mod filters;
mod limits;
mod line_protocol;
mod number;
pub mod preset;
mod print;
mod rewrite;
mod scope;
pub mod syntax;
mod template;
mod topic_levels;
mod topic_template;
mod values;

pub use jiff::tz::TimeZone;

pub use self::{
    attachment::{Image, Upload},
    context::{Context, NamedSecrets, Needs},
    escape::{Place, url_encoded},
    expression::{Condition, Expression},
    line_protocol::stamped,
    print::lossy_key,
    scope::Scope,
    template::{Rendered, Template},
    topic_template::TopicTemplate,
    values::Null,
};

#[cfg(test)]
mod tests;
