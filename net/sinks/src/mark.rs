//! What is committed with a table's records: whose they are, and how far they go.

use serde::{Deserialize, Serialize};
use strandlog_client::Cursor;
use strandlog_model::{Error, ErrorKind, Pattern, Result, TableStatus, TenantId};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    format: u32,
    server: String,
    tenant: TenantId,
    pattern: Pattern,
    pub cursor: Option<Cursor>,
    pub records: u64,
    gaps: u64,
    missed: u64,
    last_gap: Option<String>,
}

#[derive(Deserialize)]
struct Format {
    format: u32,
}

impl Mark {
    /// The mark that a table has, or else a first one. It must be for the same records.
    pub fn resume(
        text: Option<&str>,
        server: &str,
        tenant: TenantId,
        pattern: &Pattern,
    ) -> Result<Self> {
        let Some(text) = text else {
            let (server, pattern) = (server.to_owned(), pattern.clone());
            let (cursor, records, gaps, missed, last_gap) = Default::default();
            let format = FORMAT;
            return Ok(Self {
                format,
                server,
                tenant,
                pattern,
                cursor,
                records,
                gaps,
                missed,
                last_gap,
            });
        };
        let mark = Self::parse(text)?;
        let other = match () {
            () if mark.server != server => "another server".to_owned(),
            () if mark.tenant != tenant => "another tenant".to_owned(),
            () if mark.pattern != *pattern => format!("the pattern {}", mark.pattern),
            () => return Ok(mark),
        };
        Err(Error::bad_input(format!(
            "a table of that name is already there, with the records of {other}; \
             remove it, or pick another name or place"
        )))
    }

    fn parse(text: &str) -> Result<Self> {
        let unreadable = |error| {
            let message = format!("the table's note of how far it has got is unreadable: {error}");
            Error::new(ErrorKind::Failed, message)
        };
        match serde_json::from_str(text).map_err(unreadable)? {
            Format { format: FORMAT } => serde_json::from_str(text).map_err(unreadable),
            Format { format } => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the table has format {format}, which this server is too old for"),
            )),
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a mark has only numbers and text")
    }

    /// Counts a gap, which has taken so many `records` if that is known.
    pub fn note_gap(&mut self, records: Option<u64>, words: String) {
        self.gaps = self.gaps.saturating_add(1);
        self.missed = self.missed.saturating_add(records.unwrap_or(0));
        self.last_gap = Some(words);
    }

    pub fn status(&self) -> TableStatus {
        let Self { records, gaps, missed, .. } = *self;
        let last_gap = self.last_gap.clone();
        TableStatus { records, gaps, missed, last_gap, ..TableStatus::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"format":1,"server":"one","tenant":3,"pattern":"t/*","cursor":null,"records":7,"gaps":2,"missed":5,"last_gap":"some"}"#;

    fn resume(text: &str, server: &str, tenant: u32, pattern: &str) -> Result<Mark> {
        Mark::resume(Some(text), server, TenantId(tenant), &Pattern::new(pattern).unwrap())
    }

    #[test]
    fn a_mark_is_good_only_for_the_same_records() {
        assert_eq!(resume(STORED, "one", 3, "t/*").unwrap().to_text(), STORED);
        for (text, server, tenant, pattern, cause) in [
            (STORED, "two", 3, "t/*", "another server"),
            (STORED, "one", 4, "t/*", "another tenant"),
            (STORED, "one", 3, "t/**", "the pattern t/*;"),
            (r#"{"format":2}"#, "one", 3, "t/*", "too old"),
            (&STORED[..40], "one", 3, "t/*", "unreadable"),
        ] {
            let error = resume(text, server, tenant, pattern).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
