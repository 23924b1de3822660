//! Rights that come with a login, and not from the catalog: those of a token, and the broker's own.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::{Password, UserDefinition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    /// Declare and delete.
    Configure,
    /// Publish to an exchange, or bind to a destination.
    Write,
    /// Take messages from a queue, or bind from an exchange.
    Read,
}

impl Right {
    const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];

    pub(crate) fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

/// Who asks for something. With a grant, a stored user of the same name does not matter.
#[derive(Clone, Copy)]
pub(crate) struct Principal<'a> {
    pub name: &'a str,
    pub grant: Option<&'a Arc<Grant>>,
}

impl<'a> From<&'a str> for Principal<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, grant: None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Grant {
    tags: Vec<String>,
    scopes: Vec<Scope>,
    /// In milliseconds since the epoch. Only the broker's own grants have none.
    expires: Option<u64>,
    destination: Option<Arc<str>>,
}

#[derive(Debug)]
struct Scope {
    right: Right,
    vhost: Wildcard,
    name: Wildcard,
    routing_key: Wildcard,
}

/// The texts between the stars of a pattern, each of which stands for any text.
#[derive(Debug)]
struct Wildcard(Vec<String>);

impl Wildcard {
    fn new(pattern: &str) -> Self {
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Self(pattern.split('*').map(decode).collect())
    }

    fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else {
            return self.0 == [text];
        };
        let inner = text
            .strip_prefix(first)
            .and_then(|rest| rest.strip_suffix(last));
        let skip = |rest: &'_ str, part: &String| rest.find(part).map(|at| at + part.len());
        inner.is_some_and(|inner| {
            let found = middle
                .iter()
                .try_fold(0, |from, part| Some(from + skip(&inner[from..], part)?));
            found.is_some()
        })
    }
}

impl Scope {
    fn parse(right: Right, patterns: &str) -> Option<Self> {
        let (vhost, name, routing_key) = match patterns.split('/').collect::<Vec<_>>()[..] {
            [vhost, name] => (vhost, name, "*"),
            [vhost, name, routing_key] => (vhost, name, routing_key),
            _ => return None,
        };
        Some(Self {
            right,
            vhost: Wildcard::new(vhost),
            name: Wildcard::new(name),
            routing_key: Wildcard::new(routing_key),
        })
    }
}

impl Grant {
    /// From scopes in RabbitMQ's form, without their prefix. Scopes in any other form are ignored.
    pub(crate) fn of_token<'a>(scopes: impl Iterator<Item = &'a str>, expires: u64) -> Self {
        let mut grant = Self {
            expires: Some(expires),
            ..Self::default()
        };
        for (kind, rest) in scopes.filter_map(|scope| scope.split_once(':')) {
            if kind == "tag" {
                grant.tags.push(rest.to_owned());
            }
            let right = Right::ALL.into_iter().find(|right| right.name() == kind);
            grant
                .scopes
                .extend(right.and_then(|right| Scope::parse(right, rest)));
        }
        grant
    }

    /// All rights, for what the broker does by itself.
    pub(crate) fn internal(destination: Option<Arc<str>>) -> Self {
        let scopes = Right::ALL
            .into_iter()
            .filter_map(|right| Scope::parse(right, "*/*"));
        Self {
            tags: ["administrator", "impersonator"].map(str::to_owned).into(),
            scopes: scopes.collect(),
            expires: None,
            destination,
        }
    }

    /// A user who is in no catalog.
    pub(crate) fn into_user(self, name: &str) -> UserDefinition {
        UserDefinition {
            name: name.into(),
            password: Password::none(),
            tags: self.tags.clone(),
            grant: Some(self.into()),
        }
    }

    pub(crate) fn tags(&self) -> &[String] {
        &self.tags
    }

    pub(crate) fn expires(&self) -> Option<u64> {
        self.expires
    }

    /// The queue that stores each of its publishes, whatever their exchanges and keys are.
    pub(crate) fn destination(&self) -> Option<&Arc<str>> {
        self.destination.as_ref()
    }

    /// Whether it gives this right, or any, on anything in a virtual host.
    pub(crate) fn reaches(&self, vhost: &str, right: Option<Right>) -> bool {
        let mut scopes = self.scopes.iter();
        scopes.any(|scope| {
            right.is_none_or(|right| right == scope.right) && scope.vhost.matches(vhost)
        })
    }

    /// A routing key is given only for a topic exchange.
    pub(crate) fn allows(
        &self,
        right: Right,
        vhost: &str,
        name: &str,
        routing_key: Option<&str>,
    ) -> bool {
        self.scopes.iter().any(|scope| {
            scope.right == right
                && scope.vhost.matches(vhost)
                && scope.name.matches(name)
                && routing_key.is_none_or(|key| scope.routing_key.matches(key))
        })
    }

    pub(crate) fn restricts_topics(&self) -> bool {
        self.scopes
            .iter()
            .any(|scope| scope.routing_key.0 != ["", ""])
    }

    /// The [work](crate::core::Work) of one check.
    pub(crate) fn work(&self) -> u64 {
        1 + self.scopes.len() as u64 / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_an_escaped_one_for_itself() {
        for (pattern, matching, other) in [
            ("a", "a", "ab"),
            ("a*a", "aa", "a"),
            ("*b*c*", "abbcd", "acb"),
            ("%2F%2A", "/*", "/x"),
        ] {
            let wildcard = Wildcard::new(pattern);
            assert!(
                wildcard.matches(matching) && !wildcard.matches(other),
                "{pattern}"
            );
        }
    }
}
