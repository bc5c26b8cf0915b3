//! The broker that mqhook works with: its own, or the user's.

use std::sync::Arc;

use mqhook_broker::Broker;
use mqhook_client::Link;
use mqhook_core::{message::Message, name::Name};
use tokio::sync::watch;

use crate::{
    ambient::now,
    external::{External, Refused},
    observer::Observer,
};

#[derive(Clone)]
pub enum Bus {
    /// The broker's intake does not see our own messages, so they are shown to the observer here.
    Embedded(Broker, Arc<dyn Observer>),
    External(Arc<External>),
}

/// Tells when retained state must be published again. After a reconnect the broker has published our will, and may
/// have lost what it retained.
pub struct Reconnects {
    link: Option<watch::Receiver<Link>>,
    requests: Option<watch::Receiver<()>>,
}

impl Reconnects {
    /// Leaves out [`External::request_state`], for the one who calls that.
    pub fn without_requests(self) -> Self {
        Self {
            requests: None,
            ..self
        }
    }

    /// Whether there has been one since the last call.
    pub fn happened(&mut self) -> bool {
        let is_reconnected = self.link.as_mut().is_some_and(|link| {
            let link = link.borrow_and_update();
            link.has_changed() && *link == Link::Up
        });
        let is_requested = self
            .requests
            .as_mut()
            .is_some_and(|requests| requests.borrow_and_update().has_changed());
        is_reconnected || is_requested
    }
}

impl Bus {
    /// Resolves once the broker has accepted all of `messages`, however long it is away.
    pub async fn publish(&self, messages: Vec<Message>) -> Result<(), Refused> {
        match self {
            Self::External(external) => external.publish(messages).await,
            Self::Embedded(broker, observer) => {
                let Some(topic) = messages.first().map(|message| message.topic.clone()) else {
                    return Ok(());
                };
                broker.publish(&messages).await.map_err(|error| Refused {
                    accepted: 0,
                    topic,
                    cause: error.to_string(),
                    is_permanent: false,
                })?;
                // Only now, since what is refused is published again later.
                let now = now();
                for message in &messages {
                    observer.published(message, now);
                }
                Ok(())
            }
        }
    }

    pub fn embedded(&self) -> Option<&Broker> {
        if let Self::Embedded(broker, _) = self {
            Some(broker)
        } else {
            None
        }
    }

    pub fn external(&self) -> Option<&Arc<External>> {
        if let Self::External(external) = self {
            Some(external)
        } else {
            None
        }
    }

    pub fn reconnects(&self) -> Reconnects {
        Reconnects {
            link: self.external().map(|external| external.publishing()),
            requests: self.external().map(|external| external.state_requests()),
        }
    }

    /// The start of the topics on which this process reports about itself.
    pub fn own_prefix(&self) -> &str {
        self.external()
            .map_or("mqhook", |external| &external.own_prefix)
    }

    /// `kind` is `webhook` or `source`.
    pub fn health_topic(&self, kind: &str, name: &Name) -> String {
        format!("{}/{kind}/{name}/health", self.own_prefix())
    }

    pub fn status_topic(&self) -> String {
        format!("{}/status", self.own_prefix())
    }

    /// `status` is `online` or `offline`.
    pub fn status_message(&self, status: &'static str) -> Message {
        Message::new(self.status_topic(), status).retained()
    }
}
