//! Parameters: the definitions that are a JSON value under a key, such as limits and shovels.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

/// What kind of thing a parameter defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    /// Of the whole broker.
    Global,
    /// A virtual host's description, tags and tracing flag. It has no name.
    VhostMetadata,
    VhostLimit,
    UserLimit,
    /// Of a user in a virtual host. Its name is an exchange's.
    TopicPermission,
    OperatorPolicy,
    Shovel,
}

impl Component {
    /// The catalog stores these names.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::VhostMetadata => "vhost-metadata",
            Self::VhostLimit => "vhost-limits",
            Self::UserLimit => "user-limits",
            Self::TopicPermission => "topic-permission",
            Self::OperatorPolicy => "operator_policy",
            Self::Shovel => "shovel",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Global,
            Self::VhostMetadata,
            Self::VhostLimit,
            Self::UserLimit,
            Self::TopicPermission,
            Self::OperatorPolicy,
            Self::Shovel,
        ];
        all.into_iter().find(|component| component.name() == name)
    }
}

/// A part that the component does not have is empty. A parameter is deleted with its virtual host or its user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ParameterKey {
    pub component: Component,
    pub vhost: Arc<str>,
    pub user: Arc<str>,
    pub name: Arc<str>,
}

impl ParameterKey {
    pub(crate) fn new(component: Component, [vhost, user, name]: [&str; 3]) -> Self {
        Self {
            component,
            vhost: vhost.into(),
            user: user.into(),
            name: name.into(),
        }
    }

    pub(crate) fn with(self, value: Value) -> ParameterDefinition {
        ParameterDefinition { key: self, value }
    }
}

impl fmt::Display for ParameterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} parameter", self.component.name())?;
        let parts = [
            (" ", &self.name),
            (" of user ", &self.user),
            (" in vhost ", &self.vhost),
        ];
        let mut present = parts.into_iter().filter(|(_, part)| !part.is_empty());
        present.try_for_each(|(words, part)| write!(f, "{words}'{part}'"))
    }
}

#[derive(Clone)]
pub(crate) struct ParameterDefinition {
    pub key: ParameterKey,
    pub value: Value,
}

/// A shovel's value holds passwords.
impl fmt::Debug for ParameterDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.key, f)
    }
}
