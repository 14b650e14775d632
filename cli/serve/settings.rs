//! The server's settings. A flag beats its variable, and both beat the file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use strandlog_model::{Error, Result, limits};
use strandlog_node::Config;
use toml::Value;
use tracing::level_filters::LevelFilter;

use super::logs::{Format, Logs};
use crate::notation::{duration, size};

const NAMES: &str = "data, listen, shards, cores, spin, memory, segment-size, store, local-disk, \
    upload-after, restore, key-file, recode, auth, tls-cert, tls-key, http, http-hosts, \
    kafka, kafka-advertise, etcd, advertise, lease, max-shards, tls-ca, etcd-ca, etcd-cert, \
    etcd-key, insecure, log-level and log-format";
/// The most that Linux can be built for.
const CORES: usize = 8192;

/// The flags of `serve`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// The data directory [default: ./strandlog-data]
    #[arg(long, env = "STRANDLOG_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address to listen on; port 0 takes a free one [default: 127.0.0.1:7420]
    #[arg(long, env = "STRANDLOG_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// The shards of a new data directory or cluster [default: one for each core that the memory
    /// allows; in a cluster four for each, rounded up to a multiple of 12]
    #[arg(long, env = "STRANDLOG_SHARDS", value_name = "N", value_parser = shards)]
    shards: Option<u16>,
    /// The cores to run on, like 0-3,8 [default: all that the process may use]
    #[arg(long, env = "STRANDLOG_CORES", value_name = "LIST", value_parser = cores)]
    cores: Option<Cores>,
    /// How long an idle core polls before it sleeps
    #[arg(long, env = "STRANDLOG_SPIN", value_name = "DURATION", value_parser = duration::parse)]
    spin: Option<Duration>,
    /// The budget for buffers, indexes and caches [default: 1GiB]
    #[arg(long, env = "STRANDLOG_MEMORY", value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// The size at which a log segment is sealed [default: 64MiB]
    #[arg(long, env = "STRANDLOG_SEGMENT_SIZE", value_name = "SIZE", value_parser = size::parse)]
    segment_size: Option<u64>,
    /// The object store: s3://BUCKET/PREFIX, gs://…, az://… or file:///PATH
    #[arg(long, env = "STRANDLOG_STORE", value_name = "URL")]
    store: Option<String>,
    /// The budget for the local disk; what the store has is evicted to keep to it [default: none]
    #[arg(long, env = "STRANDLOG_LOCAL_DISK", value_name = "SIZE", value_parser = size::parse)]
    local_disk: Option<u64>,
    /// How long acknowledged records may wait for their upload [default: 10s]
    #[arg(long, env = "STRANDLOG_UPLOAD_AFTER", value_name = "DURATION")]
    #[arg(value_parser = duration::parse)]
    upload_after: Option<Duration>,
    /// Fill an empty data directory from the store, and fence the server that had it
    #[arg(long, env = "STRANDLOG_RESTORE", value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    restore: Option<bool>,
    /// Encrypt every file and object with the last key of this file; `encryption new-key` makes it
    #[arg(long, env = "STRANDLOG_KEY_FILE", value_name = "FILE", hide_env_values = true)]
    key_file: Option<PathBuf>,
    /// While serving, rewrite all that is plain or under a former key
    #[arg(long, env = "STRANDLOG_RECODE", value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    recode: Option<bool>,
    /// Have every client show a token; the first is written to admin.token in the data directory
    #[arg(long, env = "STRANDLOG_AUTH", value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    auth: Option<bool>,
    /// Take only TLS, with this certificate and its chain in PEM; it is read again when it changes
    #[arg(long, env = "STRANDLOG_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "STRANDLOG_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Serve HTTP on this address: records, the console, metrics and probes
    #[arg(long, env = "STRANDLOG_HTTP", value_name = "ADDR")]
    http: Option<String>,
    /// The names that HTTP may also be reached by, like logs.example.com,localhost:8080
    #[arg(long, env = "STRANDLOG_HTTP_HOSTS", value_name = "LIST")]
    http_hosts: Option<String>,
    /// Serve Kafka clients on this address
    #[arg(long, env = "STRANDLOG_KAFKA", value_name = "ADDR")]
    kafka: Option<String>,
    /// Tell Kafka clients to connect here [default: where each has reached the server; in a
    /// cluster the host of --advertise]
    #[arg(long, env = "STRANDLOG_KAFKA_ADVERTISE", value_name = "HOST:PORT")]
    kafka_advertise: Option<String>,
    /// Be a node of the cluster on this etcd: http(s)://[USER:PASSWORD@]HOST:PORT[/NAME],…
    #[arg(long, env = "STRANDLOG_ETCD", value_name = "URL", hide_env_values = true)]
    etcd: Option<String>,
    /// Where clients and other nodes reach this one, as HOST or HOST:PORT [default: --listen]
    #[arg(long, env = "STRANDLOG_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// How long a silent node keeps its shards, in whole seconds [default: 10s]
    #[arg(long, env = "STRANDLOG_LEASE", value_name = "DURATION", value_parser = duration::parse)]
    lease: Option<Duration>,
    /// The most shards that this node takes; they share --memory and --local-disk [default: all]
    #[arg(long, env = "STRANDLOG_MAX_SHARDS", value_name = "N", value_parser = shards)]
    max_shards: Option<u16>,
    // It stands in for the flag that all commands have, and so gets that one's value too.
    /// The certificates that vouch for the other nodes, in PEM [default: --tls-cert]
    #[arg(long, env = "STRANDLOG_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The certificates that vouch for etcd, in PEM
    #[arg(long, env = "STRANDLOG_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show etcd, in PEM
    #[arg(long, env = "STRANDLOG_ETCD_CERT", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "STRANDLOG_ETCD_KEY", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    /// Listen beyond loopback without --auth and TLS
    #[arg(long, env = "STRANDLOG_INSECURE", value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    insecure: Option<bool>,
    /// off, error, warn, info, debug or trace [default: info]
    #[arg(long, env = "STRANDLOG_LOG_LEVEL", value_name = "LEVEL", value_parser = level)]
    log_level: Option<LevelFilter>,
    /// text, or json for an object on each line [default: text]
    #[arg(long, env = "STRANDLOG_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
    /// A TOML file whose settings are named like these flags
    #[arg(long, env = "STRANDLOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
