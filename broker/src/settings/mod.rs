//! The command's settings. Each is defined once, as a flag; its variable and its key in the file
//! take their names from that.

mod file;
mod variables;

use std::collections::BTreeMap;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Command, CommandFactory, FromArgMatches, Parser, ValueEnum};
use mq_broker::command_line::with_completions;
use mq_broker::{
    Bootstrap, ClientCertificates, ClusterConfig, Config, Error, Limits, LoginName, OAuth,
    Protocol, ScrubPace, Tls, size_within,
};
use mq_storage::{Fsync, Options};

const MIB: u64 = 1 << 20;

/// A durable message broker that speaks AMQP 0-9-1 and a native protocol.
#[derive(Parser)]
#[command(
    name = "mq-broker",
    version,
    after_help = "\
A flag overrides its variable, and that overrides the file. MQ_ADMIN_USER and MQ_ADMIN_PASSWORD
create the first administrator. MQ_CLUSTER_SECRET, the same on every node, protects the links of a
cluster. With _FILE after its name, each of the three names a file that holds its value. The broker
stops cleanly on SIGTERM, SIGQUIT and Ctrl-C, and reloads its certificates on SIGHUP."
)]
pub(crate) struct Settings {
    /// A TOML file of settings, whose keys are the names of these flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The least severe events that are logged
    #[arg(long, value_name = "error|warn|info|debug", default_value = "info")]
    pub log_level: tracing::Level,

    /// How the log is written to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// A file of definitions, as an export has them, to import at the start
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// Where to listen for AMQP 0-9-1
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:5672", value_parser = listen_on, help_heading = "Listeners")]
    amqp: Listen,

    /// Where to listen for the native protocol, which mqctl speaks
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:5680", value_parser = listen_on, help_heading = "Listeners")]
    native: Listen,

    /// Where to listen for the HTTP API, the metrics and the web page
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:15672", value_parser = listen_on, help_heading = "Listeners")]
    http: Listen,

    /// Where to serve the metrics and the probes to anyone, with no login
    #[arg(long, value_name = "ADDR|off", default_value = "off", value_parser = listen_on, help_heading = "Listeners")]
    metrics: Listen,

    /// Where to listen for AMQP 0-9-1 over TLS
    #[arg(long, value_name = "ADDR|off", default_value = "off", value_parser = listen_on, help_heading = "TLS")]
    amqps: Listen,

    /// Where to listen for the native protocol over TLS
    #[arg(long, value_name = "ADDR|off", default_value = "off", value_parser = listen_on, help_heading = "TLS")]
    native_tls: Listen,

    /// Where to listen for HTTP over TLS
    #[arg(long, value_name = "ADDR|off", default_value = "off", value_parser = listen_on, help_heading = "TLS")]
    https: Listen,

    /// The certificate and any intermediate ones, as PEM
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM and not encrypted
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    tls_key: Option<PathBuf>,

    /// The authorities whose client certificates `amqps` and `native-tls` accept, and any revocation lists, as PEM
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    tls_client_ca: Option<PathBuf>,

