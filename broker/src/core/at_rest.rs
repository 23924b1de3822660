//! What the core knows of its stored data, for code that reads a folder while no broker runs.

use bytes::Bytes;

use super::Refusal;
use super::exchange::BUILTIN;
use super::message::Stored;
use super::permission::Permission;
use super::policy::Policy;
use super::routing::Kind;
use crate::catalog::{Change, Contents};

/// The name under which the store keeps a queue.
pub(crate) fn label(vhost: &str, name: &str) -> String {
    super::queue::store_label(vhost, name)
}

/// The virtual host and the name that a [`label`] was made of.
pub(crate) fn parse_label(label: &str) -> Option<(&str, &str)> {
    let (length, rest) = label.split_once(':')?;
    let (vhost, rest) = rest.split_at_checked(length.parse().ok()?)?;
    Some((vhost, rest.strip_prefix(':')?))
}

/// The names and kinds of the exchanges that every virtual host has.
pub(crate) fn builtin_exchanges() -> impl Iterator<Item = (&'static str, String)> {
    BUILTIN
        .into_iter()
        .map(|(name, kind)| (name, kind.to_string()))
}

/// The rows that would stop a start: why, and the change that takes each out.
pub(crate) fn refused_rows(contents: &Contents) -> impl Iterator<Item = (Refusal, Change)> {
    let exchanges = contents.exchanges.iter().filter_map(|row| {
        let (vhost, name) = (row.vhost.clone(), row.name.clone());
        Some((
            row.kind.parse::<Kind>().err()?,
            Change::RemoveExchange { vhost, name },
        ))
    });
    let permissions = contents.permissions.iter().filter_map(|row| {
        let (vhost, user) = (row.vhost.clone(), row.user.clone());
        Some((
            Permission::new(row.clone()).err()?,
            Change::RemovePermission { vhost, user },
        ))
    });
    let policies = contents.policies.iter().filter_map(|row| {
        let (vhost, name) = (row.vhost.clone(), row.name.clone());
        Some((
            Policy::new(row.clone()).err()?,
            Change::RemovePolicy { vhost, name },
        ))
    });
    exchanges.chain(permissions).chain(policies)
}

/// An envelope as a consumer would get it.
pub(crate) fn as_delivered(envelope: Bytes) -> Bytes {
    Stored::for_delivery(envelope, 0)
}
