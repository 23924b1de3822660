//! Reads the configuration file, whose values become the defaults of the flags.

use std::error::Error as _;
use std::path::Path;

use clap::Command;
use clap::error::{ContextKind, ErrorKind};
use mq_broker::Error;
use toml::{Table, Value};

pub(super) fn supply_defaults(mut command: Command, path: &Path) -> Result<Command, Error> {
    let wrong = |problem: String| Error::Config(format!("{}: {problem}", path.display()));
    let bytes = std::fs::read(path)
        .map_err(|cause| Error::system(format_args!("read {}", path.display()), cause))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let table: Table = text
        .parse()
        .map_err(|error| wrong(syntax_problem(&text, &error)))?;
    for (key, value) in table {
        let value = checked(&command, &key, value).map_err(wrong)?;
        let id = key.replace('-', "_");
        command = command.mut_arg(id, |setting| setting.default_value(value));
    }
    Ok(command)
}

/// Names the line and its key. It quotes no value, which could be a secret in the wrong place.
fn syntax_problem(text: &str, error: &toml::de::Error) -> String {
    let offset = error.span().map_or(0, |span| span.start);
    let index = text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let assignment = text
        .lines()
        .nth(index)
        .and_then(|line| line.split_once('='));
    let key = assignment.map_or(String::new(), |(key, _)| format!(", {:?}", key.trim()));
    format!("line {}{key}: {}", index + 1, error.message())
}

/// The setting that a misspelt name is closest to, if any is close.
pub(super) fn similar(command: &Command, name: &str) -> Option<String> {
    let error = command
        .clone()
        .try_get_matches_from(["", &format!("--{name}")])
        .err()?;
    let flag = error.get(ContextKind::SuggestedArg)?.to_string();
    Some(flag.trim_start_matches('-').to_owned())
}

/// The value as a flag would have it, if that flag exists and takes it.
fn checked(command: &Command, key: &str, value: Value) -> Result<String, String> {
    let try_flag = |flag: String| command.clone().try_get_matches_from(["", &flag]);
    let is_setting = |setting: &clap::Arg| setting.get_long() == Some(key) && key != "config";
    if !command.get_arguments().any(is_setting) {
        let similar = similar(command, key).map(|name| format!("; did you mean {name:?}?"));
        return Err(match value {
            Value::Table(_) => format!("unknown section {key:?}; settings go at the top level"),
            _ => format!("unknown key {key:?}{}", similar.unwrap_or_default()),
        });
    }
    let text = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        other => {
            let found = other.type_str();
            return Err(format!(
                "{key}: expected a string or an integer, not this {found}"
            ));
        }
    };
    let Err(error) = try_flag(format!("--{key}={text}")) else {
        return Ok(text);
    };
    let problem = match (error.source(), error.get(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(valid)) if !text.is_empty() => format!("expected one of {valid}"),
        _ => ErrorKind::ValueValidation.to_string(),
    };
    Err(format!("{key} = {text:?}: {problem}"))
}
