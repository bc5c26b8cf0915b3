//! The embedded broker's users and sessions.

use std::collections::BTreeMap;

use mqhook_broker::{Accounts, Password, Rules, SessionKey, User, hash_password};
use mqhook_core::{incidents::Kind, secret::Secret, topic::Filter};
use mqhook_sink::Verb;
use mqhook_store::{Document, Ledger, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::{
    Error, Page, Result,
    audit::{Audit, Event},
    background::in_background,
    user_fields::NewUser,
};
use crate::{ambient::now, bus::Bus};

/// The user as which the CLI connects, with the admin token as its password. No other user's name can start so.
pub const CLI_USER: &str = "$admin";

#[derive(Clone, Serialize, Deserialize)]
struct StoredUser {
    name: String,
    password_hash: Option<Secret>,
    read: Vec<Filter>,
    write: Vec<Filter>,
    #[serde(default)]
    deny: Vec<Filter>,
    /// Data format 1 stored a list that was left out as `#`, which cannot be told from one that was given so.
    #[serde(default)]
    has_explicit_rules: bool,
}

/// A stored user that has `#` as one rule, perhaps only because that was once the default.
const IMPLIED_RULE: Kind = "user_rule_implied";

impl StoredUser {
    fn for_broker(&self) -> User {
        User {
            name: self.name.clone(),
            password: self.password_hash.clone().map(Password::Hashed),
            rules: Rules {
                read: self.read.clone(),
                write: self.write.clone(),
                deny: self.deny.clone(),
            },
        }
    }

    /// What it may do on every topic although nobody may have meant that.
    fn implied_right(&self) -> Option<&'static str> {
        let all = Rules::everything();
        match (self.read == all.read, self.write == all.write) {
            _ if self.has_explicit_rules => None,
            (false, true) => Some("publish on"),
            (true, false) => Some("read"),
            _ => None,
        }
    }
}

impl Document for StoredUser {
    const KIND: &str = "user";
}

/// A user of the embedded broker.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = User)]
pub struct UserView {
    pub name: String,
    pub read: Vec<Filter>,
    pub write: Vec<Filter>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Filter>,
    /// It comes from the settings file, and is changed there.
    pub declared: bool,
}

impl UserView {
    fn new(user: User, declared: bool) -> Self {
        Self {
            name: user.name,
            read: user.rules.read,
            write: user.rules.write,
            deny: user.rules.deny,
            declared,
        }
    }
}

/// A connected client, or a persistent session whose client is away.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Session)]
pub struct SessionView {
    pub client_id: String,
    pub user: Option<String>,
    pub online: bool,
    pub persistent: bool,
    /// Messages on disk for it.
    pub queued: u64,
    /// About how much of the store they take.
    pub held_bytes: u64,
}

pub(crate) struct UserTable {
    stored: BTreeMap<String, StoredUser>,
    /// From the settings file. One of its users hides a stored user of the same name.
    declared: Accounts,
    certificates_log_in: bool,
}

impl UserTable {
    pub fn read(store: &Store, declared: Accounts, certificates_log_in: bool) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for user in store.documents::<StoredUser>()? {
            let name = &user.name;
            let is_hidden = declared.users.iter().any(|other| other.name == *name);
            if let Some(right) = user.implied_right().filter(|_| !is_hidden) {
                let description = format!(
                    "the user {name} may {right} every topic, which was the default when it was added; save it again \
                     with `mqhook user add {name}` and the --read and --write rules that it needs"
                );
                store
                    .incidents()
                    .report(IMPLIED_RULE, name, now(), description);
            }
            stored.insert(name.clone(), user);
        }
        Ok(Self {
            stored,
            declared,
            certificates_log_in,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.declared.users.is_empty()
    }

    fn all(&self) -> BTreeMap<String, User> {
        let stored = self.stored.values().map(StoredUser::for_broker);
        stored
            .chain(self.declared.users.iter().cloned())
            .map(|user| (user.name.clone(), user))
            .collect()
    }

    pub fn for_broker(&self, admin_token: &Secret) -> Accounts {
        let cli = User {
            name: CLI_USER.into(),
            password: Some(Password::Plain(admin_token.clone())),
            rules: Rules::everything(),
        };
        Accounts {
            users: self.all().into_values().chain([cli]).collect(),
            ..self.declared.clone()
        }
    }

    fn check_changeable(&self, name: &str) -> Result<()> {
        if self.declared.users.iter().any(|user| user.name == name) {
            Err(Error::Declared("user", name.into()))
        } else {
            Ok(())
        }
    }

    async fn add(&mut self, store: &Store, user: NewUser) -> Result<UserView> {
        self.check_changeable(&user.name)?;
        let user = user.into_user(self.certificates_log_in)?;
        let password_hash = match user.password {
            Some(Password::Plain(password)) => {
                Some(in_background(move || hash_password(&password).map_err(Error::Invalid)).await?)
            }
            Some(Password::Hashed(hash)) => Some(hash),
            None => None,
        };
        let Rules { read, write, deny } = user.rules;
        let stored = StoredUser {
            name: user.name,
            password_hash,
            read,
            write,
            deny,
            has_explicit_rules: true,
        };
        let stored = store
            .commit(|txn| txn.put_document(&stored.name, &stored).map(|()| stored))
            .await?;
        store.incidents().resolve(IMPLIED_RULE, &stored.name);
        let view = UserView::new(stored.for_broker(), false);
        self.stored.insert(stored.name.clone(), stored);
        Ok(view)
    }
}

/// For a server that is not running, since it does not start without a user.
pub async fn add_user_offline(
    store: &Store,
    user: NewUser,
    certificates_log_in: bool,
) -> Result<UserView> {
    UserTable::read(store, Accounts::default(), certificates_log_in)?
        .add(store, user)
        .await
}

pub struct Users {
    store: Store,
    bus: Bus,
    audit: Audit,
    admin_token: Secret,
    table: Mutex<UserTable>,
}

impl Users {
    pub(crate) fn new(
        store: Store,
        bus: Bus,
        audit: Audit,
        admin_token: Secret,
        table: UserTable,
    ) -> Self {
        Self {
            store,
            bus,
            audit,
            admin_token,
            table: table.into(),
        }
    }

