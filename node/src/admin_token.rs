//! The file `admin.token`, which lets whoever can read the data directory manage the server.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use futures_lite::future::block_on;
use strandlog_model::{Result, Role, Token};
use strandlog_server::Handle;

use crate::directory::{self, Directory, failed};

const NAME: &str = "admin.token";

/// Writes a new one, unless the file has an admin token that works.
pub(crate) fn ensure(directory: &Directory, server: &Handle) -> Result<()> {
    let path = directory.file(NAME);
    let token = fs::read_to_string(&path).ok().map(|text| Token::new(&text));
    if token.is_some() && block_on(server.role_of(token)) == Ok(Role::Admin) {
        return Ok(());
    }
    block_on(server.make_admin(|token| write(&path, token)))?;
    tracing::info!(file = %path.display(), "wrote a new admin token");
    Ok(())
}

fn write(path: &Path, token: &Token) -> Result<()> {
    let next = path.with_extension("next");
    // One that is left over may have a wider mode.
    fs::remove_file(&next).ok();
    let file = File::options().write(true).create_new(true).mode(0o600).open(&next);
    file.and_then(|mut file| writeln!(file, "{}", token.reveal()).and_then(|()| file.sync_all()))
        .map_err(failed("write", path))?;
    directory::install(path)
}
