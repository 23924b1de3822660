//! Cuts a script down to the steps that a difference needs.

use super::{Difference, Step};

/// Removes ever shorter runs of steps, for as long as `replay` still finds a difference.
pub(super) fn shrink(
    mut smallest: Difference,
    replay: impl Fn(&[Step]) -> Option<Difference>,
) -> Difference {
    let mut width = smallest.steps.len();
    while width > 1 {
        width = width.div_ceil(2);
        // From the back, since a step can go only after the later ones that depend on it.
        let mut end = smallest.steps.len() - 1;
        while end > 0 {
            let start = end.saturating_sub(width);
            let fewer = [&smallest.steps[..start], &smallest.steps[end..]].concat();
            if let Some(smaller) = replay(&fewer) {
                smallest = smaller;
            }
            end = start.min(smallest.steps.len() - 1);
        }
    }
    smallest
}
