//! One level of the key hierarchy.

use futures_util::stream::unfold;
use strandlog_client::Child;
use strandlog_text::output::{Facts, time};

use super::listing;
use crate::api::shapes;
use crate::call::Call;
use crate::route::{Answer, Route};
use crate::shape::{self, count, either, object, text};

pub(super) fn route() -> Route {
    let key = object([("key", text()), ("version", count()), ("time", shape::time())]);
    let route = Route::get("/v1/children", "listChildren", list)
        .summary("List what lies one level beneath a key, sorted by bytes")
        .about("A `prefix` ends in a slash, and stands for all keys that begin with it.")
        .query("key", text(), "A topic or a key, which need have no records of its own")
        .required()
        .query("starts-with", text(), "Only the names that start with this")
        .query("after", text(), "Go on after this key or prefix");
    listing::declare(route, either([key, object([("prefix", text())]), shapes::gap()]))
}

async fn list(call: Call) -> Answer {
    let client = call.client().await?;
    let [key, start, after] =
        ["key", "starts-with", "after"].map(|name| call.query.text(name).unwrap_or_default());
    let lines = unfold(client.children(key, start, after).await?, |mut children| async {
        Some((children.next().await.transpose()?.map(facts), children))
    });
    listing::answer(call, client, lines).await
}

fn facts(child: Child) -> Facts {
    match child {
        Child::Key(it) => Facts::default()
            .with("key", it.key)
            .with("version", it.version.0)
            .with("time", time::text(it.time)),
        Child::Prefix(prefix) => Facts::default().with("prefix", prefix),
    }
}
