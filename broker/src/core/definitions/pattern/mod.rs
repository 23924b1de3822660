//! The regular expressions of permissions, policies and listings.

mod nfa;

use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};

use crate::core::api::{BrokerError, Result};
use crate::core::step::Work;
use nfa::Nfa;

const MAX_PATTERN_BYTES: usize = 16 << 10;

/// A backtracking match gives up after this many steps.
const MAX_BACKTRACKS: usize = 100_000;

/// The number of states that a backtracking pattern is counted as.
const BACKTRACKING_STATES: usize = 1024;

/// Matches anywhere in a name, unless it is anchored.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Matcher);

#[derive(Clone, Debug)]
enum Matcher {
    Everything,
    Nfa(Arc<Nfa>),
    Backtracking(Arc<Regex>),
}

/// Escapes what stands between `\Q` and `\E`, which the parser does not know.
fn expand_quotes(mut rest: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        expanded += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            regex_syntax::escape_into(literal, &mut expanded);
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            expanded.extend(["\\", escaped]);
        }
    }
    expanded + rest
}

impl Pattern {
    /// Refuses a pattern whose matching time has no bound. Compiling can take long, so it must not be
    /// done under the core's lock.
    pub(crate) fn new(text: &str) -> Result<Self> {
        match text {
            "" | ".*" | "^.*" => Ok(Self(Matcher::Everything)),
            _ if text.len() > MAX_PATTERN_BYTES => Err(BrokerError::precondition(format_args!(
                "a pattern is over {MAX_PATTERN_BYTES} bytes"
            ))),
            _ => match Nfa::new(&expand_quotes(text)) {
                Ok(nfa) => Ok(Self(Matcher::Nfa(nfa.into()))),
                Err(problem) => Err(BrokerError::precondition(format_args!(
                    "invalid regular expression '{text}': {problem}"
                ))),
            },
        }
    }

    /// For a pattern from the catalog, which may be one that [`Pattern::new`] refuses.
    pub(crate) fn stored(text: &str) -> Result<Self> {
        Self::new(text).or_else(|error| {
            let regex = RegexBuilder::new(text)
                .backtrack_limit(MAX_BACKTRACKS)
                .build();
            regex
                .map(|regex| Self(Matcher::Backtracking(regex.into())))
                .map_err(|_| error)
        })
    }

    /// A match takes at most this many steps for each character of the name.
    pub(crate) fn states(&self) -> usize {
        match &self.0 {
            Matcher::Everything => 1,
            Matcher::Nfa(nfa) => nfa.states(),
            Matcher::Backtracking(_) => BACKTRACKING_STATES,
        }
    }

    /// Adds what the match has cost to `work`, in units of about 100 ns.
    #[inline]
    pub(crate) fn matches(&self, name: &str, work: &Work) -> bool {
        let (matches, cost) = match &self.0 {
            Matcher::Everything => (true, 0),
            Matcher::Nfa(nfa) => nfa.matches(name),
            Matcher::Backtracking(regex) => {
                let matches = regex.is_match(name).unwrap_or_else(|error| {
                    let pattern = regex.as_str();
                    tracing::warn!(parent: None, pattern, name, %error, "a stored pattern counts as not matching; replace it");
                    false
                });
                (matches, MAX_BACKTRACKS / 5)
            }
        };
        work.add(1 + cost as u64);
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_and_long_repetitions_match_as_in_pcre() {
        for (text, name, other) in [
            (r"^\Qa.b\E$", "a.b", "axb"),
            (r"^\\Qa.\Q(", r"\Qax(", r"\Qax"),
            (r"^[\w.-]{1,255}$", "a.b-c", "a b"),
        ] {
            let pattern = Pattern::new(text).unwrap();
            let matches = |name| pattern.matches(name, &Work::default());
            assert!(matches(name) && !matches(other), "{text}");
        }
    }

    #[test]
    fn a_stored_pattern_works_though_a_new_one_like_it_is_refused() {
        for (text, name) in [
            (r"^(\w+)\.\1$", "a.a"),
            ("^(?>a+)b", "aab"),
            ("(a?){5000}b", "b"),
        ] {
            assert!(Pattern::new(text).is_err(), "{text}");
            let stored = Pattern::stored(text).unwrap();
            let matches = |name| stored.matches(name, &Work::default());
            assert!(matches(name) && !matches("a.c"), "{text}");
        }
        assert!(Pattern::stored("(").is_err());
    }
}
