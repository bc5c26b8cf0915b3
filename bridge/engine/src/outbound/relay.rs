//! Takes what a webhook publishes to the broker, and to the other webhooks that want it.

use mqhook_broker::SizedWrite;
use mqhook_core::{availability::Verdict, message::Message};
use mqhook_store::Store;

use super::dispatcher::Dispatcher;
use crate::{ambient::now, bus::Bus, intake::Intake};

#[derive(Clone)]
pub struct Relay {
    pub bus: Bus,
    pub store: Store,
    pub dispatcher: Dispatcher,
}

/// Why a message was not published.
pub struct Unpublished {
    pub verdict: Verdict,
    pub error: String,
}

impl Unpublished {
    fn for_now(error: impl ToString) -> Self {
        Self {
            verdict: Verdict::Unavailable { retry_after: None },
            error: error.to_string(),
        }
    }
}

impl Relay {
    /// Whether the broker is there to take a message now.
    pub fn check(&self) -> Result<(), Unpublished> {
        match self.bus.external() {
            Some(external) if !external.is_connected() => {
                Err(Unpublished::for_now("the broker is not connected"))
            }
            _ => Ok(()),
        }
    }

    /// Waits for an external broker, however long it is away.
    pub async fn publish(&self, message: Message) -> Result<(), Unpublished> {
        // The broker never hands mqhook's own messages back, so the webhooks get this one here.
        if !self.dispatcher.has_room(&message) {
            return Err(Unpublished::for_now(format!(
                "a webhook that wants {:?} is full",
                message.topic
            )));
        }
        if let Some(SizedWrite { write, .. }) = self.dispatcher.accept(&message, now()) {
            self.store
                .admit(write)
                .await
                .map_err(Unpublished::for_now)?;
        }
        let published = self.bus.publish(vec![message]).await;
        published.map_err(|refused| Unpublished {
            verdict: if refused.is_permanent {
                Verdict::BadContent
            } else {
                Verdict::Refused
            },
            error: refused.to_string(),
        })
    }
}
