//! The flags that say which groups an append waits for.

use strandlog_client::NewRecord;

use crate::args::name_of;

/// What `append` and `import` wait for.
#[derive(clap::Args)]
pub struct Wait {
    /// Return only once this group has acknowledged it, in place of the topic's commit group;
    /// may be given up to 8 times
    #[arg(long, value_name = "GROUP", value_parser = name_of("group"))]
    wait_for: Vec<String>,
    /// Do not wait for the topic's commit group
    #[arg(long, conflicts_with = "wait_for")]
    no_wait: bool,
}

impl Wait {
    /// `record`, waiting as the flags say.
    #[inline]
    pub fn apply<'a>(&self, record: NewRecord<'a>) -> NewRecord<'a> {
        if self.no_wait {
            record.no_wait()
        } else {
            self.wait_for.iter().fold(record, NewRecord::wait_for)
        }
    }
}
