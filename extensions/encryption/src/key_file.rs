//! The key file: a key on each line, the present one last. No error shows any of its contents.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use strandlog_model::codec::KeyId;
use strandlog_model::{Error, Result};

use crate::key::random;
use crate::{Encryption, Key};

/// The most keys in a file.
pub const KEYS: usize = 256;
/// The most bytes in one.
pub const BYTES: usize = 256 << 10;

const PREAMBLE: &str = "\
# The keys of a Strandlog server, in format 1. The last encrypts, and all of them decrypt.
# Data cannot be read without its key, so keep a copy of this file away from that data.
";

/// The codec with the keys in the file at `path`.
pub fn read(path: &Path) -> Result<Encryption> {
    check_path(path)?;
    let text = load(path).map_err(|error| unreadable(path, &error))?;
    text.and_then(|text| parse(&text)).map_err(|error| at(error, path))
}

/// Adds a new key to the file at `path`, or makes that with one. Gives its id, and how many keys there are now.
pub fn add_key(path: &Path) -> Result<(KeyId, usize)> {
    check_path(path)?;
    // Through a link, the file itself is meant.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let failed = |error: io::Error| Error::io(format_args!("write {}", path.display()), &error);
    let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    // Of two at once, one would otherwise drop the other's key.
    let directory = File::open(directory).and_then(|it| it.lock().map(|()| it)).map_err(failed)?;
    let mut text = match load(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| unreadable(path, &error))?.map_err(|error| at(error, path))?,
    };
    if text.trim().is_empty() {
        PREAMBLE.clone_into(&mut text);
    }
    let secret: [u8; Key::BYTES] = random();
    let (id, digits) = (Key::new(&secret).id(), secret.map(|byte| format!("{byte:02x}")).concat());
    let text = format!("{}\n{digits} # id {id}\n", text.trim_end());
    let count = parse(&text).map_err(|error| at(error, path))?.ids().count();
    replace(path, &text).and_then(|()| directory.sync_all()).map_err(failed)?;
    Ok((id, count))
}

/// A crash leaves the old file or the new, which has the old one's owner and mode.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let next = path.with_added_extension("next");
    // One that is left over may have a wider mode.
    fs::remove_file(&next).ok();
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&next)?;
    let written = (|| {
        if let Ok(old) = fs::metadata(path) {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
            file.set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&next, path)
    })();
    written.inspect_err(|_| _ = fs::remove_file(&next))
}

/// Every other error names the path.
fn check_path(path: &Path) -> Result<()> {
    let has_key = |text: &str| text.split_whitespace().any(|word| secret(word).is_some());
    match path.to_str().is_some_and(has_key) && !path.exists() {
        true => Err(Error::bad_input("a key was given in place of the name of a key file")),
        false => Ok(()),
    }
}

fn at(error: Error, path: &Path) -> Error {
    error.at(format_args!("the key file {}", path.display()))
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::bad_input(format!("cannot read the key file {}: {error}", path.display()))
}

fn load(path: &Path) -> io::Result<Result<String>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(text_of(&bytes))
}

fn text_of(bytes: &[u8]) -> Result<String> {
    if bytes.len() > BYTES {
        return Err(Error::bad_input(format!(
            "it is over {} KiB, so it is no key file",
            BYTES >> 10
        )));
    }
    // A byte order mark overrules this. Only a comment can have what is not ASCII.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let is_binary = |line: &str| line.contains(['\u{fffd}', '\0']);
    let is_binary = lines(&text).any(is_binary);
    match is_binary {
        false => Ok(text.into_owned()),
        true => Err(Error::bad_input(
            "it is binary, or UTF-16 without a byte order mark; \
             save it as UTF-8, with each key as 64 hexadecimal digits",
        )),
    }
}

/// Each line without its comment, however lines end.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines
        .map(|line| line.split('#').next().unwrap_or_default())
        // Files that are joined may each bring a byte order mark.
        .map(|line| line.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}'))
}

fn parse(text: &str) -> Result<Encryption> {
    let mut keys = Vec::new();
    for (line, number) in lines(text).zip(1..).filter(|(line, _)| !line.is_empty()) {
        let secret = secret(line).ok_or_else(|| {
            Error::bad_input(format!(
                "line {number} is no key: it has {} characters, and a key is 32 random bytes as 64 \
                 hexadecimal digits or 44 of base64; `strandlog encryption new-key` makes one",
                line.chars().count()
            ))
        })?;
        keys.push(Key::new(&secret));
    }
    if keys.len() > KEYS {
        return Err(Error::bad_input(format!("it can have at most {KEYS} keys; retire some")));
    }
    let none = || Error::bad_input("it has no key; `strandlog encryption new-key` adds one");
    Ok(Encryption::new(keys.pop().ok_or_else(none)?, keys))
}

fn secret(word: &str) -> Option<[u8; Key::BYTES]> {
    // The `echo` of Windows writes its quotes too.
    let word = word.trim_matches(['"', '\'']);
    let digits: Option<Vec<_>> = word.chars().map(|digit| digit.to_digit(16)).collect();
    let bytes = match digits.filter(|digits| digits.len() == 2 * Key::BYTES) {
        Some(digits) => digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect(),
        None => STANDARD.decode(word).ok()?,
    };
    bytes.try_into().ok()
}
