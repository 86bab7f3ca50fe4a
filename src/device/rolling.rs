//! A fence that one slot keeps to itself, and moves forward at each release: see `slot/rolling.rs`.

use super::{Fence, Stream};
use crate::backend::{Event, Progress, Raw, Rolling};
use crate::error::Result;
use crate::sync::Arc;

/// It fits in one atomic word. With `Rolling::SameEvent` it is an event that the stream's timeline
/// does not know of. With `Rolling::NextEvent` it is a number on that timeline.
#[derive(Clone, Copy)]
pub struct RollingFence(pub u64);

impl Stream {
    pub fn fences_roll(&self) -> bool {
        self.context.capabilities.rolling != Rolling::Never && !self.is_cpu()
    }

    fn rolls_one_event(&self) -> bool {
        self.context.capabilities.rolling == Rolling::SameEvent
    }
}

impl RollingFence {
    #[inline(always)]
    fn event(self) -> Event {
        Event(self.0 as Raw)
    }

    /// Marks the work so far. With `None` the release has to go the ordinary way, as in a capture or
    /// after a reset that has been noticed.
    pub fn start(stream: &Stream) -> Result<Option<Self>> {
        // It will stand for the slot's earlier fences on this record, so they must be this stream's.
        if stream.context.is_gone() || stream.capture_id()?.is_some() || !stream.confirm()? {
            return Ok(None);
        }
        let fence = match stream.rolls_one_event() {
            true => stream.record_apart()?.0 as u64,
            false => stream.record(0)?,
        };
        Ok(Some(Self(fence)))
    }

    /// The fence that takes this one's place. Without one, as for `start`, this one is unchanged.
    #[inline(always)]
    pub fn roll(self, stream: &Stream) -> Result<Option<Self>> {
        if stream.context.is_gone() {
            return Ok(None);
        }
        if let Some(shortcut) = &stream.context.capabilities.shortcut
            && let Some(recorded) = shortcut.record_again(stream.info.handle, self.event())
        {
            return Ok(recorded.then_some(self));
        }
        self.roll_through_driver(stream)
    }

    #[inline(never)]
    fn roll_through_driver(self, stream: &Stream) -> Result<Option<Self>> {
        if stream.rolls_one_event() {
            return Ok(stream.driver().record_again(&stream.info, self.event()).then_some(self));
        }
        // A failure is kept for the next holder.
        if stream.timeline.failure(self.0..=self.0).is_some() {
            return Ok(None);
        }
        // A retire that has drained the stream already must not close it over a new event.
        stream.note_use();
        Self::start(stream)
    }

    /// Asks the driver whether its work has ended well.
    pub fn is_done(self, stream: &Stream) -> bool {
        if stream.context.is_gone() {
            return false;
        }
        if stream.rolls_one_event() {
            return stream.driver().query(&stream.info, self.event()) == Progress::Done;
        }
        stream.advance_to(self.0);
        stream.timeline.ended_below() > self.0 && stream.timeline.failure(self.0..=self.0).is_none()
    }

    /// Makes an ordinary fence of it. It calls no driver.
    pub fn stop(self, stream: &Arc<Stream>) -> Fence {
        let adopt = || stream.timeline.adopt(self.event());
        let number = if stream.rolls_one_event() { adopt() } else { self.0 };
        Fence::of(stream, number..=number)
    }
}
