//! Topics: their settings, their size and their deletion.

use axum::http::Method;
use futures_util::TryStreamExt;
use serde_json::Value;
use strandlog_client::Client;
use strandlog_model::{ErrorKind, Result, TopicChange, TopicInfo};
use strandlog_text::notation::limit::{number, unless_none};
use strandlog_text::notation::{duration, size};
use strandlog_text::output::{Facts, report};

use super::listing;
use super::settings::{self, Settings};
use crate::call::{self, Call};
use crate::route::{Answer, JSON, Route};
use crate::shape::{self, count, either, flag, named, nullable, object, text, words};

const ONE: &str = "/v1/topics/{name}";
const NAME: &str = "The topic";
const UNKNOWN: &str = "There is no such topic";

fn members() -> [(&'static str, Value); 14] {
    [
        ("order", words(["key", "total"])),
        ("durability", words(["buffered", "disk", "store"])),
        ("accept_loss", flag()),
        ("dedupe_window", shape::duration()),
        ("retain_for", nullable(shape::duration())),
        ("retain_bytes", nullable(either([count(), text()]))),
        ("keep_last", nullable(count())),
        ("drop_unacked", flag()),
        ("forget_after", shape::duration()),
        ("commit_group", nullable(text())),
        ("schema", nullable(text())),
        ("on_append", nullable(text())),
        ("fold", nullable(text())),
        ("fold_after", count()),
    ]
}

fn body() -> Value {
    named("TopicSettings", settings::shape(members()))
}

fn topic() -> Value {
    let figures = [
        "records?",
        "bytes?",
        "records_not_in_store?",
        "bytes_not_in_store?",
        "upload_lag_millis?",
        "kept_for_groups?",
    ];
    let figures = figures.map(|name| (name, nullable(count())));
    let others = [("name", text()), ("fold_error?", nullable(text()))];
    named("Topic", object(members().into_iter().chain(figures).chain(others)))
}

pub(super) fn routes() -> [Route; 5] {
    let all = Route::get("/v1/topics", "listTopics", list)
        .summary("List the topics that the token may see, sorted by name")
        .query("usage", flag(), "Give each one's size too");
    [
        listing::declare_by_name(all, topic()),
        Route::get(ONE, "showTopic", show)
            .summary("A topic's settings and size")
            .about("The size is null for a token that may not read all of the topic.")
            .path("name", NAME)
            .gives(JSON, topic())
            .fails(404, UNKNOWN),
        Route::put(ONE, "createTopic", create)
            .summary("Create a topic; if it exists, it must have the settings that are named")
            .path("name", NAME)
            .takes(JSON, body())
            .gives(JSON, topic()),
        Route::new(Method::PATCH, ONE, "setTopic", set)
            .summary("Change the settings that are named; null lifts a limit")
            .path("name", NAME)
            .takes(JSON, body())
            .gives(JSON, topic())
            .fails(404, UNKNOWN),
        Route::delete(ONE, "deleteTopic", delete)
            .summary("Delete a topic and all its records")
            .path("name", NAME)
            .gives(JSON, object([("name", text()), ("deleted", flag())]))
            .fails(404, UNKNOWN),
    ]
}

async fn list(call: Call) -> Answer {
    let lease = call.client().await?;
    let (pager, client) = (Client::clone(&lease), Client::clone(&lease));
    let topics = listing::entries(
        &call,
        |topic: &TopicInfo| &topic.name,
        move |after| {
            let client = pager.clone();
            async move { client.topics_after(&after).await }
        },
    );
    if !call.query.flag("usage")? {
        return listing::answer(call, lease, topics.map_ok(|topic| report::topic(&topic))).await;
    }
    let lines = listing::described(topics, move |topic| with_usage(client.clone(), topic));
    listing::answer(call, lease, lines).await
}

async fn with_usage(client: Client, topic: TopicInfo) -> Result<Facts> {
    let usage = match client.topic_usage(&topic.name).await {
        Err(error) if error.kind() == ErrorKind::Denied => None,
        usage => Some(usage?),
    };
    Ok(report::topic_with_usage(&topic, usage.as_ref()))
}

async fn show(call: Call) -> Answer {
    let client = call.client().await?;
    let topic = client.topic(call.path("name")).await?;
    call::json(&with_usage(Client::clone(&client), topic).await?)
}

async fn create(call: Call) -> Answer {
    let client = call.client().await?;
    let change = change(&Settings::read(&call, &body()).await?)?;
    call::json(&report::topic(&client.create_topic(call.path("name"), change).await?))
}

async fn set(call: Call) -> Answer {
    let client = call.client().await?;
    let change = change(&Settings::read(&call, &body()).await?.some()?)?;
    call::json(&report::topic(&client.set_topic(call.path("name"), change).await?))
}

async fn delete(call: Call) -> Answer {
    call.client().await?.delete_topic(call.path("name")).await?;
    call::json(&report::deleted(call.path("name")))
}

fn change(settings: &Settings) -> Result<TopicChange> {
    let mut change = TopicChange::new();
    change.order = settings.get("order", str::parse)?;
    change.durability = settings.get("durability", str::parse)?;
    change.accept_loss = settings.flag("accept_loss")?;
    change.dedupe_window = settings.get("dedupe_window", duration::parse)?;
    change.retain_for = settings.get("retain_for", unless_none(duration::parse))?;
    change.retain_bytes = settings.get("retain_bytes", unless_none(size::parse))?;
    change.keep_last = settings.get("keep_last", unless_none(number))?;
    change.drop_unacked = settings.flag("drop_unacked")?;
    change.forget_after = settings.get("forget_after", unless_none(duration::parse))?;
    change.commit_group = settings.name("commit_group")?;
    change.schema = settings.name("schema")?;
    change.on_append = settings.name("on_append")?;
    change.fold = settings.name("fold")?;
    change.fold_after = settings.get("fold_after", number)?;
    Ok(change)
}
