//! What a check of a data directory found.

use std::ops::Range;

use strandlog_model::Gap;

/// What can be done about a damaged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// A repair makes it anew, and no record is lost.
    Derive,
    /// A repair gives up records and leaves a gap. Only a backup would bring them back.
    LeaveGap,
    /// A repair cannot mend it.
    Restore,
    /// Only a check with the key can tell.
    Unknown,
}

/// One file that is damaged, missing or at odds with the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its path.
    pub file: String,
    /// What is wrong, in words that follow the path.
    pub fault: String,
    /// The damaged bytes, where they can be told.
    pub bytes: Vec<Range<u64>>,
    /// What a repair does about it.
    pub remedy: Remedy,
    /// The records that were, or may have been, in those bytes.
    pub losses: Vec<Gap>,
}

impl Finding {
    /// A fault that costs no record.
    pub fn new(file: String, fault: impl Into<String>, remedy: Remedy) -> Self {
        Self { file, fault: fault.into(), bytes: Vec::new(), remedy, losses: Vec::new() }
    }

    /// The same, in these bytes.
    #[must_use]
    pub fn at(self, bytes: Range<u64>) -> Self {
        Self { bytes: Vec::from_iter(Some(bytes).filter(|bytes| !bytes.is_empty())), ..self }
    }
}

/// The state of a shard's files, or of a whole directory's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// All that is wrong; empty if nothing is.
    pub findings: Vec<Finding>,
    /// The records that are whole.
    pub records: u64,
    /// The records that this damage has taken. Each is named once, whatever the findings share.
    pub losses: Vec<Gap>,
    /// The gaps that earlier repairs have left. They are no damage.
    pub gaps: Vec<Gap>,
    /// The highest id of a topic or group that the files use.
    pub last_id: u32,
    /// The files into which a repair has copied the damaged bytes.
    pub set_aside: Vec<String>,
    /// Why only checksums were checked, if so. It then knows nothing of records.
    pub locked: Option<String>,
}

impl Report {
    /// Adds another shard's part.
    pub fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.records += other.records;
        self.losses.extend(other.losses);
        self.gaps.extend(other.gaps);
        self.last_id = self.last_id.max(other.last_id);
        self.set_aside.extend(other.set_aside);
    }
}
