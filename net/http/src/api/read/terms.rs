//! What a request asks of a read: the flags of `read`, as its query.

use std::time::Duration;

use axum::http::header;
use strandlog_client::{Client, Cursor, ReadBuilder};
use strandlog_model::{Clock, Error, Result, Timestamp};

use super::text::CSV;
use crate::api::shapes;
use crate::api::stream::EVENTS;
use crate::call::Call;
use crate::problem::Problem;
use crate::route::{LINES, Route, TEXT};
use crate::shape::{count, duration, flag, list, number, text, time, words};

/// Stands between the parts of an event's id. No cursor has it.
const PART: char = '~';

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Lines,
    Events,
    Raw,
    Csv,
}

/// How the records are to be sent.
pub(super) struct Terms {
    pub form: Form,
    /// It follows, or it is paced.
    pub is_live: bool,
    pub is_paced: bool,
    pub mark_caught_up: bool,
    pub mark_cursor: Option<Duration>,
    pub skip_gaps: bool,
    /// What an event's id has after its cursor: the times that `since` and `until` came to. One
    /// like `5m` would else mean a later time to a follower that comes back, and leave a gap.
    pub id_suffix: String,
}

impl Terms {
    pub fn declare(route: Route) -> Route {
        route
            .header("Last-Event-ID", "Resume after this event; it overrides after, since and until")
            .query("from-version", count(), "Leave out each key's earlier versions")
            .query("since", time(), "Leave out records before this time, or a duration ago")
            .query("until", time(), "Leave out records at this time or later")
            .query("tz", text(), shapes::ZONE)
            .query("clock", words(["broker", "event"]), "The time that since, until and pace go by")
            .query("where", list(text()), "Keep JSON values that pass, like price >= 78000")
            .query("filter", text(), "Keep the records that this extension keeps")
            .query("pace", number(), "Replay this many times as fast as it happened")
            .query("last", flag(), "Of history, give only each key's newest record")
            .query("limit", count(), "End after this many records")
            .query("follow", flag(), "Go on with live records")
            .query("conflate", flag(), "When falling behind, skip to each key's newest record")
            .query("mark-caught-up", flag(), "Put a mark between history and live records")
            .query("mark-cursor", duration(), "Give a cursor this often, and at the end")
            .query("after", text(), "Resume from a cursor or an event's id")
            .query("raw", flag(), "Give values only, one a line")
            .query("csv", flag(), "Give CSV, with a column for each field of JSON values")
            .query("skip-gaps", flag(), "Let raw and csv go on where records are missing")
    }

    /// The terms of `call`, and the read that it describes.
    pub fn read(call: &Call, client: &Client) -> Result<(Self, ReadBuilder), Problem> {
        let query = &call.query;
        let form = match (wants_events(call), query.flag("raw")?, query.flag("csv")?) {
            (false, false, false) => Form::Lines,
            (true, false, false) => Form::Events,
            (false, true, false) => Form::Raw,
            (false, false, true) => Form::Csv,
            _ => return Err(Problem::bad_input("ask for only one of raw, csv and events")),
        };
        let follows =
            query.flag("follow")? || form == Form::Events && query.text("follow").is_none();
        let (mut since, mut until) = (query.time("since")?, query.time("until")?);
        let mut place = query.parsed("after", resume)?;
        if let Some(id) = call.header("Last-Event-ID")?.filter(|id| !id.is_empty()) {
            place = Some(resume(id).map_err(|error| error.at("Last-Event-ID"))?);
        }
        if let Some((_, Some(times))) = place {
            [since, until] = times;
        }

        let mut read = client.read(call.path("key")).after(place.map(|place| place.0));
        read = read.clock(query.parsed("clock", clock)?.unwrap_or(Clock::Broker));
        read = query.all("where").fold(read, ReadBuilder::matching);
        read = query.text("filter").into_iter().fold(read, ReadBuilder::filter);
        read = query.count("from-version")?.into_iter().fold(read, ReadBuilder::from_version);
        read = query.count("limit")?.into_iter().fold(read, ReadBuilder::limit);
        read = since.into_iter().fold(read, ReadBuilder::since);
        read = until.into_iter().fold(read, ReadBuilder::until);
        let pace = query.number("pace")?;
        read = pace.into_iter().fold(read, ReadBuilder::pace);
        read = if query.flag("last")? { read.last() } else { read };
        read = if query.flag("conflate")? { read.conflate() } else { read };
        read = if follows { read.follow() } else { read };

        let part = |time: Option<Timestamp>| time.map(|it| it.0.to_string()).unwrap_or_default();
        let has_times = since.or(until).is_some();
        let suffix = has_times.then(|| format!("{PART}{}{PART}{}", part(since), part(until)));
        let terms = Self {
            form,
            is_live: follows || pace.is_some(),
            is_paced: pace.is_some(),
            mark_caught_up: query.flag("mark-caught-up")?,
            mark_cursor: query.duration("mark-cursor")?,
            skip_gaps: query.flag("skip-gaps")?,
            id_suffix: suffix.unwrap_or_default(),
        };
        if form == Form::Csv && (terms.mark_caught_up || terms.mark_cursor.is_some()) {
            return Err(Problem::bad_input("CSV has no place for marks"));
        }
        Ok((terms, read))
    }

    pub fn is_raw(&self) -> bool {
        self.form == Form::Raw
    }

    pub fn media(&self) -> &'static str {
        match self.form {
            Form::Lines => LINES,
            Form::Events => EVENTS,
            Form::Raw => TEXT,
            Form::Csv => CSV,
        }
    }
}

pub(super) fn wants_events(call: &Call) -> bool {
    let lists = call.headers.get_all(header::ACCEPT).into_iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|range| {
        let mut parts = range.split(';').map(str::trim);
        parts.next().is_some_and(|media| media.eq_ignore_ascii_case(EVENTS))
            && !parts.any(|part| part.strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0)))
    })
}

/// The cursor of an event's id, and its times if it has them.
fn resume(id: &str) -> Result<(Cursor, Option<[Option<Timestamp>; 2]>)> {
    let Some((cursor, times)) = id.split_once(PART) else { return Ok((id.parse()?, None)) };
    let time = |text: &str| match text {
        "" => Some(None),
        _ => text.parse().ok().map(|nanos| Some(Timestamp(nanos))),
    };
    let times = times.split_once(PART).and_then(|it| Some([time(it.0)?, time(it.1)?]));
    let cut = || Error::bad_input("this is not an event's id, or not all of one");
    Ok((cursor.parse()?, Some(times.ok_or_else(cut)?)))
}

fn clock(text: &str) -> Result<Clock> {
    match text {
        "broker" => Ok(Clock::Broker),
        "event" => Ok(Clock::Event),
        _ => Err(Error::bad_input("use broker or event")),
    }
}
