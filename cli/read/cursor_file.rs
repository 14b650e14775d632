//! A reader's position in a file, which at any moment holds the old one or the new.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use strandlog_client::Cursor;
use strandlog_model::{Error, Result};
use tempfile::NamedTempFile;

/// Far more than a cursor for the most shards; it guards against naming a data file.
const MOST_BYTES: u64 = 1 << 20;

/// The file of `--cursor`.
pub struct CursorFile {
    path: PathBuf,
    /// What it holds.
    pub saved: Option<Cursor>,
}

impl CursorFile {
    /// Reads the file. One that is missing or empty stands for the start.
    pub fn open(path: &Path) -> Result<Self> {
        let refuse =
            |why: &dyn std::fmt::Display| Error::bad_input(format!("{}: {why}", path.display()));
        let mut text = String::new();
        match std::fs::metadata(path) {
            Ok(facts) if !facts.is_file() => {
                return Err(refuse(&"a cursor needs an ordinary file"));
            }
            Ok(_) => {
                let read =
                    File::open(path).and_then(|it| it.take(MOST_BYTES).read_to_string(&mut text));
                read.map_err(|error| refuse(&error))?;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(refuse(&error)),
        }
        let saved = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
        let saved = saved.map_err(|error: Error| refuse(&error))?;
        // Through a link, so that saving replaces the file and not the link.
        let file = Self { path: path.canonicalize().unwrap_or_else(|_| path.to_owned()), saved };
        // Before anything is printed that a cursor should then have covered.
        file.draft().map_err(|error| file.failure(&error))?;
        Ok(file)
    }

    /// Replaces its content.
    pub fn save(&mut self, cursor: Cursor) -> Result<()> {
        let replace = || {
            let mut draft = self.draft()?;
            draft.write_all(format!("{cursor}\n").as_bytes())?;
            draft.as_file().sync_data()?;
            draft.persist(&self.path).map(drop).map_err(|error| error.error)
        };
        replace().map_err(|error| self.failure(&error))?;
        self.saved = Some(cursor);
        Ok(())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))
    }

    fn failure(&self, error: &io::Error) -> Error {
        Error::io(format_args!("save the cursor in {}", self.path.display()), error)
    }
}
