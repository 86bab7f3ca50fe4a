//! Event pools that grow, and events that are reset only once no list will look at them.
//!
//! A list reads an event when it reaches the wait, so a reset before then would hang it. Each wait
//! therefore signals a guard event, and the awaited one rests until its guards have been signalled.

use std::collections::{HashMap, VecDeque};

use super::{LevelZero, api};
use crate::backend::Raw;
use crate::backend::loader::call;
use crate::error::Result;

const FIRST_POOL: u32 = 32;
const LARGEST_POOL: u32 = 4096;
/// How many resting events are looked at before a new one is made.
const LOOKS: usize = 2;

/// Everything that has been created.
#[derive(Default)]
pub(super) struct Pools {
    pools: Vec<Raw>,
    events: Vec<Raw>,
    /// The size of the last pool, and how much of it is taken.
    size: u32,
    taken: u32,
}

#[derive(Default)]
pub(super) struct Stock {
    /// Signalled or never used, and free for a reset.
    spent: Vec<Raw>,
    /// What has to be signalled before each event is reset. An event whose query has failed, and
    /// which may yet be signalled, guards itself.
    guards: HashMap<Raw, Vec<Raw>>,
    /// Given back, but still guarded. Oldest first.
    resting: VecDeque<Raw>,
}

impl LevelZero {
    /// An event that is not signalled.
    pub(super) fn take_event(&self) -> Result<Raw> {
        if self.stock.lock().spent.is_empty() {
            (0..LOOKS).for_each(|_| self.look_at_oldest_resting());
        }
        let Some(event) = self.stock.lock().spent.pop() else { return self.create_event() };
        // SAFETY: no list and no thread uses a spent event.
        unsafe { call!(self.api.zeEventHostReset, event) }
            .inspect_err(|_| self.give_back(event))?;
        Ok(event)
    }

    pub(super) fn give_back(&self, event: Raw) {
        let mut stock = self.stock.lock();
        if stock.guards.contains_key(&event) {
            stock.resting.push_back(event)
        } else {
            stock.spent.push(event)
        }
    }

    pub(super) fn guard(&self, event: Raw, guard: Raw) {
        let mut stock = self.stock.lock();
        let guards = stock.guards.entry(event).or_default();
        if !guards.contains(&guard) {
            guards.push(guard);
        }
    }

    fn look_at_oldest_resting(&self) {
        let mut stock = self.stock.lock();
        let Some(event) = stock.resting.pop_front() else { return };
        let mut guards = stock.guards.remove(&event).unwrap_or_default();
        drop(stock);
        // SAFETY: nothing else refers to a resting event's guards.
        let signalled =
            |guard: &mut Raw| unsafe { (self.api.zeEventQueryStatus.call)(*guard) } == 0;
        let passed: Vec<_> =
            guards.extract_if(.., signalled).filter(|&guard| guard != event).collect();
        self.stock.lock().spent.extend(passed);
        guards.into_iter().for_each(|guard| self.guard(event, guard));
        self.give_back(event);
    }

    /// The lock is the serialisation that `zeEventCreate` asks for. Neither call waits for work.
    fn create_event(&self) -> Result<Raw> {
        let pools = &mut *self.pools.lock();
        if pools.taken == pools.size {
            let (size, mut pool) = ((pools.size * 2).clamp(FIRST_POOL, LARGEST_POOL), 0);
            let (context, device) = (self.context.handle, &self.context.device);
            // SAFETY: the opener keeps the context and device alive, and the result is writable.
            unsafe {
                call!(
                    self.api.zeEventPoolCreate,
                    context,
                    &api::event_pool(size),
                    1,
                    device,
                    &mut pool
                )
            }?;
            pools.pools.push(pool);
            (pools.size, pools.taken) = (size, 0);
        }
        let (pool, mut event) = (pools.pools[pools.pools.len() - 1], 0);
        // SAFETY: the index is free, and the result is writable.
        unsafe { call!(self.api.zeEventCreate, pool, &api::event(pools.taken), &mut event) }?;
        pools.taken += 1;
        pools.events.push(event);
        Ok(event)
    }

    /// Destroys events and pools that the core has given back, once every list is past them.
    pub(super) fn destroy_all(&self, pools: Pools, stock: Stock) {
        // SAFETY: nothing else refers to any of these. A failure here means a lost device.
        unsafe {
            for &guard in stock.guards.values().flatten() {
                (self.api.zeEventHostSynchronize.call)(guard, api::FOREVER);
            }
            pools.events.into_iter().for_each(|event| _ = (self.api.zeEventDestroy.call)(event));
            pools.pools.into_iter().for_each(|pool| _ = (self.api.zeEventPoolDestroy.call)(pool));
        }
    }
}
