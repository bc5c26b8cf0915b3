//! Searching deliveries, their attempts, and what can be done with them.

use askama::Template;
use axum::extract::Path;
use mqhook_engine::control::{DeliveryView, Paging, Replayed, StateKind};

use super::{
    pager::{Pager, ROWS},
    printable::{Printable, start_of},
    search::Search,
    visit::{Frame, PageResult, Visit, page},
    wording::{Amount, Moment, Prose, Word, in_query},
};

/// How many bytes of a payload a page shows.
const PAYLOAD_SHOWN: usize = 64 << 10;
const STATES: [(&str, &str); 4] = [
    ("", "All"),
    ("queued", "Queued"),
    ("delivered", "Delivered"),
    ("dead", "Dead letters"),
];

#[derive(Template)]
#[template(path = "deliveries.html")]
struct List<'a> {
    frame: Frame,
    webhook: &'a str,
    source: &'a str,
    state: &'a str,
    search: Search<'a>,
    /// What is wrong with the search.
    mistake: Option<String>,
    deliveries: Vec<DeliveryView>,
    pager: Pager,
}

impl List<'_> {
    fn is_chosen(&self, state: &str) -> bool {
        self.state == state
    }

    /// The query of this list, with another state.
    fn link_to(&self, state: &str) -> String {
        format!("{}state={state}", self.search.query_without_state())
    }
}

#[derive(Template)]
#[template(path = "delivery.html")]
struct Details<'a> {
    frame: Frame,
    delivery: &'a DeliveryView,
    payload: Printable,
    is_cut: bool,
}

pub async fn list(visit: Visit) -> PageResult {
    let input = &visit.input;
    let paging = Paging {
        limit: Some(ROWS),
        cursor: input.given("cursor").map(String::from),
    };
    let search = Search::of_deliveries(input);
    let deliveries = &visit.engine().deliveries;
    let found = async { deliveries.list(search.selection()?, paging).await };
    let (found, mistake) = search.outcome(found.await)?;
    page(&List {
        frame: visit.frame("deliveries"),
        webhook: input.text("webhook"),
        source: input.text("source"),
        state: input.text("state"),
        mistake,
        pager: Pager::new(input, &search.keys(), found.next.as_deref()),
        search,
        deliveries: found.items,
    })
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> PageResult {
    let delivery = visit.engine().deliveries.get(&id).await?;
    let whole = delivery.payload.bytes();
    let shown = start_of(&whole, PAYLOAD_SHOWN);
    page(&Details {
        frame: visit.frame("deliveries"),
        delivery: &delivery,
        payload: Printable::lines(shown),
        is_cut: shown.len() < whole.len(),
    })
}

pub async fn replay(visit: Visit, Path(id): Path<String>) -> PageResult {
    visit.engine().deliveries.replay_one(&id).await?;
    visit.done(&format!("/deliveries/{}", in_query(&id)), "Queued again.")
}

pub async fn cancel(visit: Visit, Path(id): Path<String>) -> PageResult {
    visit
        .engine()
        .deliveries
        .cancel(&id, Some(StateKind::Queued))
        .await?;
    visit.done(
        &format!("/deliveries/{}", in_query(&id)),
        "Given up. It can still be replayed.",
    )
}

pub async fn send_now(visit: Visit, Path(id): Path<String>) -> PageResult {
    visit.engine().deliveries.send_now(&id).await?;
    visit.done(
        &format!("/deliveries/{}", in_query(&id)),
        "Its wait has ended. It goes out now, unless earlier messages must go first.",
    )
}

pub async fn replay_selection(visit: Visit) -> PageResult {
    let search = Search::of_deliveries(&visit.input);
    let Replayed { replayed } = visit
        .engine()
        .deliveries
        .replay(search.selection()?)
        .await?;
    let place = format!("/deliveries{}", search.query_without_state());
    visit.done(
        &place,
        format!(
            "Queued {} again.",
            replayed.counted("delivery", "deliveries")
        ),
    )
}
