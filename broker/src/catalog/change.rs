//! Changes to the definitions, as plain values.

use std::sync::Arc;

use super::record::{Kind, Record, Value};
use crate::definitions::{
    ExchangeDefinition, ParameterDefinition, ParameterKey, PermissionDefinition, PolicyDefinition,
    QueueDefinition, UserDefinition, VhostDefinition,
};

#[derive(Debug)]
pub(crate) enum Change {
    PutUser(UserDefinition),
    /// Also removes the user's permissions and parameters.
    RemoveUser(Arc<str>),
    PutPermission(PermissionDefinition),
    RemovePermission {
        vhost: Arc<str>,
        user: Arc<str>,
    },
    PutPolicy(Arc<PolicyDefinition>),
    RemovePolicy {
        vhost: Arc<str>,
        name: Arc<str>,
    },
    PutParameter(ParameterDefinition),
    RemoveParameter(ParameterKey),
    PutVhost(VhostDefinition),
    /// Also removes its exchanges, permissions, policies and parameters. Its queues must have been
    /// removed first.
    RemoveVhost(Arc<str>),
    AddExchange(ExchangeDefinition),
    /// Also removes its bindings.
    RemoveExchange {
        vhost: Arc<str>,
        name: Arc<str>,
    },
    /// The number is the queue's id, here and in the store.
    AddQueue(u64, QueueDefinition),
    /// Also removes its bindings.
    RemoveQueue(u64),
    AddBinding(BindingRow),
    RemoveBinding(BindingRow),
}

#[derive(Clone, Debug)]
pub(crate) struct BindingRow {
    pub vhost: Arc<str>,
    pub source: Arc<str>,
    pub destination: DestinationRow,
    pub key: Box<[u8]>,
    pub arguments: Box<[u8]>,
}

#[derive(Clone, Debug)]
pub(crate) enum DestinationRow {
    Queue(u64),
    Exchange(Arc<str>),
}

/// An estimate of the disk space that a row with arguments of this size takes. The arguments may be
/// in a table and in an index, and each of those in the database and in SQLite's log.
pub(crate) fn row_bytes(argument_bytes: usize) -> u64 {
    1024 + 5 * argument_bytes as u64
}

impl Change {
    pub(crate) fn to_record(&self) -> Record {
        let text = Value::from_text;
        match self {
            Self::PutUser(user) => Record::new(
                Kind::PutUser,
                [
                    text(&user.name),
                    text(&user.password.hashing_algorithm),
                    text(&user.password.password_hash),
                    text(&user.tags.join(",")),
                ],
            ),
            Self::RemoveUser(name) => Record::new(Kind::RemoveUser, [text(name)]),
            Self::PutPermission(row) => Record::new(
                Kind::PutPermission,
                [
                    &*row.vhost,
                    &row.user,
                    &row.configure,
                    &row.write,
                    &row.read,
                ]
                .map(text),
            ),
            Self::RemovePermission { vhost, user } => {
                Record::new(Kind::RemovePermission, [text(vhost), text(user)])
            }
            Self::PutPolicy(row) => Record::new(
                Kind::PutPolicy,
                [
                    text(&row.vhost),
                    text(&row.name),
                    text(&row.pattern),
                    text(&row.apply_to),
                    Value::from_integer(row.priority),
                    Value::from_blob(row.definition.to_bytes()),
                ],
            ),
            Self::RemovePolicy { vhost, name } => {
                Record::new(Kind::RemovePolicy, [text(vhost), text(name)])
            }
            Self::PutParameter(row) => {
                let mut values = key_values(&row.key);
                values.push(text(&row.value.to_string()));
                Record::new(Kind::PutParameter, values)
            }
            Self::RemoveParameter(key) => Record::new(Kind::RemoveParameter, key_values(key)),
            Self::PutVhost(row) => {
                let queue_type = row.default_queue_type.as_deref().map(text);
                Record::new(
                    Kind::PutVhost,
                    [text(&row.name), queue_type.unwrap_or_default()],
                )
            }
            Self::RemoveVhost(name) => Record::new(Kind::RemoveVhost, [text(name)]),
            Self::AddExchange(row) => Record::new(
                Kind::AddExchange,
                [
                    text(&row.vhost),
                    text(&row.name),
                    text(&row.kind),
                    Value::from_integer(row.auto_delete),
                    Value::from_integer(row.internal),
                    Value::from_blob(row.arguments.to_bytes()),
                ],
            ),
            Self::RemoveExchange { vhost, name } => {
                Record::new(Kind::RemoveExchange, [text(vhost), text(name)])
            }
            Self::AddQueue(id, row) => Record::new(
                Kind::AddQueue,
                [
                    text(&row.vhost),
                    Value::from_integer(id.cast_signed()),
                    text(&row.name),
                    Value::from_integer(row.auto_delete),
                    Value::from_blob(row.arguments.to_bytes()),
                ],
            ),
            Self::RemoveQueue(id) => {
                Record::new(Kind::RemoveQueue, [Value::from_integer(id.cast_signed())])
            }
            Self::AddBinding(row) => Record::new(Kind::AddBinding, row.values()),
            Self::RemoveBinding(row) => Record::new(Kind::RemoveBinding, row.values()),
        }
    }
}

fn key_values(key: &ParameterKey) -> Vec<Value> {
    [&*key.vhost, &key.user, key.component.name(), &key.name]
        .map(Value::from_text)
        .into()
}

impl BindingRow {
    fn values(&self) -> [Value; 6] {
        let [queue, exchange] = match &self.destination {
            DestinationRow::Queue(id) => [Value::from_integer(id.cast_signed()), Value::default()],
            DestinationRow::Exchange(name) => [Value::default(), Value::from_text(name)],
        };
        [
            Value::from_text(&self.vhost),
            Value::from_text(&self.source),
            queue,
            exchange,
            Value::from_blob(&*self.key),
            Value::from_blob(&*self.arguments),
        ]
    }
}
