//! Sleeping until a handle comes back, without missing one and without starving.

use super::Pool;
use super::acquire::{Ask, Purpose};
use super::state::{ContextPool, State};
use crate::slot::Slot;
use crate::sync::MutexGuard;
use crate::wait::{QueueEntry, Wait};

/// What one call remembers between two looks. Dropped, it leaves the queue.
pub(super) struct WaiterState<'a> {
    pool: &'a Pool,
    ask: &'a Ask<'a>,
    entry: QueueEntry,
    /// Every slot that could serve has been told to wake the queue, since the mutex was last taken.
    flagged: bool,
    /// One of them could not promise that.
    must_poll: bool,
    /// The fences in the way have been queried since the last sleep.
    pub has_polled: bool,
    /// Captures hid all of them.
    pub all_hidden: bool,
    /// Since the last sleep, an attempt to destroy withdrawn handles has come to nothing.
    pub reclaimed_nothing: bool,
    /// The leases that the context's handles had served at the last look.
    uses: Option<u64>,
}

impl<'a> WaiterState<'a> {
    pub fn new(pool: &'a Pool, ask: &'a Ask<'a>) -> Self {
        let (entry, uses) = Default::default();
        let [flagged, must_poll, has_polled, all_hidden, reclaimed_nothing] = [false; 5];
        Self {
            pool,
            ask,
            entry,
            flagged,
            must_poll,
            has_polled,
            all_hidden,
            reclaimed_nothing,
            uses,
        }
    }

    /// A capture or a reserve may need what the first waiter cannot use, so neither is held back.
    fn keeps_its_turn(&self) -> bool {
        self.ask.purpose == Purpose::Lease && !self.ask.at.capturing
    }

    pub fn may_look(&self, pool: &ContextPool) -> bool {
        !pool.starving || pool.waiters.is_first(&self.entry) || !self.keeps_its_turn()
    }

    // While the mutex was dropped for either of these, a release may have cleared `WAITERS`. It has
    // to be set again before sleeping, or the next release wakes nobody.

    pub fn note_poll(&mut self, all_hidden: bool) {
        (self.has_polled, self.all_hidden, self.flagged) = (true, all_hidden, false);
    }

    pub fn note_reclaim(&mut self, destroyed_any: bool) {
        (self.reclaimed_nothing, self.flagged) = (!destroyed_any, false);
    }

    /// Returns when the caller should look again. `unsignalled`: what it waits for may come without a
    /// wake-up, as the end of a fence does.
    pub fn sleep(
        &mut self,
        mut guard: MutexGuard<'a, State>,
        unsignalled: bool,
        wait: &mut Wait<'_>,
    ) -> MutexGuard<'a, State> {
        let pool = guard.context_pool(&self.ask.at.stream.context);
        if !std::mem::replace(&mut self.flagged, true) {
            // A handle that came back before its flag was set has woken nobody, so look again.
            self.join(pool);
            return guard;
        }
        (self.flagged, self.has_polled, self.all_hidden, self.reclaimed_nothing) =
            Default::default();
        let polling = match self.pool.is_capped() {
            true if pool.waiters.is_first(&self.entry) => unsignalled || pool.has_graphs(),
            capped => capped && !self.keeps_its_turn(),
        };
        wait.park(
            &self.pool.state,
            guard,
            &self.entry,
            std::mem::take(&mut self.must_poll) | polling,
        )
    }

    /// Joins the queue, and has the slots that could serve wake it.
    fn join(&mut self, pool: &mut ContextPool) {
        let (stream, want) = (self.ask.at.stream.id, self.ask.want);
        if !self.entry.has_joined() {
            pool.waiting.push(stream);
            pool.waiters.join(&mut self.entry);
        }
        if !self.pool.is_capped() {
            self.pool.base.index.pick(self.pool.stream_key(stream, want), |slot| {
                self.must_poll |= !slot.request_wakeup();
                None::<()>
            });
            return;
        }
        if !pool.waiters.is_first(&self.entry) {
            return;
        }
        let uses = pool.handles.values().map(|handle| handle.slot.uses()).sum();
        let before = self.uses.replace(uses);
        pool.starving |= before.is_some_and(|before| before != uses) && self.entry.overtaken();
        let slots = || pool.handles.values().map(|handle| handle.slot);
        slots().for_each(|slot| self.must_poll |= !slot.request_wakeup());
        if pool.starving {
            return slots().for_each(|slot| slot.allow_fast_path(false));
        }
        // A handle that is still fenced is of use to a later waiter on its own stream.
        let is_awaited = |slot: &Slot| {
            pool.waiting.iter().any(|&stream| slot.has_key(self.pool.stream_key(stream, want)))
        };
        if slots().any(|slot| slot.is_idle() && is_awaited(slot)) {
            pool.waiters.wake_all();
        }
    }
}

impl Drop for WaiterState<'_> {
    fn drop(&mut self) {
        if !self.entry.has_joined() {
            return;
        }
        let (mut state, stream) = (self.pool.state.lock(), &self.ask.at.stream);
        let pool = state.context_pool(&stream.context);
        if let Some(position) = pool.waiting.iter().position(|&id| id == stream.id) {
            pool.waiting.swap_remove(position);
        }
        if pool.waiters.leave(&mut self.entry) {
            if std::mem::take(&mut pool.starving) {
                pool.handles.values().for_each(|handle| handle.slot.allow_fast_path(true));
            }
            pool.waiters.wake_first();
        }
    }
}
