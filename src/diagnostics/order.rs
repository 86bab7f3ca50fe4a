//! The order in which things have been taken, and the cycles in it.
//!
//! Things of two tags are ordered as tags, so one run finds a cycle that other objects could close.
//! Things of one tag are ordered one by one.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use super::ledger::Hold;
use super::site::At;
use super::{CallSite, Thing};
use crate::label::{Kind, Label};

/// Beyond this many, new orders are checked but not remembered.
const EDGES_KEPT: usize = 1 << 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Node(pub Label, Option<u64>);

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.kind, self.1) {
            (_, None) => write!(f, "{}", self.0),
            (Kind::Lock, Some(object)) => write!(f, "{} (object {object:#x})", self.0),
            (_, Some(hash)) => write!(f, "{} (the key with hash {:08x})", self.0, hash as u32),
        }
    }
}

/// A thread asked for `to` while it had `from`.
#[derive(Clone)]
pub(super) struct Edge {
    pub from: Node,
    to: Node,
    building: bool,
    sites: [Option<CallSite>; 2],
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.building { "builds an entry of" } else { "holds" };
        let [held, asked] = self.sites.map(At);
        write!(f, "a thread {verb} {}{held}, and asks for {}{asked}", self.from, self.to)
    }
}

#[derive(Default)]
pub(super) struct Order {
    edges: HashMap<Node, HashMap<Node, Edge>>,
    count: usize,
}

impl Order {
    /// Notes that the holder of `held` asks for `wanted`, and returns the cycle that this closes.
    pub fn add(
        &mut self,
        held: &Hold,
        wanted: &Thing,
        site: Option<CallSite>,
    ) -> Option<Vec<Edge>> {
        let one_tag = held.thing.label == wanted.label;
        let node = |thing: &Thing| Node(thing.label.clone(), one_tag.then_some(thing.item));
        let (from, to) = (node(&held.thing), node(wanted));
        if from == to || self.edges.get(&from).is_some_and(|known| known.contains_key(&to)) {
            return None;
        }
        let edge = Edge {
            from: from.clone(),
            to: to.clone(),
            building: held.is_build,
            sites: [held.site, site],
        };
        let cycle = self.path(&to, &from).map(|back| [vec![edge.clone()], back].concat());
        if self.count < EDGES_KEPT {
            self.count += 1;
            self.edges.entry(from).or_default().insert(to, edge);
        }
        cycle
    }

    /// A shortest path.
    fn path(&self, start: &Node, end: &Node) -> Option<Vec<Edge>> {
        let mut reached_by: HashMap<&Node, &Edge> = HashMap::new();
        let mut frontier = VecDeque::from([start]);
        while !reached_by.contains_key(end) {
            for (next, edge) in self.edges.get(frontier.pop_front()?).into_iter().flatten() {
                if next != start && !reached_by.contains_key(next) {
                    reached_by.insert(next, edge);
                    frontier.push_back(next);
                }
            }
        }
        let backwards =
            std::iter::successors(reached_by.get(end), |edge| reached_by.get(&edge.from));
        let mut path: Vec<_> = backwards.map(|&edge| edge.clone()).collect();
        path.reverse();
        Some(path)
    }
}
