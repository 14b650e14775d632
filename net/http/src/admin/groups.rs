//! Groups: their settings, their lag and their deletion.

use axum::http::Method;
use serde_json::{Value, json};
use strandlog_client::Client;
use strandlog_model::{Error, GroupChange, GroupInfo, Result};
use strandlog_text::input::start;
use strandlog_text::notation::duration;
use strandlog_text::notation::limit::{number, unless_none};
use strandlog_text::notation::time::TimeZone;
use strandlog_text::output::{Facts, report};

use super::listing;
use super::settings::{self, Settings};
use crate::call::{self, Call};
use crate::problem::Problem;
use crate::route::{Answer, JSON, Route};
use crate::shape::{self, count, flag, named, nullable, object, text, time};

const ONE: &str = "/v1/groups/{name}";
const COUNTS: [&str; 11] = [
    "unacked",
    "unread",
    "in_flight",
    "waiting_keys",
    "blocked_keys",
    "dropped",
    "lost",
    "gaps",
    "dead_lettered",
    "consumers",
    "state_bytes",
];

/// The settings that can change.
fn members() -> Vec<(&'static str, Value)> {
    vec![
        ("ack_wait", shape::duration()),
        ("backoff", shape::duration()),
        ("max_attempts", nullable(count())),
        ("on_exhausted", text()),
        ("exclusive", flag()),
        ("where", nullable(shape::list(text()))),
        ("filter", nullable(text())),
    ]
}

fn first_members() -> Vec<(&'static str, Value)> {
    [members(), vec![("pattern", text()), ("from", text())]].concat()
}

/// Has `route` be about the group in its path.
pub(super) fn of_one(route: Route) -> Route {
    route.path("name", "The group").fails(404, "There is no such group")
}

pub(super) fn routes() -> [Route; 5] {
    let told = [first_members(), vec![("name", text()), ("created", time())]].concat();
    let oldest = [("oldest", nullable(time())), ("oldest_age_seconds", nullable(shape::number()))];
    let status = told.iter().cloned().chain(COUNTS.map(|name| (name, count()))).chain(oldest);
    let (status, group) = (named("GroupStatus", object(status)), named("Group", object(told)));
    let mut new_group = settings::shape(first_members());
    new_group["required"] = json!(["pattern"]);
    let all = Route::get("/v1/groups", "listGroups", list)
        .summary("List the groups that the token may see, sorted by name");
    [
        listing::declare_by_name(all, status.clone()),
        of_one(Route::get(ONE, "showGroup", show))
            .summary("A group's settings, and how far it has come")
            .gives(JSON, status),
        of_one(Route::put(ONE, "createGroup", create))
            .summary("Create a group; if it exists, it must have the same settings")
            .takes(JSON, new_group)
            .gives(JSON, group.clone()),
        of_one(Route::new(Method::PATCH, ONE, "setGroup", set))
            .summary("Change the settings that are named, and keep the acks")
            .takes(JSON, settings::shape(members()))
            .gives(JSON, group),
        of_one(Route::delete(ONE, "deleteGroup", delete))
            .summary("Delete a group; its topic's records stay")
            .gives(JSON, object([("name", text()), ("deleted", flag())])),
    ]
}

async fn list(call: Call) -> Answer {
    let lease = call.client().await?;
    let (pager, client) = (Client::clone(&lease), Client::clone(&lease));
    let groups = listing::entries(
        &call,
        |group: &GroupInfo| &group.name,
        move |after| {
            let client = pager.clone();
            async move { client.groups_after(&after).await }
        },
    );
    let lines = listing::described(groups, move |group| with_status(client.clone(), group));
    listing::answer(call, lease, lines).await
}

async fn with_status(client: Client, group: GroupInfo) -> Result<Facts> {
    Ok(report::group_with_status(&group, &client.group_status(&group.name).await?, true))
}

async fn show(call: Call) -> Answer {
    let client = call.client().await?;
    let group = client.group(call.path("name")).await?;
    call::json(&with_status(Client::clone(&client), group).await?)
}

async fn create(call: Call) -> Answer {
    let (client, name) = (call.client().await?, call.path("name"));
    let settings = Settings::read(&call, &settings::shape(first_members())).await?;
    let lack = || Problem::bad_input(r#"the body needs a pattern, as in {"pattern":"orders/**"}"#);
    let pattern = settings.name("pattern")?.flatten().ok_or_else(lack)?;
    let mut change = change(&settings)?;
    if let Some(from) = settings.get("from", |text| Ok(text.to_owned()))? {
        change.from =
            Some(start::of_new_group(&client, name, "from", &from, &TimeZone::UTC).await?);
    }
    call::json(&report::group(&client.create_group(name, pattern, change).await?))
}

async fn set(call: Call) -> Answer {
    let client = call.client().await?;
    let change = change(&Settings::read(&call, &settings::shape(members())).await?.some()?)?;
    call::json(&report::group(&client.set_group(call.path("name"), change).await?))
}

async fn delete(call: Call) -> Answer {
    call.client().await?.delete_group(call.path("name")).await?;
    call::json(&report::deleted(call.path("name")))
}

fn change(settings: &Settings) -> Result<GroupChange> {
    let attempts = |text: &str| {
        let limit = unless_none(number)(text)?.unwrap_or(0);
        u32::try_from(limit).map_err(|_| Error::bad_input(format!("the most is {}", u32::MAX)))
    };
    let mut change = GroupChange::new();
    change.ack_wait = settings.get("ack_wait", duration::parse)?;
    change.backoff = settings.get("backoff", duration::parse)?;
    change.max_attempts = settings.get("max_attempts", attempts)?;
    change.on_exhausted = settings.get("on_exhausted", str::parse)?;
    change.exclusive = settings.flag("exclusive")?;
    change.tests = settings.texts("where")?;
    change.filter = settings.name("filter")?;
    Ok(change)
}
