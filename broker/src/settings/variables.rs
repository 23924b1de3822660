//! The variables that are no flags, since anyone could read those in the list of processes.

use std::env::{self, VarError};

use clap::Command;
use mq_broker::{Administrator, Error};

use super::{Named, both, file};

/// Each may also be given as a file, by its name and `_FILE`.
const SECRETS: [&str; 3] = ["MQ_ADMIN_USER", "MQ_ADMIN_PASSWORD", "MQ_CLUSTER_SECRET"];
const OF_TOOLS: [&str; 5] = ["MQ_URL", "MQ_API", "MQ_CA_FILE", "MQ_FROM", "MQ_FROM_AMQP"];

fn plain(name: &str) -> Result<Option<String>, Error> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Error::Config(format!("{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

/// A variable, or the text of the file that its twin names, without the line break at its end.
pub(super) fn secret(name: &'static str) -> Result<Named<String>, Error> {
    let twin = format!("{name}_FILE");
    let Some(path) = plain(&twin)? else {
        return Ok((name, plain(name)?));
    };
    let wrong = |problem: &dyn std::fmt::Display| {
        Error::Config(format!("cannot use {twin} {path}: {problem}"))
    };
    if plain(name)?.is_some() {
        return Err(wrong(&format_args!("{name} is set too")));
    }
    let bytes = std::fs::read(&path).map_err(|cause| wrong(&cause))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim_matches(['\r', '\n']) {
        _ if is_malformed => Err(wrong(&"it is not UTF-8")),
        "" => Err(wrong(&"it is empty")),
        text if text.contains('\n') => Err(wrong(&"it has more than one line")),
        text => Ok((name, Some(text.to_owned()))),
    }
}

/// Also returns whether RabbitMQ's variables have named it.
pub(super) fn administrator() -> Result<(Option<Administrator>, bool), Error> {
    let own = both(secret("MQ_ADMIN_USER")?, secret("MQ_ADMIN_PASSWORD")?)?;
    let is_own = own.is_some();
    let (mut user, password) = (
        secret("RABBITMQ_DEFAULT_USER")?,
        secret("RABBITMQ_DEFAULT_PASS")?,
    );
    user.1 = user.1.or(password.1.as_ref().map(|_| "guest".to_owned()));
    let login = if is_own { own } else { both(user, password)? };
    Ok((
        login.map(|(name, password)| Administrator { name, password }),
        !is_own,
    ))
}

/// Only warns, since other programs may use the prefix too.
pub(super) fn report_unknown(command: &Command) {
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        let Some(rest) = name.strip_prefix("MQ_") else {
            continue;
        };
        let is_known = command
            .get_arguments()
            .any(|setting| setting.get_env().is_some_and(|own| *own == *name))
            || SECRETS.contains(&name.strip_suffix("_FILE").unwrap_or(&name))
            || OF_TOOLS.contains(&&*name);
        // Kubernetes sets such variables for each service whose name starts with `mq`.
        let is_service = name.split('_').any(|word| word == "SERVICE")
            || name.contains("_TCP")
            || plain(&name)
                .is_ok_and(|value| value.is_some_and(|value| value.starts_with("tcp://")));
        if !is_known && !is_service {
            let flag = |name: &str| name.to_lowercase().replace('_', "-");
            let secrets = SECRETS
                .map(|name| flag(&name[3..]))
                .map(|name| clap::Arg::new(name.clone()).long(name));
            let similar = file::similar(&command.clone().args(secrets), &flag(rest));
            let similar =
                similar.map(|flag| format!("MQ_{}", flag.to_uppercase().replace('-', "_")));
            tracing::warn!(
                variable = &*name,
                did_you_mean = similar,
                "ignoring an unknown variable"
            );
        }
    }
}
