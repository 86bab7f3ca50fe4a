//! Events, and the relay that lets one outlive a per-thread stream.
//!
//! A HIP event must not be used once its stream is gone, and a per-thread stream goes with its
//! thread, unannounced. So a stream of the library's own waits for such an event and records a
//! second one, which is the only one that is looked at afterwards.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::vendor::Vendor;
use super::{Gpu, api};
use crate::backend::loader::call;
use crate::backend::{Event, Raw, StreamInfo};
use crate::error::Result;
use crate::sync::Mutex;

/// The relay streams, by the thread and context that they serve. Each lives as long as its events.
pub(super) type Relays = Mutex<HashMap<(u64, u64), Weak<Raw>>>;

/// What an `Event` of a relayed stream points to. A handle is 0 until it has been made.
#[derive(Default)]
struct Relayed {
    relay: Option<Arc<Raw>>,
    on_origin: Raw,
    on_relay: Raw,
}

impl<V: Vendor> Gpu<V> {
    fn is_relayed(&self, stream: &StreamInfo) -> bool {
        stream.handle == api::PER_THREAD && self.rules.needs_live_stream
    }

    /// The driver's event that tells when `event` has ended, or `None` if a capture hides it.
    pub(super) fn visible(&self, origin: &StreamInfo, event: Event) -> Result<Option<Raw>> {
        if self.is_relayed(origin) {
            // SAFETY: `record_event` made the box, and the core holds the event.
            return Ok(Some(unsafe { (*(event.0 as *const Relayed)).on_relay }));
        }
        let hidden = self.rules.needs_running_stream
            && origin.handle != api::LEGACY
            && self.is_capturing(origin.handle)?;
        Ok((!hidden).then_some(event.0))
    }

    pub(super) fn record_event(&self, stream: &StreamInfo, spare: Option<Event>) -> Result<Event> {
        let mut event = spare.unwrap_or(Event(0));
        let recorded = if self.is_relayed(stream) {
            if spare.is_none() {
                event.0 = Box::into_raw(Box::<Relayed>::default()) as Raw;
            }
            // SAFETY: this function made the box, and the core shares no spare event.
            self.record_relayed(stream, unsafe { &mut *(event.0 as *mut Relayed) })
        } else {
            self.record_directly(stream, &mut event.0)
        };
        recorded.map(|()| event).inspect_err(|_| self.dispose(stream, event))
    }

    fn record_directly(&self, stream: &StreamInfo, event: &mut Raw) -> Result<()> {
        self.create_if_missing(stream, event)?;
        // SAFETY: the stream is alive, and the event is of its context and not pending.
        self.on_stream(stream, |handle| unsafe { call!(self.api.event_record, *event, handle) })
    }

    fn record_relayed(&self, stream: &StreamInfo, pair: &mut Relayed) -> Result<()> {
        let relay = match &pair.relay {
            Some(relay) => **relay,
            None => **pair.relay.insert(self.relay(stream)?),
        };
        self.create_if_missing(stream, &mut pair.on_relay)?;
        self.record_directly(stream, &mut pair.on_origin)?;
        // SAFETY: the pair keeps the relay alive, and its first event has only just been recorded.
        unsafe {
            call!(self.api.stream_wait_event, relay, pair.on_origin, 0)?;
            call!(self.api.event_record, pair.on_relay, relay)
        }
    }

    fn create_if_missing(&self, stream: &StreamInfo, event: &mut Raw) -> Result<()> {
        if *event == 0 {
            *event =
                self.create(&stream.context, self.api.event_create, api::EVENT_DISABLE_TIMING)?;
        }
        Ok(())
    }

    fn relay(&self, stream: &StreamInfo) -> Result<Arc<Raw>> {
        let key = (stream.thread, stream.context.id);
        if let Some(relay) = self.relays.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(relay);
        }
        let relay =
            self.create(&stream.context, self.api.stream_create, api::STREAM_NON_BLOCKING)?;
        let relay = Arc::new(relay);
        self.relays.lock().insert(key, Arc::downgrade(&relay));
        Ok(relay)
    }

    /// The driver puts off freeing an event or stream that is still busy.
    pub(super) fn dispose(&self, origin: &StreamInfo, event: Event) {
        let destroy = |function: super::Destroy, handle: Raw| {
            // SAFETY: the handle is the library's own, and is not used again.
            let call = || unsafe { call!(function, handle) };
            if handle != 0 && self.entering_if_asked(&origin.context, call).is_err() {
                self.vendor.clear_error();
            }
        };
        if !self.is_relayed(origin) {
            return destroy(self.api.event_destroy, event.0);
        }
        // SAFETY: `record_event` made the box, and each event is disposed of once.
        let pair = unsafe { Box::from_raw(event.0 as *mut Relayed) };
        destroy(self.api.event_destroy, pair.on_origin);
        destroy(self.api.event_destroy, pair.on_relay);
        if let Some(relay) = pair.relay.and_then(Arc::into_inner) {
            self.relays.lock().retain(|_, relay| relay.strong_count() > 0);
            destroy(self.api.stream_destroy, relay);
        }
    }
}
