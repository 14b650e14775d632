//! Making tokens and checking them.
//!
//! A token has 256 random bits, so one round of SHA-256 is as safe to keep as a slow hash would be.

use ring::digest::{SHA256, digest};
use strandlog_model::{Error, ErrorKind, NewToken, Result, Token, TokenId};
use subtle::ConstantTimeEq;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn mint() -> Result<NewToken> {
    let mut secret = [0; 32];
    let id = getrandom::fill(&mut secret)
        .and_then(|()| getrandom::u64())
        .map_err(|error| Error::new(ErrorKind::Failed, format!("cannot get random bits: {error}")));
    let id = TokenId(id?);
    Ok(NewToken { id, token: Token::new(&format!("{}{id}_{}", Token::PREFIX, hex(&secret))) })
}

pub(crate) fn hash(token: &Token) -> String {
    hex(digest(&SHA256, token.reveal().as_bytes()).as_ref())
}

/// Whether `token` has the hash that was `stored`, in a time that depends on neither.
pub(super) fn matches(token: &Token, stored: Option<&str>) -> bool {
    hash(token).as_bytes().ct_eq(stored.map_or(&[b'-'; 64], str::as_bytes)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_itself_matches_its_hash() {
        let (new, other) = (mint().unwrap(), mint().unwrap());
        let stored = hash(&new.token);
        assert_eq!((new.token.id(), new.token.reveal().len()), (Some(new.id), 85));
        assert!(matches(&new.token, Some(&stored)));
        assert!(!matches(&other.token, Some(&stored)) && !matches(&new.token, None));
        assert!(!matches(&Token::new(&stored), Some(&stored)));
    }
}
