//! `extension`: adding, listing and removing WASM modules.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use strandlog_model::extension::ExtensionInfo;
use strandlog_model::{Error, Result, limits};

use crate::args::{Global, name_of};
use crate::exit::Done;
use crate::output::{Facts, Print, time};

/// What to do with extensions.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a module; it replaces one of that name wherever that is used
    Add {
        #[arg(value_parser = name_of("extension"))]
        name: String,
        /// A .wasm or .wat file
        file: PathBuf,
    },
    /// List the modules, and the extensions that are built in
    List,
    /// Remove a module that no topic or group has
    Remove {
        #[arg(value_parser = name_of("extension"))]
        name: String,
    },
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let json = global.json;
    match command {
        Command::Add { name, file } => {
            let module = read(&file)?;
            facts(&global.connect().await?.add_extension(&name, &module).await?, json).print(json)
        }
        Command::List => {
            let all = global.connect().await?.extensions().await?;
            let all: Vec<_> = all.iter().map(|extension| facts(extension, json)).collect();
            Facts::print_list(&all, json, &["name", "kind", "points", "bytes", "created"])
        }
        Command::Remove { name } => {
            global.connect().await?.remove_extension(&name).await?;
            let done = Facts::default().with("name", &*name).with("removed", true);
            done.print_or(json, format_args!("removed the extension {name}"))
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut module, limit, name) = (Vec::new(), limits::MODULE_BYTES, path.display());
    match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut module)) {
        Ok(len) if len <= limit => Ok(module),
        Ok(_) => Err(Error::bad_input(format!(
            "{name} is over the limit of {limit} bytes; build it for release, without debug info"
        ))),
        Err(error) => Err(Error::bad_input(format!("cannot read {name}: {error}"))),
    }
}

fn facts(extension: &ExtensionInfo, json: bool) -> Facts {
    let points = match json {
        true => serde_json::to_value(&extension.points).unwrap_or_default(),
        false => {
            extension.points.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ").into()
        }
    };
    let module = extension.module.as_ref();
    Facts::default()
        .with("name", &*extension.name)
        .with("kind", module.map_or("built-in", |_| "wasm"))
        .with("points", points)
        .with("bytes", module.map(|module| module.bytes))
        .with("created", module.map(|module| time::text(module.created)))
}
