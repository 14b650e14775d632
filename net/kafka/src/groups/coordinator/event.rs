//! What the coordinator is told, and what it answers.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use strandlog_model::TenantId;

use crate::groups::reach::Topics;

/// What a member costs beside the bytes that it has sent.
const MEMBER_OVERHEAD: usize = 1024;
const PROTOCOL_OVERHEAD: usize = 128;

/// A group's name, which counts only within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub tenant: TenantId,
    pub group: String,
}

/// Stands for a request that waits. Each gets exactly one [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Sender<'a> {
    pub member: &'a str,
    /// The lasting name of a static member.
    pub instance: Option<&'a str>,
    pub generation: i32,
    /// The topics that its token may read.
    pub reach: &'a Topics,
}

/// A way to assign partitions, with what the leader has to know of a member to follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug)]
pub struct Profile {
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    /// The topics that its token may read.
    pub reach: Topics,
    pub subscription: Topics,
    pub protocol_type: String,
    /// In the order that it prefers.
    pub protocols: Vec<Protocol>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
}

impl Profile {
    /// About how many bytes it keeps.
    pub fn weight(&self) -> usize {
        let protocol = |it: &Protocol| PROTOCOL_OVERHEAD + it.name.len() + it.metadata.len();
        MEMBER_OVERHEAD
            + self.instance.as_ref().map_or(0, String::len)
            + self.client_id.len()
            + self.protocol_type.len()
            + self.reach.weight()
            + self.subscription.weight()
            + self.protocols.iter().map(protocol).sum::<usize>()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }
}

/// A request to join.
#[derive(Clone, Debug)]
pub struct Join {
    /// Empty if it has no id yet.
    pub member: String,
    /// The id that it then gets. No member has had it, also before a restart.
    pub fresh_id: String,
    /// Whether it can be sent away with its id, so that a join whose answer is lost leaves no member.
    pub takes_invitation: bool,
    /// Whether it can be told that it leads, and yet is not to assign.
    pub can_skip_assignment: bool,
    pub profile: Profile,
}

/// The answer to a join or a sync.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Join again with this id.
    Invited(String),
    Joined(Joined),
    Assigned {
        protocol_type: String,
        protocol: String,
        assignment: Bytes,
    },
    Refused(ResponseError),
}

/// A member's place in a generation.
#[derive(Clone, Debug)]
pub struct Joined {
    pub member: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// All members, for the leader alone.
    pub members: Vec<MemberView>,
}

/// A member as its leader or an administrator sees it.
#[derive(Clone, Debug)]
pub struct MemberView {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

/// What groups take, or may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub groups: usize,
    pub members: usize,
    pub bytes: usize,
}

impl Usage {
    /// Combines each figure with the same one of `other`.
    pub fn zip(self, other: Self, combine: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            groups: combine(self.groups, other.groups),
            members: combine(self.members, other.members),
            bytes: combine(self.bytes, other.bytes),
        }
    }

    pub fn fits(self, room: Self) -> bool {
        self.zip(room, usize::min) == self
    }
}
