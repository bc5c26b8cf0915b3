//! Searching a source's stored pushes, and publishing them again.

use askama::Template;
use axum::extract::Path;
use mqhook_engine::control::{Paging, Replayed, StoredPush};

use super::{
    pager::{Pager, ROWS},
    search::Search,
    visit::{Frame, PageResult, Visit, page},
    wording::{Amount, Moment, Prose, source_path},
};

#[derive(Template)]
#[template(path = "pushes.html")]
struct List<'a> {
    frame: Frame,
    name: &'a str,
    /// Of the source's page.
    path: String,
    search: Search<'a>,
    /// What is wrong with the search.
    mistake: Option<String>,
    pushes: Vec<StoredPush>,
    pager: Pager,
}

pub async fn list(visit: Visit, Path(name): Path<String>) -> PageResult {
    let input = &visit.input;
    let paging = Paging {
        limit: Some(ROWS),
        cursor: input.given("cursor").map(String::from),
    };
    let search = Search::of_pushes(input);
    let pushes = &visit.engine().pushes;
    let found = async { pushes.list(&name, search.selection()?, paging).await };
    let (found, mistake) = search.outcome(found.await)?;
    page(&List {
        frame: visit.frame("sources"),
        name: &name,
        path: source_path(&name),
        mistake,
        pager: Pager::new(input, &search.keys(), found.next.as_deref()),
        search,
        pushes: found.items,
    })
}

/// Publishes the push `id` again, or else the whole selection. A search stays open, and otherwise the source's page follows.
pub async fn replay(visit: Visit, Path(name): Path<String>) -> PageResult {
    let id = visit.input.given("id").map(String::from);
    let search = Search::of_pushes(&visit.input);
    let pushes = &visit.engine().pushes;
    let Replayed { replayed } = pushes.replay(&name, id, search.selection()?).await?;
    let mut place = source_path(&name);
    if search.is_active() {
        place += &format!("/pushes{}", search.query_without_state());
    }
    let replayed = replayed.counted("push", "pushes");
    visit.done(&place, format!("Publishing {replayed} again."))
}
