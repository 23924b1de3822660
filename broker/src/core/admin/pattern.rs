//! The regular expressions of permissions and policies.

use fancy_regex::{Regex, RegexBuilder};

use crate::core::Refusal;

const MAX_PATTERN_BYTES: usize = 16 << 10;

/// Only patterns with look-around backtrack. One that needs more steps than this does not match.
const MAX_BACKTRACKS: usize = 100_000;

/// Matches anywhere in a name, unless it is anchored.
#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Everything,
    Regex(Box<Regex>),
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self, Refusal> {
        match text {
            "" | ".*" | "^.*" => Ok(Self::Everything),
            _ if text.len() > MAX_PATTERN_BYTES => Err(Refusal::precondition(format_args!(
                "a pattern is over {MAX_PATTERN_BYTES} bytes"
            ))),
            _ => match RegexBuilder::new(text)
                .backtrack_limit(MAX_BACKTRACKS)
                .build()
            {
                Ok(regex) => Ok(Self::Regex(regex.into())),
                Err(error) => Err(Refusal::precondition(format_args!(
                    "invalid regular expression '{text}': {error}"
                ))),
            },
        }
    }

    #[inline]
    pub(crate) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }
}
