//! Exports and imports definitions.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use serde_json::Value;
use ureq::http::Method;

use super::Api;
use crate::error::{Error, Result};
use crate::output::{self, items};

fn path(vhost: Option<&str>) -> Vec<&str> {
    ["definitions"].into_iter().chain(vhost).collect()
}

pub(super) fn export(api: &Api, file: &Path, vhost: Option<&str>) -> Result<()> {
    let definitions: Value = api.get(&path(vhost))?;
    let sections = definitions
        .as_object()
        .into_iter()
        .flat_map(|sections| sections.values());
    let own = sections
        .flat_map(items)
        .filter(|entry| entry.get("mq").is_some())
        .count();
    if own > 0 {
        _ = writeln!(
            io::stderr(),
            "note: {own} entries have a field \"mq\", with passwords or settings that RabbitMQ would ignore"
        );
    }
    let text = format!("{definitions:#}");
    if file == "-" {
        return output::print(text);
    }
    let written = create_private(file).and_then(|mut file| writeln!(file, "{text}"));
    written.map_err(Error::file("write", file))
}

/// An export holds the hashes of passwords.
fn create_private(path: &Path) -> io::Result<File> {
    const MODE: u32 = 0o600;
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(MODE);
    let file = options.open(path)?;
    // A file that was there before has kept its mode. A pipe or a device is not ours to change.
    if file.metadata()?.is_file() {
        file.set_permissions(PermissionsExt::from_mode(MODE))?;
    }
    Ok(file)
}

pub(super) fn import(api: &Api, file: &Path, vhost: Option<&str>) -> Result<()> {
    let text = if file == "-" {
        io::read_to_string(mq_tools::text::decoded(io::stdin()))
    } else {
        File::open(file).and_then(|file| io::read_to_string(mq_tools::text::decoded(file)))
    };
    let text = text.map_err(Error::file("read", file))?;
    api.change(Method::POST, &path(vhost), text)
}
