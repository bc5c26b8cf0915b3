//! The admin port's tokens, and what each may do. Only their hashes are stored.

use std::collections::BTreeMap;

use mqhook_core::{name::Name, secret::Secret, time::UnixMillis};
use mqhook_sink::Verb;
use mqhook_store::{Document, Documents, Store};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::{
    audit::{Audit, Event},
    error::{Error, Result},
    page::Page,
};
use crate::ambient::{new_secret, now};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Read,
    Emit,
    Metrics,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Admin, Self::Read, Self::Emit, Self::Metrics];

    pub fn allows(self, needed: Self) -> bool {
        self == needed || self == Self::Admin || (self, needed) == (Self::Read, Self::Metrics)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Read => "read",
            Self::Emit => "emit",
            Self::Metrics => "metrics",
        }
    }
}

/// Who has sent a request.
#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` for the token of the settings or the data directory.
    pub name: Option<Name>,
    pub role: Role,
    hash: Hash,
}

impl Caller {
    fn find(hash: Hash, main: Hash, named: impl FnOnce() -> Option<TokenView>) -> Option<Self> {
        let (name, role) = if hash == main {
            (None, Role::Admin)
        } else {
            named().map(|token| (Some(token.name), token.role))?
        };
        Some(Self { name, role, hash })
    }

    pub fn require(&self, needed: Role) -> Result<()> {
        if self.role.allows(needed) {
            return Ok(());
        }
        let (has, needed) = (self.role.name(), needed.name());
        Err(Error::Forbidden(format!(
            "this token has the role {has}, and this needs the role {needed}"
        )))
    }
}

/// A token is random, so a fast hash protects it as well as a slow one.
type Hash = [u8; 32];

fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Name,
    pub role: Role,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Token)]
pub struct TokenView {
    pub name: Name,
    pub role: Role,
    pub created_at: UnixMillis,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub view: TokenView,
    /// It is never shown again.
    pub token: Secret,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredToken {
    view: TokenView,
    hash: Hash,
}

impl Document for StoredToken {
    const KIND: &str = "token";
}

/// Authenticates at a standby, which has only its copy of the store. `main` is the token of the settings or the data
/// directory.
pub fn authenticate_at_standby(copy: &Documents, main: &Secret, token: &str) -> Option<Caller> {
    let hash = hash(token);
    Caller::find(hash, self::hash(main.expose()), || {
        let mut stored = copy.read::<StoredToken>().ok()?.into_iter();
        Some(stored.find(|token| token.hash == hash)?.view)
    })
}

pub struct Tokens {
    store: Store,
    audit: Audit,
    main: Hash,
    by_hash: RwLock<BTreeMap<Hash, TokenView>>,
    changing: Mutex<()>,
}

impl Tokens {
    pub(crate) fn read(store: Store, audit: Audit, main: &Secret) -> Result<Self> {
        let stored = store.documents::<StoredToken>()?.into_iter();
        Ok(Self {
            by_hash: RwLock::new(stored.map(|token| (token.hash, token.view)).collect()),
            main: hash(main.expose()),
            store,
            audit,
            changing: Mutex::default(),
        })
    }

    pub fn authenticate(&self, token: &str) -> Option<Caller> {
        self.caller(hash(token))
    }

    /// Whether the caller's token has not been deleted since.
    pub fn is_current(&self, caller: &Caller) -> bool {
        self.caller(caller.hash).is_some()
    }

    fn caller(&self, hash: Hash) -> Option<Caller> {
        Caller::find(hash, self.main, || self.by_hash.read().get(&hash).cloned())
    }

    pub fn list(&self) -> Page<TokenView> {
        let mut page: Page<_> = self.by_hash.read().values().cloned().collect();
        page.items.sort_by(|a, b| a.name.cmp(&b.name));
        page
    }

    fn hash_of(&self, name: &str) -> Option<Hash> {
        let tokens = self.by_hash.read();
        tokens
            .iter()
            .find(|(_, token)| &*token.name == name)
            .map(|(hash, _)| *hash)
    }

    pub async fn create(&self, NewToken { name, role }: NewToken) -> Result<CreatedToken> {
        let _changing = self.changing.lock().await;
        if name.eq_ignore_ascii_case("admin") || self.hash_of(&name).is_some() {
            return Err(Error::Conflict(format!(
                "there is already a token {name}; choose another name"
            )));
        }
        let random = new_secret()
            .expose()
            .replace("whsec_", "")
            .replace(['+', '/', '='], "");
        let token = Secret::from(format!("mqh_{random}"));
        let view = TokenView {
            name,
            role,
            created_at: now(),
        };
        let stored = StoredToken {
            view: view.clone(),
            hash: hash(token.expose()),
        };
        let event = self.audit.recorder().write(Event::new(
            StoredToken::KIND,
            &view.name,
            Verb::Create,
            "",
        ));
        let commit = self.store.commit(move |txn| {
            txn.put_document(&stored.view.name, &stored)?;
            event(txn).map(|()| stored.hash)
        });
        let hash = commit.await?;
        self.by_hash.write().insert(hash, view.clone());
        Ok(CreatedToken { view, token })
    }

    /// It also ends the token's sessions in the web admin.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let hash = self
            .hash_of(name)
            .ok_or_else(|| Error::no_such("token", name))?;
        let event =
            self.audit
                .recorder()
                .write(Event::new(StoredToken::KIND, name, Verb::Delete, ""));
        let name = name.to_owned();
        let commit = self.store.commit(move |txn| {
            txn.remove_document::<StoredToken>(&name)?;
            event(txn)
        });
        commit.await?;
        self.by_hash.write().remove(&hash);
        Ok(())
    }
}
