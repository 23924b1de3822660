//! Reads a file of definitions, one entry at a time. Parsed as one JSON tree, the file would take
//! many times its size in memory.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::extract::{self, Body};
use super::json::{malformed, object_text, parse_object};
use super::topic_permissions::TopicPermission;
use super::users::take_password;
use super::vhosts::Metadata;
use super::{ApiError, Result, export, limits, parameters, upload};
use crate::definitions::{Component, Definitions, UserDefinition, VhostDefinition};

pub(crate) const MAX_BYTES: usize = 128 << 20;

/// The most items in one file, counting its entries and the values in their arguments and tags.
pub(super) const MAX_ITEMS: usize = 1_500_000;

/// The global parameter that says which file a cluster has imported at its start.
pub(crate) const FILE_HASH: &str = "imported_definition_hash_value";

/// The definitions, and the passwords that are still to be hashed, each with its user's index.
type Contents = (Definitions, Vec<(usize, String)>);

#[derive(Deserialize)]
struct Parameter {
    #[serde(default)]
    component: String,
    #[serde(default)]
    vhost: String,
    name: String,
    value: Value,
}

type Entry = Map<String, Value>;

#[derive(Deserialize)]
struct Sections<'a> {
    #[serde(borrow)]
    users: Option<&'a RawValue>,
    vhosts: Option<&'a RawValue>,
    permissions: Option<&'a RawValue>,
    policies: Option<&'a RawValue>,
    queues: Option<&'a RawValue>,
    exchanges: Option<&'a RawValue>,
    bindings: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
    global_parameters: Option<&'a RawValue>,
    topic_permissions: Option<&'a RawValue>,
}

/// Reads a file as it was saved.
pub(crate) fn read_saved(bytes: &[u8]) -> Result<Contents, String> {
    upload::decode(bytes)
        .and_then(|text| read(&text, None))
        .map_err(|failure| failure.reason)
}

/// With a `vhost`, only parameters, policies, queues, exchanges and bindings are taken, and put there.
pub(super) fn read(text: &str, vhost: Option<String>) -> Result<Contents> {
    let file: Sections<'_> = serde_json::from_str(object_text(text)?).map_err(malformed)?;
    let known = [
        file.users,
        file.vhosts,
        file.permissions,
        file.policies,
        file.queues,
        file.exchanges,
        file.bindings,
        file.parameters,
        file.global_parameters,
        file.topic_permissions,
    ];
    if known.iter().all(Option::is_none) {
        return Err(ApiError::bad_request(
            "there are no definitions: no users, vhosts, permissions, policies, parameters, queues, exchanges or bindings",
        ));
    }
    let is_whole = vhost.is_none();
    let mut reader = Reader { vhost, items: 0 };
    let mut all = Definitions::default();
    let mut passwords = Vec::new();
    reader.each("users", file.users.filter(|_| is_whole), |mut entry| {
        let password = take_password(&mut entry)?;
        passwords.extend(password.map(|password| (all.users.len(), password)));
        let limits = take_limits(&mut entry);
        let user: UserDefinition = Body(entry).parse(&[], &[])?;
        all.parameters
            .extend(limits::split(Component::UserLimit, &user.name, limits)?);
        all.users.push(user);
        Ok(())
    })?;
    reader.each("vhosts", file.vhosts.filter(|_| is_whole), |mut entry| {
        if let Some(Value::Object(metadata)) = entry.remove("metadata") {
            entry.extend(metadata);
        }
        let (limits, metadata) = (
            take_limits(&mut entry),
            Metadata::default().changed_by(&entry)?,
        );
        let vhost: VhostDefinition = Body(entry).parse(&[], &[])?;
        all.parameters
            .extend(metadata.map(|value| Metadata::key(&vhost.name).with(value)));
        all.parameters
            .extend(limits::split(Component::VhostLimit, &vhost.name, limits)?);
        all.vhosts.push(vhost);
        Ok(())
    })?;
    let topics: Vec<TopicPermission> = reader.list(
        "topic_permissions",
        file.topic_permissions.filter(|_| is_whole),
    )?;
    all.parameters.extend(topics.into_iter().map(Into::into));

    let mut globals: Vec<Parameter> = reader.list(
        "global_parameters",
        file.global_parameters.filter(|_| is_whole),
    )?;
    // These only identify the cluster that was exported.
    globals.retain(|one| ![FILE_HASH, "internal_cluster_id"].contains(&&*one.name));
    let globals = globals
        .into_iter()
        .map(|one| parameters::global_definition(&one.name, one.value).map(|one| vec![one]));
    let others: Vec<Parameter> = reader.list("parameters", file.parameters)?;
    let others = others
        .into_iter()
        .map(|one| parameters::definitions_of(&one.component, &one.vhost, &one.name, one.value));
    for parameters in globals.chain(others) {
        match parameters {
            Ok(parameters) => all.parameters.extend(parameters),
            Err(refusal) => all.unsupported.push(refusal.reason),
        }
    }
    all.permissions = reader.list("permissions", file.permissions.filter(|_| is_whole))?;
    all.policies = reader.list("policies", file.policies)?;
    all.queues = reader.list("queues", file.queues)?;
    all.exchanges = reader.list("exchanges", file.exchanges)?;
    all.bindings = reader.list("bindings", file.bindings)?;

    Ok((all, passwords))
}

