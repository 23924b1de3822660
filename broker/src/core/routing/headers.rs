//! Headers exchanges: a binding's arguments are a pattern for a message's headers.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use mq_proto::amqp::{Table, Value};

use crate::core::Refusal;
use crate::core::arguments::same_value;
use crate::core::binding::{Binding, Destination};

pub(super) struct Pattern {
    /// Every field must match, rather than any.
    all: bool,
    /// A void value asks only that the header be there.
    fields: Vec<(Box<[u8]>, Value)>,
}

impl Pattern {
    pub(super) fn new(arguments: &Table) -> Result<Self, Refusal> {
        let (all, with_x) = match arguments.get("x-match").map(Value::as_str) {
            None | Some(Some("all")) => (true, false),
            Some(Some("any")) => (false, false),
            Some(Some("all-with-x")) => (true, true),
            Some(Some("any-with-x")) => (false, true),
            Some(_) => {
                return Err(Refusal::precondition(
                    "Invalid x-match field value; expected all, any, all-with-x, or any-with-x",
                ));
            }
        };
        let counts = |name: &[u8]| name != b"x-match" && (with_x || !name.starts_with(b"x-"));
        let fields = arguments
            .iter()
            .filter(|(name, _)| counts(name))
            .map(|(name, value)| (name.into(), value.clone()));
        Ok(Self {
            all,
            fields: fields.collect(),
        })
    }

    fn matches(&self, headers: &Table) -> bool {
        let is_met = |(name, wanted): &(Box<[u8]>, Value)| {
            headers
                .get(name)
                .is_some_and(|value| *wanted == Value::Void || same_value(wanted, value))
        };
        if self.all {
            self.fields.iter().all(is_met)
        } else {
            self.fields.iter().any(is_met)
        }
    }
}

#[derive(Default)]
pub(in crate::core) struct Patterns(IndexMap<Arc<Binding>, Pattern, RandomState>);

impl Patterns {
    pub(super) fn add(&mut self, binding: &Arc<Binding>) {
        self.0
            .extend(Pattern::new(&binding.arguments()).map(|pattern| (binding.clone(), pattern)));
    }

    pub(super) fn remove(&mut self, binding: &Binding) {
        self.0.swap_remove(binding);
    }

    pub(super) fn route(&self, headers: &Table, out: &mut Vec<Destination>) {
        out.extend(
            self.0
                .iter()
                .filter(|(_, pattern)| pattern.matches(headers))
                .map(|(binding, _)| binding.destination),
        );
    }
}