struct Cores(Vec<usize>);

impl Args {
    /// The server's settings, and how it logs.
    pub fn resolve(self) -> Result<(Config, Logs)> {
        let file = self.config.as_deref().map(Self::load).transpose()?.unwrap_or_default();
        let mut config = Config::default();
        config.data = self.data.or(file.data).unwrap_or(config.data);
        config.listen = self.listen.or(file.listen).unwrap_or(config.listen);
        config.shards = self.shards.or(file.shards);
        config.cores = self.cores.or(file.cores).map(|cores| cores.0);
        config.spin = self.spin.or(file.spin).or(config.spin);
        config.memory = self.memory.or(file.memory).unwrap_or(config.memory);
        config.segment_size =
            self.segment_size.or(file.segment_size).unwrap_or(config.segment_size);
        config.store = self.store.or(file.store);
        config.local_disk = self.local_disk.or(file.local_disk);
        config.upload_after =
            self.upload_after.or(file.upload_after).unwrap_or(config.upload_after);
        config.restore = self.restore.or(file.restore).unwrap_or(false);
        config.key_file = self.key_file.or(file.key_file);
        if self.recode.or(file.recode).unwrap_or(false) {
            config.recode();
        }
        config.insecure = self.insecure.or(file.insecure).unwrap_or(false);
        config.auth = self.auth.or(file.auth).unwrap_or(false);
        config.tls_cert = self.tls_cert.or(file.tls_cert);
        config.tls_key = self.tls_key.or(file.tls_key);
        config.http = self.http.or(file.http);
        let hosts = self.http_hosts.or(file.http_hosts).unwrap_or_default();
        config.http_hosts = hosts.split_terminator(',').map(str::to_owned).collect();
        config.kafka = self.kafka.or(file.kafka);
        config.kafka_advertise = self.kafka_advertise.or(file.kafka_advertise);
        let cluster = &mut config.cluster;
        cluster.etcd = self.etcd.or(file.etcd);
        cluster.advertise = self.advertise.or(file.advertise);
        cluster.lease = self.lease.or(file.lease);
        cluster.max_shards = self.max_shards.or(file.max_shards);
        cluster.tls_ca = self.tls_ca.or(file.tls_ca);
        cluster.etcd_ca = self.etcd_ca.or(file.etcd_ca);
        cluster.etcd_cert = self.etcd_cert.or(file.etcd_cert);
        cluster.etcd_key = self.etcd_key.or(file.etcd_key);
        let level = self.log_level.or(file.log_level).unwrap_or(LevelFilter::INFO);
        Ok((
            config,
            Logs { level, format: self.log_format.or(file.log_format).unwrap_or_default() },
        ))
    }

    fn load(path: &Path) -> Result<Self> {
        std::fs::read_to_string(path)
            .map_err(|error| Error::bad_input(format!("cannot read it: {error}")))
            .and_then(|text| Self::from_toml(&text))
            .map_err(|error| error.at(path.display()))
    }

    fn from_toml(text: &str) -> Result<Self> {
        let table: toml::Table = toml::from_str(text).map_err(|error| {
            let before =
                &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            Error::bad_input(format!("line {line} is not valid TOML: {}", error.message()))
        })?;
        let mut file = Self::default();
        for (name, value) in &table {
            file.set(name, &plain(value)).map_err(|error| error.at(name))?;
        }
        Ok(file)
    }

