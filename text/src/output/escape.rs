//! Makes users' bytes safe to show on a terminal.

use std::io::Write;

/// Appends `bytes`, with control characters and whatever is not UTF-8 spelled out.
pub fn put(out: &mut Vec<u8>, bytes: &[u8]) {
    // A fold has no early exit, and so is vectorised.
    if bytes.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte)) {
        return out.extend_from_slice(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' => out.extend_from_slice(b"\\n"),
                '\r' => out.extend_from_slice(b"\\r"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ if character.is_ascii_control() => _ = write!(out, "\\x{:02x}", character as u8),
                _ if steers(character) => _ = write!(out, "{}", character.escape_unicode()),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        for byte in chunk.invalid() {
            _ = write!(out, "\\x{byte:02x}");
        }
    }
}

/// Like [`put`], for a string.
pub fn text(text: &str) -> String {
    let mut out = Vec::new();
    put(&mut out, text.as_bytes());
    String::from_utf8_lossy(&out).into_owned()
}

/// Controls, and the marks that break a line or reverse the text after them.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_gets_through() {
        let mut out = Vec::new();
        put(&mut out, b"a\x1b[0m\n\x7f\xff\xc2\x9b\xe2\x80\xae\xc3\xa9");
        assert_eq!(str::from_utf8(&out), Ok(r"a\x1b[0m\n\x7f\xff\u{9b}\u{202e}é"));
    }
}
