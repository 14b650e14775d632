//! Kafka's consumer groups. Who is a member lives in memory, and commits in a topic of the tenant.
//!
//! They have nothing to do with native groups, also where the names are the same.

mod admin;
mod budget;
mod commit;
mod coordinator;
mod join;
mod ledger;
mod mandate;
mod membership;
mod offset_commit;
mod offset_fetch;
mod reach;
mod shared;
mod stamps;

use kafka_protocol::ResponseError;
use strandlog_model::{Error, ErrorKind};

pub(crate) use self::admin::{delete_groups, describe_groups, list_groups, offset_delete};
use self::coordinator::{Limits, Name, Usage};
pub(crate) use self::join::join_group;
use self::ledger::Ledger;
pub(crate) use self::membership::{find_coordinator, heartbeat, leave_group, sync_group};
pub(crate) use self::offset_commit::offset_commit;
pub(crate) use self::offset_fetch::offset_fetch;
use self::reach::Topics;
pub(crate) use self::shared::Groups;
use crate::call::Call;
use crate::topics::Topic;

/// The longest name of a group, of a static member and of a protocol.
const NAME_BYTES: usize = 255;

const LIMITS: Limits = Limits {
    group_members: 1000,
    tenant: Usage { groups: 5000, members: 10_000, bytes: 32 << 20 },
    server: Usage { groups: 40_000, members: 80_000, bytes: 256 << 20 },
};

/// The group that a request is about, and what its token may read.
struct Subject<'a> {
    call: &'a Call,
    name: Name,
    reach: Topics,
}

impl<'a> Subject<'a> {
    /// A group that this gateway coordinates.
    fn new(call: &'a Call, group: &str) -> Result<Self, ResponseError> {
        let subject = Self::any(call, group)?;
        subject.check_mandate().map(|()| subject)
    }

    /// A group that may be another gateway's, for reading its commits.
    fn any(call: &'a Call, group: &str) -> Result<Self, ResponseError> {
        let reach = reach_of(call).ok_or(ResponseError::GroupAuthorizationFailed)?;
        if !(1..=NAME_BYTES).contains(&group.len()) {
            return Err(ResponseError::InvalidGroupId);
        }
        Ok(Self { call, name: Name { tenant: call.tenant, group: group.to_owned() }, reach })
    }

    /// Checks that this gateway coordinates the group.
    fn check_mandate(&self) -> Result<(), ResponseError> {
        self.groups().check_mandate(&self.name)
    }

    /// The same, as of a moment after this call.
    async fn confirm_mandate(&self) -> Result<(), ResponseError> {
        if let Some(mandate) = self.groups().mandate() {
            mandate.refresh().await.map_err(|error| self.code(&error))?;
        }
        self.check_mandate()
    }

    /// Checks that no other gateway still serves the group, if this one is about to start it.
    async fn take_over(&self) -> Result<(), ResponseError> {
        if let Some(mandate) = self.groups().mandate()
            && self.groups().with(|it, _| it.group(&self.name).is_none())
        {
            mandate.agree().await.map_err(|error| self.code(&error))?;
        }
        self.check_mandate()
    }

    fn groups(&self) -> &'a Groups {
        &self.call.shared.groups
    }

    async fn ledger(&self) -> Result<Ledger, ResponseError> {
        ledger_of(self.call).await.map_err(|error| self.code(&error))
    }

    /// The topic `name`, if the token may read all of it.
    async fn topic(&self, name: &str) -> Result<Topic, ResponseError> {
        if !self.reach.has(name) {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        self.call.topic(name).await.map_err(|refusal| match refusal.code {
            ResponseError::InvalidTopicException | ResponseError::UnknownTopicOrPartition => {
                ResponseError::UnknownTopicOrPartition
            }
            _ => ResponseError::CoordinatorNotAvailable,
        })
    }

    /// Checks that the token may read every topic that the group has commits of.
    async fn check_commits(&self) -> Result<(), ResponseError> {
        if self.reach != Topics::All {
            let checked = self.ledger().await?.check(&self.name.group, &self.reach).await;
            checked.map_err(|error| self.code(&error))?;
        }
        Ok(())
    }

    fn code(&self, error: &Error) -> ResponseError {
        code_of(self.call, error)
    }
}

fn reach_of(call: &Call) -> Option<Topics> {
    call.client.role().and_then(Topics::readable_by)
}

async fn ledger_of(call: &Call) -> Result<Ledger, Error> {
    call.shared.clients.for_tenant(call.tenant).await.map(Ledger)
}

/// The code for a failure to read or write commits. These answers have no room for its cause.
fn code_of(call: &Call, error: &Error) -> ResponseError {
    let code = match error.kind() {
        ErrorKind::Denied => return ResponseError::GroupAuthorizationFailed,
        // Clients would retry any other code that fits, for ever and in silence.
        ErrorKind::Limit => ResponseError::PolicyViolation,
        ErrorKind::BadInput | ErrorKind::Damaged | ErrorKind::Gap | ErrorKind::Unsupported => {
            ResponseError::UnknownServerError
        }
        _ => ResponseError::CoordinatorNotAvailable,
    };
    call.shared.groups.warn(call.tenant, error);
    code
}

/// The number that stands for `outcome` in an answer.
fn number<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
