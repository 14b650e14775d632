//! What `--etcd` says: the members to ask, as whom, and for which cluster.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use strandlog_model::{Error, Result};

const MEMBERS: usize = 16;
const NAME_BYTES: usize = 128;

pub(super) struct Address {
    /// Each member's scheme, host and port.
    pub members: Vec<String>,
    /// A user's name and password.
    pub login: Option<(String, String)>,
    /// What all of the cluster's keys start with.
    pub prefix: String,
}

impl Address {
    /// No error repeats `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut members, mut login, mut name) = (Vec::new(), None, None);
        for part in text.split(',').map(str::trim) {
            let url = Url::parse(part).ok().filter(|url| {
                matches!(url.scheme(), "http" | "https")
                    && url.query().is_none()
                    && url.fragment().is_none()
            });
            let url = url.ok_or_else(|| {
                Error::bad_input(
                    "--etcd needs URLs like http://127.0.0.1:2379, with commas between them",
                )
            })?;
            members.push(url.origin().ascii_serialization());
            if !url.username().is_empty() {
                let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                let own = (plain(url.username()), plain(url.password().unwrap_or_default()));
                agree(&mut login, own, "user")?;
            }
            match url.path().trim_matches('/') {
                "" => {}
                path => agree(&mut name, check_name(path)?, "cluster")?,
            }
        }
        if members.len() > MEMBERS {
            return Err(Error::bad_input(format!("--etcd takes at most {MEMBERS} URLs")));
        }
        let prefix = format!("/strandlog/{}/", name.as_deref().unwrap_or("default"));
        Ok(Self { members, login, prefix })
    }
}

fn agree<T: PartialEq>(all: &mut Option<T>, own: T, what: &str) -> Result<()> {
    match all.replace(own) {
        earlier @ Some(_) if earlier != *all => {
            Err(Error::bad_input(format!("the URLs of --etcd name more than one {what}")))
        }
        _ => Ok(()),
    }
}

fn check_name(path: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match path.len() <= NAME_BYTES && path.bytes().all(is_plain) {
        true => Ok(path.to_owned()),
        false => Err(Error::bad_input(format!(
            "the path of --etcd names the cluster, with up to {NAME_BYTES} letters, digits, dots, \
             dashes and underscores, as in http://127.0.0.1:2379/prod"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_url_may_name_the_user_and_the_cluster_for_all() {
        let it = Address::parse("https://me:p%40ss@a:2379/prod/, https://[::1]:1").unwrap();
        assert_eq!(it.members, ["https://a:2379", "https://[::1]:1"]);
        assert_eq!(it.login, Some(("me".into(), "p@ss".into())));
        assert_eq!(it.prefix, "/strandlog/prod/");
        assert_eq!(Address::parse("http://a:1").unwrap().prefix, "/strandlog/default/");
    }

    #[test]
    fn a_refusal_names_the_cause_and_never_the_password() {
        for (text, cause) in [
            ("", "URLs like"),
            ("127.0.0.1:2379", "URLs like"),
            ("me:secret@a:1", "URLs like"),
            ("http://me:secret@a:1?x", "URLs like"),
            ("http://me:secret@a:1/x/y", "names the cluster"),
            ("http://me:secret@a:1/x,http://b:1/y", "more than one cluster"),
            ("http://me:secret@a:1,http://you:secret@b:1", "more than one user"),
        ] {
            let message = Address::parse(text).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{text}: {message}");
        }
    }
}