    /// With `tls-client-ca`: whether a client must have a certificate
    #[arg(
        long,
        value_name = "required|optional",
        default_value = "required",
        hide_possible_values = true,
        help_heading = "TLS"
    )]
    tls_client_cert: Need,

    /// What in a client's certificate is its user's name
    #[arg(
        long,
        value_name = "PART",
        default_value = "distinguished-name",
        help_heading = "TLS"
    )]
    tls_login_from: LoginName,

    /// Where `guest` may log in from [default: loopback, unless `RABBITMQ_DEFAULT_PASS` sets its password]
    #[arg(
        long,
        value_name = "loopback|anywhere",
        hide_possible_values = true,
        help_heading = "Logins"
    )]
    guest_from: Option<Origin>,

    /// Gives `MQ_ADMIN_USER` its password, the tag and all permissions, even if there is an administrator
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set, help_heading = "Logins")]
    reset_admin: bool,

    /// Where the issuer of OAuth 2 tokens publishes its keys. With this, a token can stand for a password
    #[arg(long, value_name = "URL", value_parser = OAuth::parse_url, help_heading = "Logins")]
    oauth_jwks_url: Option<url::Url>,

    /// The authorities to trust for that address, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Logins")]
    oauth_ca: Option<PathBuf>,

    /// What a token's `aud` must hold; RabbitMQ's `resource_server_id`
    #[arg(long, value_name = "ID", help_heading = "Logins")]
    oauth_audience: Option<String>,

    /// What a token's `iss` must be
    #[arg(long, value_name = "URL", help_heading = "Logins")]
    oauth_issuer: Option<String>,

    /// What the scopes for this broker start with [default: the audience and a dot]
    #[arg(long, value_name = "TEXT", help_heading = "Logins")]
    oauth_scope_prefix: Option<String>,

    /// A claim with further scopes beside `scope`, such as `realm_access.roles`
    #[arg(long, value_name = "CLAIM", help_heading = "Logins")]
    oauth_scope_claim: Option<String>,

    /// The claim that names the user, before `sub` and `client_id`
    #[arg(long, value_name = "CLAIM", help_heading = "Logins")]
    oauth_user_claim: Option<String>,

    /// This node's name in `peers`
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    node: Option<String>,

    /// The nodes of the cluster, this one included, and where each listens for the others
    #[arg(long, value_name = "NAME=HOST:PORT,...", value_parser = peers, help_heading = "Cluster")]
    peers: Option<Peers>,

    /// Where to listen for the other nodes, if not at this node's entry in `peers`
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Cluster")]
    cluster: Option<SocketAddr>,

    /// Where messages and definitions are kept
    #[arg(
        long,
        value_name = "DIR",
        default_value = "./mq-data",
        help_heading = "Storage"
    )]
    data_dir: PathBuf,

    /// When messages are synced: before each confirm, within an interval such as 100ms, or when the
    /// kernel decides. All three survive a kill; only `always` loses nothing in a power cut
    #[arg(long, value_name = "always|INTERVAL|never", default_value = "always", value_parser = fsync, help_heading = "Storage")]
    fsync: Fsync,

    /// How much of a backlog stays in memory. Messages that are consumed as fast as they come may
    /// take four times this, or eight times if they are large
    #[arg(long, value_name = "SIZE", default_value = mebibytes(Options::default().memory_bytes), value_parser = size_within(MIB..=MIB << 20), help_heading = "Storage")]
    store_memory: u64,

    /// The size of each of the up to 11 files that the write-ahead log adds under load. At rest it has 3 files of a quarter of this size
    #[arg(long, value_name = "SIZE", default_value = mebibytes(Options::default().wal_file_bytes), value_parser = size_within(MIB..=MIB << 10), help_heading = "Storage")]
    wal_file_size: u64,

    /// The size at which a queue starts a new file
    #[arg(long, value_name = "SIZE", default_value = mebibytes(Options::default().segment_bytes), value_parser = size_within(MIB..=MIB << 10), help_heading = "Storage")]
    queue_file_size: u64,

    /// Disk space that publishers may not use, so that a full disk can still be drained
    #[arg(long, value_name = "SIZE", default_value = mebibytes(Options::default().reserve_bytes), value_parser = size_within(MIB..=MIB << 30), help_heading = "Storage")]
    disk_reserve: u64,

    /// How often the queue files are verified in the background
    #[arg(long, value_name = "TIME|off", default_value = "24h", value_parser = scrub_interval, help_heading = "Storage")]
    scrub_interval: ScrubInterval,

    /// How much that reads in a second
    #[arg(long, value_name = "SIZE", default_value = mebibytes(ScrubPace::default().bytes_per_second.get()), value_parser = size_within(1 << 10..=MIB << 20), help_heading = "Storage")]
    scrub_rate: u64,

    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Need {
    Required,
    Optional,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Origin {
    Loopback,
    Anywhere,
}

#[derive(Clone)]
struct Listen(Option<SocketAddr>);

#[derive(Clone)]
struct ScrubInterval(Option<Duration>);

type Peers = BTreeMap<String, String>;

impl Settings {
    /// Reads the flags, the variables and the file. A wrong flag, or `--help`, ends the process.
    pub(crate) fn load() -> Result<Self, Error> {
        let mut matches = with_completions(command()).get_matches();
        if let Some(path) = matches.get_one::<PathBuf>("config") {
            matches = file::supply_defaults(command(), path)?.get_matches();
        }
        Ok(Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
    }

    pub(crate) fn into_config(self) -> Result<Config, Error> {
        let listeners = [
            (Protocol::Amqp, self.amqp),
            (Protocol::Amqps, self.amqps),
            (Protocol::Native, self.native),
            (Protocol::NativeTls, self.native_tls),
            (Protocol::Http, self.http),
            (Protocol::Https, self.https),
            (Protocol::Metrics, self.metrics),
        ]
        .into_iter()
        .filter_map(|(protocol, listen)| Some((protocol, listen.0?)));
        let mut storage = Options::default();
        storage.fsync = self.fsync;
        storage.memory_bytes = self.store_memory;
        storage.wal_file_bytes = self.wal_file_size;
        storage.segment_bytes = self.queue_file_size;
        storage.reserve_bytes = self.disk_reserve;
        let tls = both(("tls-cert", self.tls_cert), ("tls-key", self.tls_key))?;
        if tls.is_none() {
            both(
                ("tls-client-ca", self.tls_client_ca.as_ref()),
                ("tls-cert", None::<()>),
            )?;
        }
        let clients = self.tls_client_ca.map(|authorities| ClientCertificates {
            authorities,
            are_optional: self.tls_client_cert == Need::Optional,
            login_name: self.tls_login_from,
        });
        let oauth = both(
            ("oauth-jwks-url", self.oauth_jwks_url),
            ("oauth-audience", self.oauth_audience),
        )?;
        let (administrator, is_from_rabbitmq) = variables::administrator()?;
        if self.reset_admin {
            both(
                ("reset-admin", Some(())),
                ("MQ_ADMIN_USER", administrator.as_ref()),
            )?;
        }
        let has_named_guest = is_from_rabbitmq
            && administrator
                .as_ref()
                .is_some_and(|first| first.name == "guest");
        let secret = variables::secret("MQ_CLUSTER_SECRET")?
            .1
            .unwrap_or_default();
        let cluster = both(("node", self.node), ("peers", self.peers))?;
        if cluster.is_none() {
            both(("cluster", self.cluster), ("peers", None::<()>))?;
        }
        Ok(Config {
            cluster: cluster.map(|(node, peers)| ClusterConfig {
                node,
                peers,
                listen: self.cluster,
                secret,
            }),
            data_dir: self.data_dir,
            storage,
            scrub: self
                .scrub_interval
                .0
                .zip(NonZeroU64::new(self.scrub_rate))
                .map(|(interval, bytes_per_second)| ScrubPace {
                    interval,
                    bytes_per_second,
                }),
            listeners: listeners.collect(),
            tls: tls.map(|(certificate, key)| Tls {
                certificate,
                key,
                clients,
            }),
            limits: self.limits,
            bootstrap: Bootstrap {
                administrator,
                resets_administrator: self.reset_admin,
                omits_guest: false,
                vhost: variables::secret("RABBITMQ_DEFAULT_VHOST")?.1,
            },
            definitions: self.definitions,
            allows_remote_guest: self
                .guest_from
                .map_or(has_named_guest, |origin| origin == Origin::Anywhere),
            oauth: oauth.map(|(jwks_url, audience)| OAuth {
                jwks_url,
                ca_file: self.oauth_ca,
                issuer: self.oauth_issuer,
                scope_prefix: self.oauth_scope_prefix.unwrap_or(format!("{audience}.")),
                audience,
                scope_claim: self.oauth_scope_claim,
                user_claim: self.oauth_user_claim,
            }),
        })
    }
}

pub(crate) fn report_unknown_variables() {
    variables::report_unknown(&command());
}

fn command() -> Command {
    Settings::command().mut_args(|setting| {
        let variable = format!("MQ_{}", setting.get_id().as_str().to_uppercase());
        setting.env(variable).hide_env_values(true)
    })
}

/// A setting's name, and its value if it has one.
type Named<T> = (&'static str, Option<T>);

fn both<A, B>(first: Named<A>, second: Named<B>) -> Result<Option<(A, B)>, Error> {
    let (set, unset) = match (first.1, second.1) {
        (Some(_), None) => (first.0, second.0),
        (None, Some(_)) => (second.0, first.0),
        (first, second) => return Ok(first.zip(second)),
    };
    Err(Error::Config(format!("{set} is set, but {unset} is not")))
}

fn mebibytes(bytes: u64) -> String {
    format!("{}MiB", bytes / MIB)
}

fn listen_on(text: &str) -> Result<Listen, String> {
    if text == "off" {
        return Ok(Listen(None));
    }
    let address = address(text).map_err(|problem| format!("{problem} or off"))?;
    Ok(Listen(Some(address)))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let problem = match text.to_socket_addrs().map(|mut all| all.next()) {
        Ok(Some(address)) => return Ok(address),
        Ok(None) => "the host has no address".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!("{problem}; expected HOST:PORT"))
}

fn peers(text: &str) -> Result<Peers, String> {
    let mut peers = Peers::new();
    for entry in text.split(',').map(str::trim) {
        let (name, address) = entry
            .split_once('=')
            .ok_or_else(|| format!("expected NAME=HOST:PORT, not {entry:?}"))?;
        if peers.values().any(|other| other == address)
            || peers.insert(name.to_owned(), address.to_owned()).is_some()
        {
            return Err(format!("{entry:?} repeats a name or an address"));
        }
    }
    Ok(peers)
}

fn scrub_interval(text: &str) -> Result<ScrubInterval, String> {
    match humantime::parse_duration(text) {
        _ if text == "off" => Ok(ScrubInterval(None)),
        Ok(interval) if interval.as_secs() > 0 => Ok(ScrubInterval(Some(interval))),
        _ => Err("expected off, or a time of at least 1s".to_owned()),
    }
}

fn fsync(text: &str) -> Result<Fsync, String> {
    match text {
        "always" => Ok(Fsync::Always),
        "never" => Ok(Fsync::Never),
        _ => humantime::parse_duration(text)
            .map(Fsync::Interval)
            .map_err(|_| "expected always, never, or a time such as 100ms".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_with_its_default_and_its_help() {
        let row = |setting: &clap::Arg| {
            let name = setting.get_long().unwrap();
            let help = setting.get_help().unwrap();
            let default = setting.get_default_values().first();
            let default = default.map_or(String::new(), |value| format!("`{}` ", value.display()));
            format!("| `{name}` | {default}| {help} |\n")
        };
        let table: String = command().get_arguments().map(row).collect();
        let manual = include_str!("../../../docs/configuration.md");
        assert!(
            manual.contains(&format!("| --- |\n{table}\n")),
            "the table should be:\n{table}"
        );
    }
}
