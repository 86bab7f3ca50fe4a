//! Getting one block: the loop that polls, chooses, allocates, frees and waits.

use std::time::{Duration, Instant};

use super::choice::{Depth, Polled, Request, Step};
use super::free_list::Span;
use super::sizes::LARGE_BLOCK;
use super::{Staging, State};
use crate::device::{Located, Reach};
use crate::error::{Error, Result, Status};
use crate::resource::{Memory, Resource, STREAMS_PER_POLL, Scope, Streams};
use crate::slot::Locked;
use crate::sync::MutexGuard;
use crate::wait::{QueueEntry, Wait};

/// The streams that are asked before a chunk is allocated, which costs far more than that.
const STREAMS_BEFORE_GROWTH: usize = 64;
/// How long a call with no timeout waits for nothing but graphs. A driver tells of a graph's end
/// some time after it was destroyed, and another thread may be about to destroy one.
const PATIENCE_WITH_GRAPHS: Duration = Duration::from_secs(2);

type Guard<'a> = MutexGuard<'a, State>;

/// Whether a chunk is worth a second try, and the frees that it takes to find memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Essential,
    Optional,
}

impl Staging {
    /// A new block, with the mutex held.
    pub(super) fn find_bytes(
        &self,
        request: Request<'_>,
        wait: &mut Wait<'_>,
    ) -> Result<(Guard<'_>, Span)> {
        let Request { size, at, .. } = request;
        let context = &at.stream.context;
        // Declared before the mutex's guard, so that a panic releases the mutex first.
        let mut entry = scopeguard::guard(QueueEntry::default(), |mut entry| {
            if entry.has_joined() {
                self.state.lock().waiters.leave(&mut entry);
            }
        });
        let mut state = self.state.lock();
        if let Some(chunk) = self.chunk_for_a_run(&mut state, size, at) {
            let grown = self.grow(state, chunk, request, Need::Optional, wait);
            if grown.is_ok() {
                return grown;
            }
            state = self.state.lock();
        }
        if size < LARGE_BLOCK
            && !state.must_yield(&entry, context)
            && let heap = self.heap(&mut state, context)
            && !heap.released.poll_is_due
            && let Some(span) = request.carve(heap)
        {
            return Ok((state, span));
        }
        let (mut may_free, mut depth, mut stranded_since) = (true, Depth::Few, None);
        loop {
            // A capture cannot wait for blocks that its own graph holds, so it never queues.
            let has_turn = |state: &State| at.capturing || !state.must_yield(&entry, context);
            let mut polled = None;
            if has_turn(&state) {
                let (guard, learnt) = self.poll(state, at, depth);
                (state, polled) = (guard, Some(learnt));
            }
            let polled = polled.filter(|_| has_turn(&state));
            let step = polled.map(|polled| self.choose(&mut state, request, polled, may_free));
            depth = Depth::Few;
            match step.transpose()? {
                Some(Step::Carved(span)) => {
                    state.waiters.leave(&mut entry);
                    return Ok((state, span));
                }
                Some(Step::Poll(deeper)) => {
                    depth = deeper;
                    continue;
                }
                Some(Step::Grow { chunk, block }) => {
                    state.waiters.leave(&mut entry);
                    return self.grow(
                        state,
                        chunk,
                        Request { size: block, ..request },
                        Need::Essential,
                        wait,
                    );
                }
                Some(Step::Free) => {
                    // In the queue, so that nobody else gets the room.
                    state.waiters.join(&mut entry, context.serial, size);
                    drop(state);
                    let resource: &dyn Resource = self;
                    may_free = resource.reclaim(Scope::All, Reach::Acquire(at), wait);
                    state = self.state.lock();
                    continue;
                }
                Some(Step::WaitForGraphs) => {
                    let waited = stranded_since.get_or_insert_with(Instant::now).elapsed();
                    match wait.remaining() {
                        Some(Duration::ZERO) => return Err(state.blame_graphs(Status::Timeout)),
                        None if waited >= PATIENCE_WITH_GRAPHS => {
                            return Err(state.blame_graphs(Status::OutOfMemory));
                        }
                        // Out of the queue: nothing that the others could take would help it.
                        _ => state.waiters.leave(&mut entry),
                    }
                    state = self.pause(state, wait);
                    continue;
                }
                Some(Step::Wait) if !may_free => {
                    let waited = stranded_since.get_or_insert_with(Instant::now).elapsed();
                    self.check_freeable(&state, polled, waited, wait)?
                }
                Some(Step::Wait) | None => {}
            }
            wait.check("blocks to come back, since max_bytes are in use")?;
            if at.capturing {
                state = self.pause(state, wait);
                continue;
            }
            state.waiters.join(&mut entry, context.serial, size);
            // No fence, graph or run sends a signal when it ends.
            let polling = state.waiters.ahead_of(&entry).all(|w| w.context != context.serial)
                && (polled.is_none()
                    || !may_free
                    || state.awaits_the_device()
                    || !state.runs.is_empty());
            state = wait.park(&self.state, state, &entry, polling);
            may_free = true;
        }
    }