fn take_limits(entry: &mut Entry) -> Value {
    entry
        .remove("limits")
        .filter(|limits| !limits.is_null())
        .unwrap_or(Map::new().into())
}

struct Reader {
    vhost: Option<String>,
    items: usize,
}

impl Reader {
    fn list<T: DeserializeOwned>(
        &mut self,
        name: &str,
        section: Option<&RawValue>,
    ) -> Result<Vec<T>> {
        let vhost = self.vhost.clone();
        let mut list = Vec::new();
        self.each(name, section, |entry| {
            list.push(Body(entry).parse(&["vhost"], vhost.as_slice())?);
            Ok(())
        })?;
        Ok(list)
    }

    fn each(
        &mut self,
        name: &str,
        section: Option<&RawValue>,
        mut take: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let Some(section) = section else {
            return Ok(());
        };
        if !section.get().starts_with('[') {
            return Err(ApiError::bad_request(format_args!(
                "{name}: expected a list"
            )));
        }
        let mut index = 0;
        let mut failed = None;
        let visited = section.deserialize_seq(Each(|text: &str| {
            failed = self.entry(text).and_then(&mut take).err();
            index += usize::from(failed.is_none());
            failed.is_none()
        }));
        match failed {
            Some(ApiError { status, reason, .. }) => Err(ApiError::new(
                status,
                format_args!("{name}[{index}]: {reason}"),
            )),
            None => visited.map_err(ApiError::bad_request),
        }
    }

    fn entry(&mut self, text: &str) -> Result<Entry> {
        if text.len() > extract::MAX_BYTES {
            return Err(ApiError::too_large(format_args!(
                "the entry is over {} bytes",
                extract::MAX_BYTES
            )));
        }
        let (mut entry, values) = parse_object(text)?;
        // One string can hold many tags.
        let tags = entry
            .get("tags")
            .map_or(0, |tags| tags.to_string().matches(',').count());
        self.items += values - entry.len() + tags;
        if self.items > MAX_ITEMS {
            return Err(ApiError::too_large(format_args!(
                "the file holds over {MAX_ITEMS} entries, arguments and tags; import it in parts"
            )));
        }
        export::restore(&mut entry);
        Ok(entry)
    }
}

/// Gives the text of each item of an array to a function, until that returns false.
struct Each<F>(F);

impl<'de, F: FnMut(&str) -> bool> Visitor<'de> for Each<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            if !self.0(item.get()) {
                return Err(A::Error::custom("an item was refused"));
            }
        }
        Ok(())
    }
}