    pub(super) async fn declared_count(&self) -> usize {
        self.table.lock().await.declared.users.len()
    }

    /// Replaces the users from the settings file.
    pub(super) async fn declare(&self, declared: Accounts) {
        let mut users = self.table.lock().await;
        users.declared = declared;
        self.push_users(&users).await;
    }

    async fn push_users(&self, users: &UserTable) {
        if let Some(broker) = self.bus.embedded() {
            broker
                .set_accounts(users.for_broker(&self.admin_token))
                .await;
        }
    }

    pub async fn list(&self) -> Page<UserView> {
        let table = self.table.lock().await;
        let view = |(name, user): (String, User)| {
            UserView::new(user, table.check_changeable(&name).is_err())
        };
        table.all().into_iter().map(view).collect()
    }

    /// Adds a user, or replaces the password and rules of one that exists.
    pub async fn add(&self, user: NewUser) -> Result<UserView> {
        if self.bus.embedded().is_none() {
            return Err(Error::Conflict(
                "users belong to the embedded broker, and broker.url is set; add the user to your own broker".into(),
            ));
        }
        let mut users = self.table.lock().await;
        let verb = if users.stored.contains_key(&*user.name) {
            Verb::Update
        } else {
            Verb::Create
        };
        let view = users.add(&self.store, user).await?;
        self.push_users(&users).await;
        self.audit
            .record(Event::new(StoredUser::KIND, &view.name, verb, ""))
            .await?;
        Ok(view)
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let mut users = self.table.lock().await;
        users.check_changeable(name)?;
        let name = users
            .stored
            .get(name)
            .ok_or_else(|| Error::no_such("user", name))?
            .name
            .clone();
        let removed = self
            .store
            .commit(|txn| txn.remove_document::<StoredUser>(&name).map(|()| name))
            .await?;
        users.stored.remove(&removed);
        self.store.incidents().resolve(IMPLIED_RULE, &removed);
        self.push_users(&users).await;
        self.audit
            .record(Event::new(StoredUser::KIND, &removed, Verb::Delete, ""))
            .await
    }

    /// In the order of their client ids.
    pub fn sessions(&self) -> Vec<SessionView> {
        let view = |session: mqhook_broker::SessionInfo| {
            let queue = session.queue.and_then(|queue| self.store.queue(queue).ok());
            let ledger = queue.map(|queue| queue.ledger());
            SessionView {
                client_id: session.key.client_id,
                user: session.key.user,
                online: session.online,
                persistent: session.queue.is_some(),
                queued: ledger.as_ref().map_or(0, Ledger::queued),
                held_bytes: ledger.as_ref().map_or(0, Ledger::held_bytes),
            }
        };
        let mut sessions: Vec<_> = self
            .bus
            .embedded()
            .iter()
            .flat_map(|broker| broker.sessions())
            .map(view)
            .collect();
        sessions.sort_by(|a, b| (&a.client_id, &a.user).cmp(&(&b.client_id, &b.user)));
        sessions
    }

    /// Discards a session and what waits for it. `user` is needed only if several users have that client id, and
    /// is empty for an anonymous client.
    pub async fn remove_session(&self, client_id: &str, user: Option<&str>) -> Result<()> {
        let is_meant = |session: &SessionView| {
            session.client_id == client_id
                && user.is_none_or(|user| session.user.as_deref().unwrap_or("") == user)
        };
        let mut meant = self.sessions().into_iter().filter(is_meant);
        let (Some(session), Some(broker)) = (meant.next(), self.bus.embedded()) else {
            return Err(Error::no_such("session", client_id));
        };
        if meant.next().is_some() {
            return Err(Error::Conflict(
                "several users have this client id; name one with --user (?user=), or leave that empty for the \
                 anonymous client"
                    .into(),
            ));
        }
        let key = SessionKey {
            user: session.user,
            client_id: session.client_id,
        };
        broker.end_session(key).await;
        self.audit
            .record(Event::new("session", client_id, Verb::Delete, ""))
            .await
    }
}
