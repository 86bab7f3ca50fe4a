//! Check mode's record of the leases that are out and the builds that are under way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::site::system_thread;
use super::{CallSite, Thing};
use crate::sync::thread_token;

pub(super) type Id = (u64, u64);

pub(super) struct Hold {
    pub thing: Thing,
    pub site: Option<CallSite>,
    pub since: Instant,
    pub system_thread: i32,
    pub is_build: bool,
    thread: u64,
}

pub(super) struct Ledger {
    holds: BTreeMap<Id, Hold>,
    /// The holds that others may wait for, by the thread that took them.
    excluding: BTreeSet<(u64, Id)>,
}

impl Ledger {
    pub const fn new() -> Self {
        Self { holds: BTreeMap::new(), excluding: BTreeSet::new() }
    }

    pub fn enter(
        &mut self,
        id: Id,
        thing: Thing,
        site: Option<CallSite>,
        excludes: bool,
        is_build: bool,
    ) {
        let (thread, since) = (thread_token(), Instant::now());
        if excludes {
            self.excluding.insert((thread, id));
        }
        self.holds.insert(
            id,
            Hold { thing, site, since, system_thread: system_thread(), is_build, thread },
        );
    }

    pub fn leave(&mut self, id: Id) -> Option<Hold> {
        self.holds.remove(&id).inspect(|hold| _ = self.excluding.remove(&(hold.thread, id)))
    }

    pub fn all(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values()
    }

    /// What the calling thread has that others may wait for.
    pub fn own(&self) -> impl Iterator<Item = &Hold> {
        let thread = thread_token();
        self.excluding.range((thread, (0, 0))..(thread + 1, (0, 0))).map(|(_, id)| &self.holds[id])
    }
}
