//! `encryption`: makes keys, and says which of them stored data still needs.

use std::path::PathBuf;

use strandlog_model::codec::{ENCRYPTION, Scheme};
use strandlog_node::coding;

use crate::exit::Done;
use crate::output::{Facts, Out, count, tell};

/// What to do about the keys of encryption at rest. None of it needs a server.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key file, or add a key to one; a server encrypts with it from its next start
    NewKey {
        /// The key file
        #[arg(env = "STRANDLOG_KEY_FILE", hide_env_values = true)]
        file: PathBuf,
    },
    /// List the keys that a data directory and its store need, and what is not encrypted
    Keys(Keys),
}

/// The flags of `encryption keys`.
#[derive(clap::Args)]
pub struct Keys {
    /// The data directory, whose server may be running [default without --store: strandlog-data]
    #[arg(long, env = "STRANDLOG_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The object store [default: the data directory's]
    #[arg(long, env = "STRANDLOG_STORE", value_name = "URL")]
    store: Option<String>,
    /// Also say which keys of this file are unused, and which it lacks
    #[arg(long, env = "STRANDLOG_KEY_FILE", value_name = "FILE", hide_env_values = true)]
    key_file: Option<PathBuf>,
}

/// Runs the command.
pub fn run(command: Command, json: bool) -> Done {
    let mut out = Out::open()?;
    match command {
        Command::NewKey { file } => {
            let ((id, keys), path) = (coding::add_key(&file)?, file.display());
            match (json, keys) {
                (true, _) => {
                    out.json(&Facts::default().with("key", id.to_string()).with("keys", keys));
                }
                (false, 1) => out.line(format_args!(
                    "{path} has the key {id}; keep a copy, since data cannot be read without it"
                )),
                (false, _) => out.line(format_args!(
                    "added the key {id} to {path}; copy that file again, and restart the server, \
                     or each node of a cluster twice"
                )),
            }
        }
        Command::Keys(args) => list(args, &mut out, json)?,
    }
    out.flush()
}

fn list(Keys { data, store, key_file }: Keys, out: &mut Out, json: bool) -> Done {
    let known = key_file.as_deref().map(coding::keys_in).transpose()?;
    let data = data.or_else(|| store.is_none().then(|| "strandlog-data".into()));
    let mut usage = coding::usage(data.as_deref(), store.as_deref())?;
    for &key in known.iter().flatten() {
        usage.entry(Some(Scheme { codec: ENCRYPTION.get(), key })).or_default();
    }
    let damaged = usage.remove(&None).inspect(|it| {
        let example = &it.example;
        tell("warning", format_args!("{example} has a damaged header, so any key may be needed"));
    });
    for (Scheme { codec, key }, used) in
        usage.into_iter().filter_map(|(it, used)| Some((it?, used)))
    {
        let state = match &known {
            _ if codec == 0 => "plain",
            Some(known) if codec != ENCRYPTION.get() || !known.contains(&key) => "missing",
            Some(known) if known.last() == Some(&key) => "present",
            _ if used.files + used.objects == 0 && damaged.is_some() => "unknown",
            _ if used.files + used.objects == 0 => "unused",
            _ => "needed",
        };
        let key = (codec != 0).then(|| key.to_string());
        let example = Some(used.example).filter(|example| !example.is_empty());
        if json {
            let facts = Facts::default().with("key", key).with("state", state).with("codec", codec);
            let facts = facts.with("files", used.files).with("objects", used.objects);
            out.json(&facts.with("bytes", used.bytes).with("example", example));
            continue;
        }
        out.line(format_args!(
            "{:16}  {state:7}  {}, {}{}",
            key.as_deref().unwrap_or("no key"),
            count(used.files, "file"),
            count(used.objects, "object"),
            example.map(|name| format!(", such as {name}")).unwrap_or_default(),
        ));
    }
    Ok(())
}
