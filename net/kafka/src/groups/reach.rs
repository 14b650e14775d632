//! Sets of topics: those that a token may read, and those that a group is about.
//!
//! A token may use a group only if the first set covers the second.

use std::collections::BTreeSet;

use strandlog_model::{Action, Allow, Role};

/// What a name in a set costs beside its bytes.
const NAME_OVERHEAD: usize = 64;

/// Some of a tenant's topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topics {
    /// Any, or ones that are not known.
    All,
    Only(BTreeSet<String>),
}

impl Topics {
    /// Those that `role` may read whole, as a fetch needs. `None` if there can be none.
    pub fn readable_by(role: &Role) -> Option<Self> {
        match role {
            Role::Admin | Role::Tenant => Some(Self::All),
            Role::Scoped(allows) => {
                let fits = |it: &&Allow| it.action == Action::Read && it.pattern.is_whole_topic();
                let mut names = allows.iter().filter(fits).map(|it| it.pattern.topic()).peekable();
                names.peek().is_some().then(|| names.collect())
            }
            _ => None,
        }
    }

    pub fn has(&self, topic: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(topic),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Only(_), Self::All) => false,
            (Self::Only(these), Self::Only(those)) => these.is_superset(those),
        }
    }

    /// About how many bytes it keeps.
    pub fn weight(&self) -> usize {
        match self {
            Self::All => 0,
            Self::Only(names) => names.iter().map(|name| name.len() + NAME_OVERHEAD).sum(),
        }
    }
}

impl<'a> FromIterator<&'a str> for Topics {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        Self::Only(names.into_iter().map(str::to_owned).collect())
    }
}