    fn set(&mut self, name: &str, text: &str) -> Result<()> {
        match name.replace('_', "-").as_str() {
            "data" => self.data = Some(text.into()),
            "listen" => self.listen = Some(text.into()),
            "shards" => self.shards = Some(shards(text)?),
            "cores" => self.cores = Some(cores(text)?),
            "spin" => self.spin = Some(duration::parse(text)?),
            "memory" => self.memory = Some(size::parse(text)?),
            "segment-size" => self.segment_size = Some(size::parse(text)?),
            "store" => self.store = Some(text.into()),
            "local-disk" => self.local_disk = Some(size::parse(text)?),
            "upload-after" => self.upload_after = Some(duration::parse(text)?),
            "restore" => self.restore = Some(switch(text)?),
            "key-file" => self.key_file = Some(text.into()),
            "recode" => self.recode = Some(switch(text)?),
            "insecure" => self.insecure = Some(switch(text)?),
            "auth" => self.auth = Some(switch(text)?),
            "tls-cert" => self.tls_cert = Some(text.into()),
            "tls-key" => self.tls_key = Some(text.into()),
            "http" => self.http = Some(text.into()),
            "http-hosts" => self.http_hosts = Some(text.into()),
            "kafka" => self.kafka = Some(text.into()),
            "kafka-advertise" => self.kafka_advertise = Some(text.into()),
            "etcd" => self.etcd = Some(text.into()),
            "advertise" => self.advertise = Some(text.into()),
            "lease" => self.lease = Some(duration::parse(text)?),
            "max-shards" => self.max_shards = Some(shards(text)?),
            "tls-ca" => self.tls_ca = Some(text.into()),
            "etcd-ca" => self.etcd_ca = Some(text.into()),
            "etcd-cert" => self.etcd_cert = Some(text.into()),
            "etcd-key" => self.etcd_key = Some(text.into()),
            "log-format" => self.log_format = Some(text.parse()?),
            "log-level" => self.log_level = Some(level(text)?),
            _ => {
                return Err(Error::bad_input(format!(
                    "there is no such setting; there are {NAMES}"
                )));
            }
        }
        Ok(())
    }
}

/// A value as it would be written after a flag.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn switch(text: &str) -> Result<bool> {
    text.parse().map_err(|_| Error::bad_input("use true or false"))
}

fn shards(text: &str) -> Result<u16> {
    let fits = |&count: &u16| (1..=limits::SHARDS).contains(&usize::from(count));
    let refusal = || Error::bad_input(format!("use a number from 1 to {}", limits::SHARDS));
    text.parse().ok().filter(fits).ok_or_else(refusal)
}

fn level(text: &str) -> Result<LevelFilter> {
    text.parse().map_err(|_| Error::bad_input("use off, error, warn, info, debug or trace"))
}

fn cores(text: &str) -> Result<Cores> {
    let core = |text: &str| text.trim().parse().ok().filter(|&core: &usize| core < CORES);
    let mut cores = std::collections::BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (core(first), core(last)) {
            (Some(first), Some(last)) if first <= last => cores.extend(first..=last),
            _ => {
                return Err(Error::bad_input(format!(
                    "{text:?} is not a list of cores like 0-3,8"
                )));
            }
        }
    }
    Ok(Cores(cores.into_iter().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_takes_what_the_flags_take() {
        let file =
            Args::from_toml("cores = [0, '2-3']\nsegment_size = '1MiB'\nmemory = 7").unwrap();
        assert_eq!(file.cores, Some(Cores(vec![0, 2, 3])));
        assert_eq!((file.segment_size, file.memory), (Some(1 << 20), Some(7)));
    }

    #[test]
    fn every_flag_has_a_setting_and_a_variable() {
        let command = <Args as clap::Args>::augment_args(clap::Command::new("serve"));
        for flag in command.get_arguments().filter(|flag| flag.get_id() != "config") {
            let name = flag.get_long().unwrap();
            let refusal = Args::default().set(name, "1").err().map(|error| error.to_string());
            assert!(
                NAMES.contains(name) && !refusal.unwrap_or_default().contains("no such"),
                "{name}"
            );
            let variable = format!("STRANDLOG_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
        }
    }

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        for (text, cause) in [
            ("memroy = '1GiB'", "memroy: there is no such setting"),
            ("[server]\nshards = 2", "server: there is no such setting"),
            ("shards = 0", "shards: use a number"),
            ("cores = '3-1'", "cores: "),
            ("\nmemory = 1GiB", "line 2 is not valid TOML"),
        ] {
            let error = Args::from_toml(text).err().unwrap();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
