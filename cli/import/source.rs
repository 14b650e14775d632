//! The files of an import, each of which can be read twice, and stdin, which cannot.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use strandlog_model::{Error, Result};

use super::rows::Stream;
use crate::output::Progress;

const EXTENSIONS: [&str; 6] = ["csv", "tsv", "json", "jsonl", "ndjson", "txt"];

/// One argument of `import`.
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// The text of `{_file}`.
    pub stem: String,
    /// Its size when it was first opened. Only that much is read, even if it grows.
    pub len: u64,
    place: Place,
}

enum Place {
    Stdin,
    /// Not kept open, since there may be more files than descriptors.
    Path(PathBuf),
    /// What came through a pipe.
    Copy(File),
}

impl Source {
    /// Finds the file at `path`. A pipe is read to its end, into a temporary file.
    pub fn find(path: &Path) -> Result<Self> {
        if path == "-" {
            if io::stdin().is_terminal() {
                crate::output::tell("note", "reading rows from the terminal; Ctrl-D ends them");
            }
            return Ok(Self {
                name: "stdin".into(),
                stem: "stdin".into(),
                len: 0,
                place: Place::Stdin,
            });
        }
        let name = path.display().to_string();
        let refuse = |error: io::Error| Error::bad_input(format!("cannot open {name}: {error}"));
        let mut file = File::open(path).map_err(refuse)?;
        let facts = file.metadata().map_err(refuse)?;
        if facts.is_dir() {
            return Err(Error::bad_input(format!("{name} is a directory; name the files in it")));
        }
        // The kernel's own files have content, but a size of 0.
        let (place, len) = if facts.is_file() && facts.len() > 0 {
            (Place::Path(path.to_owned()), facts.len())
        } else {
            let failed = |error| Error::io(format_args!("copy {name} to a temporary file"), &error);
            let mut copy = tempfile::tempfile().map_err(failed)?;
            let len = io::copy(&mut file, &mut copy).map_err(failed)?;
            (Place::Copy(copy), len)
        };
        let stem = stem(&path.file_name().unwrap_or_default().to_string_lossy()).to_owned();
        Ok(Self { name, stem, len, place })
    }

    /// Whether it is stdin.
    pub fn is_live(&self) -> bool {
        matches!(self.place, Place::Stdin)
    }

    /// Its bytes from the start, counted in `progress`.
    pub fn stream(&self, progress: &Progress) -> Result<Stream<'_>> {
        Ok(Stream { bytes: progress.watch(self.open()?), stem: &self.stem, live: self.is_live() })
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        let file = match &self.place {
            Place::Stdin => return Ok(Box::new(io::stdin().lock())),
            Place::Path(path) => File::open(path),
            Place::Copy(copy) => copy.try_clone(),
        };
        let file = file.and_then(|mut file| file.rewind().map(|()| file));
        Ok(Box::new(file.map_err(|error| Error::io("open it", &error))?.take(self.len)))
    }
}

/// `name` without its extensions. Other parts after a dot stay, as they often tell files apart.
fn stem(name: &str) -> &str {
    fn without(name: &str, is_extension: impl Fn(&str) -> bool) -> &str {
        match name.rsplit_once('.') {
            Some((stem, end)) if !stem.is_empty() && is_extension(&end.to_ascii_lowercase()) => {
                stem
            }
            _ => name,
        }
    }
    let name = without(name, |end| end == "gz");
    let name = without(name, |end| end.bytes().all(|byte| byte.is_ascii_alphabetic()));
    without(name, |end| EXTENSIONS.contains(&end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_loses_only_extensions() {
        let names = ["a.csv.gz", "a.CSV", "a.csv.txt", "a.bid.csv", "a.2026-05-02.gz", ".csv", "a"];
        assert_eq!(names.map(stem), ["a", "a", "a", "a.bid", "a.2026-05-02", ".csv", "a"]);
    }
}
