//! The groups that an append waits for, and the end of that wait.

use std::time::Duration;

use strandlog_client::{Appended, NewRecord, Ticket};
use strandlog_model::wait::{Miss, Unacknowledged, check_group_count};
use strandlog_model::{Error, Result, check_name};

use crate::call::Call;
use crate::query::Query;
use crate::route::Route;
use crate::shape;

pub(super) struct Wait {
    /// `None` for the topic's commit group.
    groups: Option<Vec<String>>,
    pub timeout: Option<Duration>,
}

impl Wait {
    pub fn declare(route: Route) -> Route {
        let groups = "Answer only once this group has acknowledged, in place of the commit group";
        route
            .query("wait-for", shape::list(shape::text()), groups)
            .query("no-wait", shape::flag(), "Do not wait for the topic's commit group")
            .query("timeout", shape::duration(), "Give up after this long, and say what is stored")
            .fails(424, "It is stored, and a group gave it up without an ack")
            .fails(504, "The time was up; `stored` is true if only a group's ack is missing")
            .fails(507, "The disk is full, or the tenant is at a quota")
    }

    pub fn new(query: &Query) -> Result<Self> {
        let named: Vec<_> = query.all("wait-for").map(str::to_owned).collect();
        check_group_count(named.len())?;
        named.iter().try_for_each(|name| check_name("group", name))?;
        let groups = match (query.flag("no-wait")?, named.is_empty()) {
            (true, false) => return Err(Error::bad_input("give either wait-for or no-wait")),
            (false, true) => None,
            _ => Some(named),
        };
        Ok(Self { groups, timeout: query.duration("timeout")? })
    }

    /// `record`, waiting as the query says.
    #[inline]
    pub fn apply<'a>(&self, mut record: NewRecord<'a>) -> NewRecord<'a> {
        if let Some(groups) = &self.groups {
            record = groups.iter().fold(record.no_wait(), NewRecord::wait_for);
        }
        if let Some(timeout) = self.timeout {
            record = record.wait_timeout(timeout);
        }
        record
    }

    /// The result of `ticket`. A server that is stopping stores its record, but waits for no group.
    pub async fn outcome(&self, call: &Call, ticket: &mut Ticket) -> Result<Appended> {
        let stopping = tokio::select! {
            biased;
            result = &mut *ticket => return result,
            stopping = call.stopping() => stopping,
        };
        let Appended { version, duplicate, .. } = ticket.stored().await?;
        ticket.try_result().unwrap_or_else(|| {
            let group = self.groups.iter().flatten().next().cloned().unwrap_or_default();
            let record = Unacknowledged::new(version, duplicate, group, Miss::Interrupted);
            let message = format!("it is stored at version {version}, but has no ack: {stopping}");
            Err(Error::without_ack(record, message))
        })
    }
}
