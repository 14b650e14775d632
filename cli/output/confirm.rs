//! Asking before data is destroyed.

use std::io::{self, IsTerminal, Write};

use strandlog_model::{Error, ErrorKind, Result};

use super::escape;

/// Asks the person at the terminal, and fails with `otherwise` on a no. A script has to say `--yes`.
pub fn confirm(deed: &str, otherwise: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::bad_input(format!("this would {deed}; give --yes to do so")));
    }
    _ = write!(io::stderr(), "Really {}? [y/N] ", escape::text(deed));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(|error| Error::io("read the answer", &error))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(ErrorKind::Failed, otherwise)),
    }
}
