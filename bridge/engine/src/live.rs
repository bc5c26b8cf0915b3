//! Lets an admin watch messages as they arrive.

use mqhook_core::{message::Message, time::UnixMillis};

#[derive(Default)]
pub struct Live {}

impl Live {
    pub fn show(&self, _message: &Message, _now: UnixMillis) {}
}
