//! Tokens, and what each lets its holder do.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Pattern, Result, Timestamp, limits};

/// A secret that proves who a client is. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(String);

impl Token {
    /// What every token starts with, so that a scanner can find one that has leaked.
    pub const PREFIX: &str = "slt_";

    /// Takes `text` without the white space and the byte order mark that a file adds.
    pub fn new(text: &str) -> Self {
        Self(text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_owned())
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The id that it claims, if it has the shape of a token.
    pub fn id(&self) -> Option<TokenId> {
        let (id, secret) = self.0.strip_prefix(Self::PREFIX)?.split_once('_')?;
        id.parse().ok().filter(|_| secret.len() == 64)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}

/// Names a token in listings. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TokenId(pub u64);

impl FromStr for TokenId {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let is_hex = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        // The text is not repeated, since it may well be a token.
        u64::from_str_radix(text, 16).ok().filter(|_| is_hex).map(Self).ok_or_else(|| {
            Error::bad_input("a token's id has 16 hex digits; `strandlog token list` shows them")
        })
    }
}

impl fmt::Display for TokenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What can be done to keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Appending to them, which also makes their topic on first use.
    Append,
    /// Reading, following and listing them.
    Read,
    /// Making, running and consuming groups of them.
    Consume,
    /// Deleting them.
    Delete,
}

impl Action {
    const ALL: [Self; 4] = [Self::Append, Self::Read, Self::Consume, Self::Delete];

    /// Its word in an [`Allow`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Read => "read",
            Self::Consume => "consume",
            Self::Delete => "delete",
        }
    }
}

/// Leave for one action on the keys of a pattern, written like `read:orders/**`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Allow {
    /// The action.
    pub action: Action,
    /// The keys.
    pub pattern: Pattern,
}

impl FromStr for Allow {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (name, pattern) = text.split_once(':').unwrap_or_default();
        let action = Action::ALL.into_iter().find(|action| action.name() == name);
        let action = action.ok_or_else(|| {
            Error::bad_input(
                "write append, read, consume or delete, a colon and a pattern, as in read:orders/**",
            )
        })?;
        Ok(Self { action, pattern: Pattern::new(pattern)? })
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.action.name(), self.pattern)
    }
}

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}

stored_as_text!(TokenId, Allow);

/// What a token's holder may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Manage all tenants and tokens, and do anything in the tenant `default`.
    Admin,
    /// See the figures of the server and of all tenants, and no record.
    Monitor,
    /// Anything within its tenant, but for changing that tenant's quotas.
    Tenant,
    /// Only these, within its tenant.
    Scoped(Vec<Allow>),
}

impl Role {
    /// Its word in listings.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Monitor => "monitor",
            Self::Tenant => "tenant",
            Self::Scoped(_) => "scoped",
        }
    }

    /// Whether it reaches beyond its own tenant.
    pub fn is_server_wide(&self) -> bool {
        matches!(self, Self::Admin | Self::Monitor)
    }

    /// Checks that a token can have it.
    pub fn check(&self) -> Result<()> {
        let Self::Scoped(allows) = self else { return Ok(()) };
        let bytes: usize = allows.iter().map(|allow| allow.pattern.as_str().len()).sum();
        if (1..=limits::ALLOWS).contains(&allows.len()) && bytes <= limits::ALLOW_BYTES {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "a scope has 1 to {} patterns of {} bytes in all, not {} of {bytes}",
            limits::ALLOWS,
            limits::ALLOW_BYTES,
            allows.len()
        )))
    }
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenInfo {
    /// Names it when it is revoked.
    pub id: TokenId,
    /// Its tenant's name.
    pub tenant: String,
    /// What it may do.
    pub role: Role,
    /// When it was made.
    pub created: Timestamp,
}

impl TokenInfo {
    /// Puts one together.
    pub fn new(id: TokenId, tenant: String, role: Role, created: Timestamp) -> Self {
        Self { id, tenant, role, created }
    }
}

/// A token that was just made. The server keeps only its hash, so this is the one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewToken {
    /// Its id.
    pub id: TokenId,
    /// Its secret.
    pub token: Token,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_as_a_file_has_it_and_never_shows() {
        let text = format!("slt_00000000000000ff_{}", "a".repeat(64));
        let token = Token::new(&format!("\u{feff}{text}\r\n"));
        assert_eq!((token.reveal(), token.id()), (&*text, Some(TokenId(255))));
        let shown = format!("{token:?} {}", text.parse::<TokenId>().unwrap_err());
        assert!(!shown.contains("aaaa"), "{shown}");
        assert_eq!(Token::new(&text[..40]).id(), None);
    }

    #[test]
    fn an_allow_needs_an_action_and_a_pattern() {
        assert_eq!("read:a/b:c/*".parse::<Allow>().unwrap().to_string(), "read:a/b:c/*");
        for text in ["read", "write:a", "read:", "read:*", "a/**"] {
            assert!(text.parse::<Allow>().is_err(), "{text}");
        }
    }
}
