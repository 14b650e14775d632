//! The subcommands and flags of `group`.

use std::time::Duration;

use strandlog_model::{GroupChange, Key, OnExhausted, Pattern};

use crate::args::{name_of, name_or_none};
use crate::notation::duration;

/// What to do with groups.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a durable subscription; doing so again with the same settings succeeds
    Create {
        #[command(flatten)]
        group: Named,
        /// The keys that it is owed, like 'orders/**'
        pattern: Pattern,
        /// Where it starts [default: earliest]
        #[arg(long, value_name = "earliest|now|TIME")]
        from: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings that are named, and keep the acks
    Set {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the groups
    List,
    /// Print a group's settings and how far it has come
    Show(Named),
    /// Delete a group; its topic's records stay
    Delete(Named),
    /// List the keys that are waiting or blocked, oldest first
    Stuck {
        #[command(flatten)]
        group: Named,
        /// Also list the keys that have been in flight this long
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        older_than: Option<Duration>,
    },
    /// Tell why a key is or is not flowing
    Why {
        #[command(flatten)]
        group: Named,
        key: Key,
    },
    /// Retry waiting and blocked keys now
    Retry {
        #[command(flatten)]
        group: Named,
        pattern: Pattern,
    },
    /// Give up the first record that a key owes
    Skip {
        #[command(flatten)]
        group: Named,
        key: Key,
        /// Do so only if that record has this version
        #[arg(long, value_name = "V")]
        version: Option<u64>,
    },
    /// Start over, for all keys or those of a pattern
    Reset {
        #[command(flatten)]
        group: Named,
        pattern: Option<Pattern>,
        /// Where to start
        #[arg(long, value_name = "earliest|now|TIME")]
        from: String,
    },
}

/// The group that a subcommand is about.
#[derive(clap::Args)]
pub struct Named {
    /// The group's name
    #[arg(value_parser = name_of("group"))]
    pub name: String,
}

/// Some of a group's settings.
#[derive(clap::Args)]
pub struct Settings {
    /// How long a consumer may hold a record without a word [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    ack_wait: Option<Duration>,
    /// The wait after a first failure, which doubles up to five minutes [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    backoff: Option<Duration>,
    /// The failures after which a record is exhausted [default: 0, for no limit]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// What happens to an exhausted record [default: block]
    #[arg(long, value_name = "block|skip|dead-letter:TOPIC")]
    on_exhausted: Option<OnExhausted>,
    /// One consumer gets everything while the others stand by; =false undoes it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    exclusive: Option<bool>,
    /// Deliver only JSON values that pass, like 'price >= 78000'; repeatable, and all must hold
    #[arg(long = "where", value_name = "TEST|none")]
    tests: Option<Vec<String>>,
    /// Deliver only the records that this extension keeps
    #[arg(long, value_name = "EXTENSION|none")]
    filter: Option<String>,
}

impl Settings {
    /// The settings that were named.
    pub fn change(self) -> GroupChange {
        let mut change = GroupChange::new();
        change.ack_wait = self.ack_wait;
        change.backoff = self.backoff;
        change.max_attempts = self.max_attempts;
        change.on_exhausted = self.on_exhausted;
        change.exclusive = self.exclusive;
        change.tests = self.tests.map(|tests| if tests == ["none"] { Vec::new() } else { tests });
        change.filter = self.filter.as_deref().map(name_or_none);
        change
    }
}
