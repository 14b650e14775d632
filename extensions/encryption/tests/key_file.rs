//! Key files as people make and save them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use strandlog_encryption::Key;
use strandlog_encryption::key_file::{KEYS, add_key, read};
use strandlog_model::codec::{Codec, KeyId};
use strandlog_model::{ErrorKind, Result};

const HEX: &str = "abababababababababababababababababababababababababababababababab";
const BASE64: &str = "q6urq6urq6urq6urq6urq6urq6urq6urq6urq6urq6s=";

/// The present key, and how many there are.
fn open(bytes: impl AsRef<[u8]>) -> Result<(KeyId, usize)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read(file.path()).map(|keys| (keys.key(), keys.ids().count()))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_key_is_the_same_however_it_is_spelt_and_saved() {
    let (id, other) = (Key::new(&[0xab; 32]).id(), "1".repeat(64));
    for spelling in [HEX, &HEX.to_uppercase(), BASE64, &format!("\"{HEX}\" ")] {
        assert_eq!(open(spelling), Ok((id, 1)));
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("\u{feff}# Schlüssel{end}{other} # old{end}{end}\t{spelling}{end}");
            let latin = text.chars().skip(1).map(|it| it as u8).collect();
            let saved = [utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes), latin];
            saved.into_iter().chain([text.into()]).for_each(|it| assert_eq!(open(it), Ok((id, 2))));
        }
    }
}

#[test]
fn what_is_no_key_file_is_refused_with_its_cause_and_never_shown() {
    for (bytes, cause) in [
        (b"# none\n".to_vec(), "has no key"),
        (format!("{HEX}\n{}", &HEX[1..]).into(), "line 2 is no key: it has 63 characters"),
        (format!("key = {HEX}").into(), "line 1 is no key"),
        (HEX[..32].into(), "line 1 is no key"),
        (vec![0xab; 32], "binary"),
        (utf16(HEX, u16::to_le_bytes), "UTF-16"),
        (format!("{HEX}\n").repeat(KEYS + 1).into(), "at most 256 keys"),
        (HEX.repeat(5000).into(), "over 256 KiB"),
    ] {
        let error = open(bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error.message().contains(cause) && !error.message().contains("abab"), "{error}");
    }
    for key in [HEX, BASE64] {
        let error = read(key.as_ref()).unwrap_err();
        assert!(error.message().contains("in place of") && !error.message().contains(key));
    }
    assert!(!format!("{:?}", Key::new(&[0xab; 32])).contains("171"));
}

#[test]
fn a_new_key_comes_last_and_costs_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let (path, link) = (directory.path().join("keys"), directory.path().join("link"));
    let mode = || path.metadata().unwrap().permissions().mode() & 0o777;
    let (first, _) = add_key(&path).unwrap();
    assert_eq!((read(&path).unwrap().key(), mode()), (first, 0o600));

    fs::write(&path, utf16(&format!("\u{feff}{HEX}"), u16::to_le_bytes)).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| add_key(&link).unwrap())));
    let (last, count) = add_key(&link).unwrap();
    assert_eq!((read(&path).unwrap().key(), count, mode()), (last, 10, 0o640));

    fs::write(&path, "some other file").unwrap();
    assert!(add_key(&path).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"some other file");
}
