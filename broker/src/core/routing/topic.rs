//! Topic matching: a trie of binding keys, run as a nondeterministic automaton.
//!
//! All paths advance together, word by word, and each node is active once at most. So a match costs no
//! more than words times nodes, however many `#` a pattern has.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};

use super::Destinations;
use crate::core::binding::Destination;

new_key_type! {
    struct NodeKey;
}

/// The words of a key. The empty key has none.
#[inline]
pub(in crate::core) fn words(key: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.')
        .filter(move |_| !key.is_empty())
}

#[derive(Default)]
struct Node {
    literal: HashMap<Box<[u8]>, NodeKey>,
    star: Option<NodeKey>,
    hash: Option<NodeKey>,
    /// It was reached through `#`, and so stays active whatever words follow.
    loops: bool,
    destinations: Destinations,
    /// The last step in which it was made active.
    step: u64,
}

impl Node {
    fn child(&self, word: &[u8]) -> Option<NodeKey> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.literal.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<NodeKey>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.literal.insert(word.into(), child),
            (_, None) => _ = self.literal.remove(word),
        }
    }

    fn is_unused(&self) -> bool {
        self.destinations.is_empty()
            && self.literal.is_empty()
            && self.star.is_none()
            && self.hash.is_none()
    }
}

pub(in crate::core) struct Trie {
    nodes: SlotMap<NodeKey, Node>,
    root: NodeKey,
    step: u64,
    active: Vec<NodeKey>,
    next: Vec<NodeKey>,
}

impl Default for Trie {
    fn default() -> Self {
        let mut nodes = SlotMap::with_key();
        Self {
            root: nodes.insert(Node::default()),
            nodes,
            step: 0,
            active: Vec::new(),
            next: Vec::new(),
        }
    }
}

impl Trie {
    pub(super) fn add(&mut self, pattern: &[u8], destination: Destination) {
        let end = words(pattern).fold(self.root, |parent, word| {
            self.nodes[parent].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node {
                    loops: word == b"#",
                    ..Node::default()
                });
                self.nodes[parent].set_child(word, Some(child));
                child
            })
        });
        self.nodes[end].destinations.add(destination);
    }

    pub(super) fn remove(&mut self, pattern: &[u8], destination: Destination) {
        let (mut path, mut node) = (Vec::new(), self.root);
        for word in words(pattern) {
            let Some(child) = self.nodes[node].child(word) else {
                return;
            };
            path.push((std::mem::replace(&mut node, child), word));
        }
        self.nodes[node].destinations.remove(destination);
        while self.nodes[node].is_unused()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes.remove(std::mem::replace(&mut node, parent));
            self.nodes[parent].set_child(word, None);
        }
    }

    pub(super) fn route(&mut self, key: &[u8], routing: u64, out: &mut Vec<Destination>) {
        self.step += 1;
        self.activate(Some(self.root));
        for word in words(key) {
            std::mem::swap(&mut self.active, &mut self.next);
            self.step += 1;
            while let Some(key) = self.active.pop() {
                let node = &self.nodes[key];
                let literal = if node.literal.is_empty() {
                    None
                } else {
                    node.literal.get(word).copied()
                };
                [node.loops.then_some(key), node.star, literal]
                    .into_iter()
                    .for_each(|next| self.activate(next));
            }
        }
        self.next
            .drain(..)
            .for_each(|key| self.nodes[key].destinations.copy_to(routing, out));
    }

    /// Makes a node active for the next word, with the `#` nodes behind it, which may match no word.
    #[inline]
    fn activate(&mut self, mut next: Option<NodeKey>) {
        while let Some(key) = next
            && let node = &mut self.nodes[key]
            && std::mem::replace(&mut node.step, self.step) != self.step
        {
            self.next.push(key);
            next = node.hash;
        }
    }
}

#[cfg(test)]
mod tests {
    use slotmap::KeyData;

    use super::*;
    use crate::core::QueueKey;

    /// The plain matcher: `reached[n]` says whether the pattern so far matches the first `n` words.
    fn matches(pattern: &str, key: &str) -> bool {
        let split = |text: &str| {
            if text.is_empty() {
                Vec::new()
            } else {
                text.split('.').map(str::to_owned).collect()
            }
        };
        let key = split(key);
        let mut reached: Vec<_> = (0..=key.len()).map(|n| n == 0).collect();
        for part in split(pattern) {
            reached = (0..=key.len())
                .map(|n| match part.as_str() {
                    "#" => reached[..=n].contains(&true),
                    part => n > 0 && reached[n - 1] && (part == "*" || part == key[n - 1]),
                })
                .collect();
        }
        reached[key.len()]
    }

    #[test]
    fn the_plain_matcher_follows_the_model() {
        assert!(
            matches("news.sport.#", "news.sport")
                && matches("news.sport.#", "news.sport.basketball")
        );
        assert!(matches("#", "") && matches("news.*.zhang", "news.sport.zhang"));
        assert!(!matches("news.*.zhang", "news.zhang") && !matches("*", "") && !matches("", "a"));
    }

    #[test]
    fn agrees_with_the_plain_matcher_while_bindings_come_and_go() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = |words: &[&str]| {
                (0..random.usize(..6))
                    .map(|_| words[random.usize(..words.len())])
                    .collect::<Vec<_>>()
                    .join(".")
            };
            let destination = |n: u64| Destination::Queue(QueueKey::from(KeyData::from_ffi(n)));
            let mut bound: Vec<_> = (1..=20)
                .map(|n| (text(&["a", "b", "", "*", "#"]), destination(n)))
                .collect();
            let mut trie = Trie::default();
            bound
                .iter()
                .for_each(|(pattern, to)| trie.add(pattern.as_bytes(), *to));
            while let Some((pattern, to)) = bound.pop() {
                trie.remove(pattern.as_bytes(), to);
                for key in [(); 5].map(|()| text(&["a", "b", "c", ""])) {
                    let mut routed = Vec::new();
                    trie.route(key.as_bytes(), trie.step + 1, &mut routed);
                    for (pattern, to) in &bound {
                        assert_eq!(
                            routed.contains(to),
                            matches(pattern, &key),
                            "{pattern:?} on {key:?}"
                        );
                    }
                    assert!(!routed.contains(&to));
                }
            }
            assert_eq!(trie.nodes.len(), 1);
        }
    }
}