    fn pause<'a>(&'a self, state: Guard<'a>, wait: &mut Wait<'_>) -> Guard<'a> {
        drop(state);
        wait.backoff();
        self.state.lock()
    }

    /// Fails if nothing would make room but a synchronise or a free that this call has not been
    /// able to make, in the time that it has `waited`.
    fn check_freeable(
        &self,
        state: &State,
        polled: Option<Polled>,
        waited: Duration,
        wait: &Wait<'_>,
    ) -> Result<()> {
        wait.check("the device to be done with the chunks that take up max_bytes")?;
        let [finished, unfenced] = self.base.queue.has_settled(Scope::All);
        // The capture may be this thread's own, which would never end.
        let endless = wait.remaining().is_none() && waited >= PATIENCE_WITH_GRAPHS;
        if finished && endless && !self.base.backend.streams.capabilities.address_is_identity {
            return Err(Error::new(
                Status::Capturing,
                "max_bytes are taken up by chunks that cannot be freed while a blocking stream is \
                 being captured; end that capture first, or raise max_bytes",
            ));
        }
        let pollable = self.base.backend.streams.capabilities.holds_streams;
        if unfenced && !pollable && !polled.is_some_and(|p| p.visible) && !state.has_leases() {
            return Err(Error::new(
                Status::OutOfMemory,
                "max_bytes are taken up by blocks whose work left no fence, and only a synchronise \
                 of their context can tell that it has ended; call gpulease_trim outside any capture",
            ));
        }
        Ok(())
    }

    /// Asks streams that blocks wait for how far they have come, and takes those blocks back.
    fn poll<'a>(&'a self, mut state: Guard<'a>, at: &Located, depth: Depth) -> (Guard<'a>, Polled) {
        let (mut streams, mut polled) = (Streams::new(), Polled::new(depth));
        let own = at.stream.context.serial;
        if depth == Depth::All {
            let (locked, state) = Locked::split(&mut state);
            state.drop_runs(&self.base, locked, |_| true);
            for heap in state.heaps.values_mut() {
                heap.recall_from_graphs();
                streams.extend(heap.released.next_awaited(usize::MAX));
            }
        } else {
            let alone = state.heaps.keys().all(|&serial| serial == own) && state.runs.is_empty();
            let heap = self.heap(&mut state, &at.stream.context);
            heap.recall_from_graphs();
            let limit =
                if depth == Depth::Few { STREAMS_PER_POLL - 1 } else { STREAMS_BEFORE_GROWTH };
            let whole = heap.released.streams() <= limit;
            streams = heap.released.next_awaited(limit);
            if whole {
                polled.depth = if alone { Depth::All } else { Depth::Many };
            } else if heap.released.awaits(&at.stream) {
                // However many others are stalled, the caller's own blocks come back.
                streams.push((*at.stream).clone());
            }
        }
        if streams.is_empty() {
            return (state, polled);
        }
        drop(state);
        for stream in &streams {
            *if stream.poll() { &mut polled.hidden } else { &mut polled.visible } = true;
        }
        let mut state = self.state.lock();
        let asked = if depth == Depth::All { 0..=u64::MAX } else { own..=own };
        for (_, heap) in state.heaps.range_mut(asked) {
            streams.iter().for_each(|stream| heap.reclaim(stream));
        }
        (state, polled)
    }

    /// Allocates a chunk of `size`, for which the bound has room, and returns a block at its start.
    fn grow(
        &self,
        mut state: Guard<'_>,
        size: usize,
        Request { size: block, at, .. }: Request<'_>,
        need: Need,
        wait: &mut Wait<'_>,
    ) -> Result<(Guard<'_>, Span)> {
        let (context, started) = (&at.stream.context, Instant::now());
        state.committed += size;
        self.heap(&mut state, context).growing += 1;
        drop(state);
        let finish = |state: &mut State, allocated: usize| {
            state.committed -= size - allocated;
            self.heap(state, context).growing -= 1;
            state.waiters.wake();
        };
        let unwinding = scopeguard::guard_on_unwind((), |()| finish(&mut self.state.lock(), 0));
        wait.end();
        let allocate = |size| context.driver.alloc_pinned(&context.info, size);
        let mut allocated = allocate(size);
        let mut spare = None;
        if allocated.is_err() && need == Need::Essential {
            // Bytes of another tier are better than what it takes to find memory: frees.
            spare = self.heap(&mut self.state.lock(), context).carve_anywhere(block);
            let (backend, mut first) =
                (self.base.backend, (size == block).then(|| allocated.clone()));
            let mut attempt = || first.take().unwrap_or_else(|| allocate(block));
            if spare.is_none() {
                allocated = match at.capturing || self.never_frees {
                    true => attempt(),
                    false => backend.with_memory(Memory::Pinned, Some(at), wait, attempt),
                };
            }
        }
        self.base.meter.created(started.elapsed(), allocated.is_ok());
        drop(unwinding);

        let mut state = self.state.lock();
        finish(&mut state, allocated.as_ref().map_or(0, |pinned| pinned.size));
        let heap = self.heap(&mut state, context);
        let span = match allocated {
            Ok(pinned) => {
                self.base.meter.add_bytes(pinned.size);
                self.base.meter.missed();
                heap.add(pinned, block)
            }
            Err(error) => spare.or_else(|| heap.carve_anywhere(block)).ok_or(error)?,
        };
        Ok((state, span))
    }
}
