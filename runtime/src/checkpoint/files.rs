//! The stored segments that a worker has open, and its way to those that it has not fetched yet.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use parking_lot::Mutex;
use storm_topology::checkpoint::{FileId, Request};

use super::{CheckpointError, Store, fetched};
use crate::engine::plan::Plan;
use crate::state::sorted::{Check, Location, Segment, Sizes, Storage};

type Segments = HashMap<Location, Arc<Segment>>;

pub(crate) struct StateFiles {
    pub storage: Arc<Storage>,
    /// The segments of the last two checkpoints that this worker has loaded or written. One of those
    /// is committed, so a rollback finds its files open, with their indexes and filters.
    recent: Mutex<[Segments; 2]>,
}

impl StateFiles {
    pub fn new(plan: &Plan, store: &Arc<dyn Store>) -> Self {
        let folder = store.staging_dir().into();
        // A thread that outlives the worker must not keep a local folder locked.
        let store = Arc::downgrade(store);
        let fetch = move |file: &FileId, check| {
            let store = store.upgrade().ok_or("the worker has stopped")?;
            let request = Request::Fetch { file: file.clone(), unchecked: check == Check::Skip };
            fetched(block_on(store.request(request))).map_err(CheckpointError::into_cause)
        };
        let limit = (plan.settings.worker_state_limit_mb as usize) << 20;
        Self {
            storage: Storage::new(folder, limit, Sizes::STANDARD, Box::new(fetch)),
            recent: Mutex::default(),
        }
    }

    /// The segment at a location, which has been read from before if that is possible.
    pub(super) fn segment(&self, location: Location, len: u64) -> Arc<Segment> {
        let recent = self.recent.lock();
        let is_same = |it: &&Arc<Segment>| it.len == len && it.is_at(&location);
        match recent.iter().find_map(|segments| segments.get(&location).filter(is_same)) {
            Some(segment) => segment.clone(),
            None => Segment::stored(&self.storage, location, len),
        }
    }

    pub(super) fn remember<'a>(&self, segments: impl Iterator<Item = &'a Arc<Segment>>) {
        let located = segments.filter_map(|it| Some((it.location.lock().clone()?, it.clone())));
        let mut recent = self.recent.lock();
        recent.swap(0, 1);
        recent[0] = located.collect();
    }
}

/// Fetches segments on a thread, in this order. A task that needs one sooner fetches it itself.
pub(super) fn prefetch(segments: Vec<Weak<Segment>>) {
    let fetch_all = move || {
        for segment in segments.iter().filter_map(Weak::upgrade).filter(|it| !it.is_local()) {
            if let Err(error) = segment.fetch(Check::Skip) {
                tracing::warn!("{error}");
            }
        }
    };
    // Without the thread, each file is fetched when it is needed.
    let _ = thread::Builder::new().name("prefetch".into()).spawn(fetch_all);
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
