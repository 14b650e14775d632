//! The bad rows of an import: their number, and the file of `--rejects`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use strandlog_model::{Error, Result};

use crate::output::Facts;

/// Where bad rows go.
pub struct Rejects {
    /// How many there were.
    pub count: u64,
    file: Option<(PathBuf, File)>,
}

impl Rejects {
    /// Starts the file at `path`, which must be none of `inputs`.
    pub fn create(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Self> {
        let Some(path) = path else { return Ok(Self { count: 0, file: None }) };
        let identity = |path: &Path| {
            let stdin = || File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata();
            let facts = if path == "-" { stdin() } else { path.metadata() };
            facts.ok().filter(|facts| facts.is_file()).map(|facts| (facts.dev(), facts.ino()))
        };
        let name = path.display();
        if identity(path).is_some_and(|own| inputs.iter().any(|input| identity(input) == Some(own)))
        {
            return Err(Error::bad_input(format!(
                "--rejects {name} would overwrite an input; name another file"
            )));
        }
        let file = File::create(path).map_err(|error| {
            Error::bad_input(format!("cannot create --rejects {name}: {error}"))
        })?;
        Ok(Self { count: 0, file: Some((path.to_owned(), file)) })
    }

    /// Counts a row, and writes it at once, since an import from stdin may never end.
    pub fn add(
        &mut self,
        source: &str,
        line: u64,
        cause: &Error,
        row: Option<&[u8]>,
    ) -> Result<()> {
        self.count += 1;
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        let facts = Facts::default()
            .with("file", source)
            .with("line", line)
            .with("reason", cause.message());
        let facts = match row.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
            Ok(text) => facts.with("row", text),
            Err(bytes) => facts.with("row_base64", BASE64_STANDARD.encode(bytes)),
        };
        let mut line = serde_json::to_vec(&facts).expect("facts hold only what JSON can");
        line.push(b'\n');
        file.write_all(&line)
            .map_err(|error| Error::io(format_args!("write {}", path.display()), &error))
    }
}
