//! Each admin operation, once. The REST API and the CLI are thin layers over them.
//!
//! An operation must run to its end once it has begun, or memory and the store could disagree. So callers spawn it.

mod audit;
mod background;
mod change;
mod declared;
mod deliveries;
pub(crate) mod error;
mod explain;
mod messages;
mod mistakes;
mod page;
mod pushes;
mod reload;
mod request;
mod schema;
mod send_now;
mod source_replay;
mod sources;
mod tokens;
mod user_fields;
mod users;
mod webhook_test;
mod webhooks;

pub use mqhook_store::{Snapshot, StateKind};

pub use self::{
    audit::Audit,
    declared::{Declared, Tables},
    deliveries::{Deliveries, DeliveryView, PayloadView, Purged, Replayed, Selection},
    error::{Error, Result},
    explain::{Explain, Explanation},
    messages::{Emitted, Messages, Publish, RetainedMessage},
    page::{Page, Paging},
    pushes::{Pushes, StoredPush, SyncRow},
    reload::SettingsFile,
    request::{Created, Fields, Rotation, parse},
    schema::{CHOICES, Choices},
    send_now::Hurried,
    sources::{Credential, SourceHealth, SourceSecret, SourceState, SourceView, Sources},
    tokens::{Caller, CreatedToken, NewToken, Role, TokenView, Tokens, authenticate_at_standby},
    user_fields::{NewUser, UserName},
    users::{CLI_USER, SessionView, UserView, Users, add_user_offline},
    webhook_test::{TestMessage, TestResult},
    webhooks::{WebhookView, Webhooks},
};
pub(crate) use self::{change::Definitions, users::UserTable};
pub use crate::outbound::{
    definition::WebhookFields,
    health::{WebhookHealth, WebhookState},
};
