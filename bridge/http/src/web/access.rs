//! Who can reach mqhook: tokens, and the embedded broker's users and sessions.

use askama::Template;
use mqhook_engine::control::{CreatedToken, Fields, Role, SessionView, TokenView, UserView, parse};

use super::{
    pager::ROWS,
    session::Notice,
    visit::{Frame, PageResult, Visit, page},
    wording::{Amount, Moment, Prose, in_query},
};

const PATH: &str = "/access";

#[derive(Template)]
#[template(path = "access.html")]
struct Access {
    frame: Frame,
    tokens: Vec<TokenView>,
    users: Vec<UserView>,
    /// Those that take the most of the store.
    sessions: Vec<SessionView>,
    session_count: usize,
}

/// A row's dialog is named after what it acts on. So a refresh never pairs a button with another row's dialog.
fn dialog_id(kind: &str, name: &str) -> String {
    format!("{kind}:{}", in_query(name))
}

fn session_dialog_id(session: &SessionView) -> String {
    let user = in_query(session.user.as_deref().unwrap_or_default());
    format!("{}:{user}", dialog_id("session", &session.client_id))
}

pub async fn show(visit: Visit) -> PageResult {
    let (engine, frame) = (visit.engine(), visit.frame("access"));
    let mut sessions = Vec::from_iter(engine.users.sessions());
    let session_count = sessions.len();
    sessions.sort_by(|a, b| (b.held_bytes, &a.client_id).cmp(&(a.held_bytes, &b.client_id)));
    sessions.truncate(ROWS);
    // Sizes change all the time, and rows must keep their places when the page refreshes.
    sessions.sort_by(|a, b| (&a.client_id, &a.user).cmp(&(&b.client_id, &b.user)));
    page(&Access {
        tokens: if frame.may_act {
            engine.tokens.list().items
        } else {
            Vec::new()
        },
        users: engine.users.list().await.items,
        frame,
        sessions,
        session_count,
    })
}

pub async fn create_token(visit: Visit) -> PageResult {
    let request = visit.input.request(&["name", "role"])?;
    let CreatedToken { view, token } = visit.engine().tokens.create(request).await?;
    let notice = Notice::Secret {
        title: format!("The token {}", view.name),
        advice: "Copy it now. It is never shown again.",
        secret: token,
    };
    visit.conclude(PATH, notice)
}

pub async fn delete_token(visit: Visit) -> PageResult {
    let name = visit.input.text("name");
    visit.engine().tokens.delete(name).await?;
    visit.done(PATH, format!("Deleted the token {name}."))
}

pub async fn save_user(visit: Visit) -> PageResult {
    let input = &visit.input;
    let mut fields = Fields::new();
    fields.insert("name".into(), input.text("name").into());
    fields.insert("password".into(), input.get("password").into());
    // A blank box allows nothing, so every list is sent.
    for rules in ["read", "write", "deny"] {
        let filters = input.text(rules).lines().map(str::trim);
        fields.insert(
            rules.into(),
            filters.filter(|filter| !filter.is_empty()).collect(),
        );
    }
    let user = visit.engine().users.add(parse(fields)?).await?;
    visit.done(PATH, format!("Saved the user {}.", user.name))
}

pub async fn remove_user(visit: Visit) -> PageResult {
    let name = visit.input.get("name").unwrap_or_default();
    visit.engine().users.remove(name).await?;
    visit.done(PATH, format!("Removed the user {name}."))
}

pub async fn remove_session(visit: Visit) -> PageResult {
    let client_id = visit.input.get("client_id").unwrap_or_default();
    visit
        .engine()
        .users
        .remove_session(client_id, visit.input.get("user"))
        .await?;
    visit.done(PATH, "Discarded the session.")
}
