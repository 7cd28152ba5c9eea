//! Xids, which reach a process as readiness of a file and then an ioctl that fetches each one.

use std::collections::VecDeque;
use std::sync::{Mutex, Once};
use std::time::Duration;

use crate::out::Out;
use crate::scenario::Scenario;
use crate::status;

/// The notifier for a channel error, which carries the Xid.
const RC_ERROR: u32 = 37;
/// The bits above these are flags.
const NOTIFIER_BITS: u32 = 0xffff;

const WATCH_INTERVAL: Duration = Duration::from_millis(20);

struct Listener {
    slot: u32,
    handle: u32,
    file: i32,
    /// How many of its GPU's Xids it has been told of, or came too late for.
    seen: usize,
    waiting: VecDeque<u32>,
}

static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

/// A regular file is always ready, so an event counter takes its descriptor. Each read takes one.
pub fn make_waitable(file: i32) {
    // SAFETY: these calls take only descriptors, and the caller has given its own over to events.
    unsafe {
        let counter = libc::eventfd(0, libc::EFD_SEMAPHORE | libc::EFD_NONBLOCK);
        libc::dup3(counter, file, libc::O_CLOEXEC);
        libc::close(counter);
    }
}

/// Starts telling an event object of its GPU's Xids, if those are what it asks for.
pub fn listen(slot: u32, handle: u32, parameters: Out) {
    const NOTIFIER_OFFSET: usize = 12;
    const FILE_OFFSET: usize = 16;
    static WATCHING: Once = Once::new();
    if parameters.get::<u32>(NOTIFIER_OFFSET) & NOTIFIER_BITS != RC_ERROR {
        return;
    }
    let listener = Listener {
        slot,
        handle,
        file: parameters.get(FILE_OFFSET),
        seen: xids_of(slot, &Scenario::current()).len(),
        waiting: VecDeque::new(),
    };
    LISTENERS.lock().unwrap().push(listener);
    WATCHING.call_once(|| {
        std::thread::spawn(watch_scenario);
    });
}

fn xids_of(slot: u32, scenario: &Scenario) -> &[u64] {
    scenario.gpu_in(slot).map_or(&[], |gpu| &gpu.xids)
}

fn watch_scenario() {
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        let scenario = Scenario::current();
        for listener in LISTENERS.lock().unwrap().iter_mut() {
            listener.announce_new_xids(&scenario);
        }
    }
}

impl Listener {
    fn announce_new_xids(&mut self, scenario: &Scenario) {
        let xids = xids_of(self.slot, scenario);
        for code in xids.iter().skip(self.seen) {
            self.waiting.push_back(*code as u32);
            // SAFETY: the call takes only a descriptor and a number.
            unsafe { libc::eventfd_write(self.file, 1) };
        }
        self.seen = xids.len();
    }

    fn has_xid_waiting_on(&self, file: i32) -> bool {
        self.file == file && !self.waiting.is_empty()
    }
}

/// Hands over the next Xid that waits on a file, and gives the status.
pub fn deliver(file: i32, argument: Out) -> u32 {
    const EVENT_POINTER_OFFSET: usize = 0;
    const HAS_MORE_OFFSET: usize = 8;
    let mut listeners = LISTENERS.lock().unwrap();
    let mut candidates = listeners.iter_mut();
    let Some(listener) = candidates.find(|listener| listener.has_xid_waiting_on(file)) else {
        return status::NOT_FOUND;
    };
    let xid = listener.waiting.pop_front().unwrap();
    // SAFETY: the call writes one number, and there is room for it.
    unsafe { libc::eventfd_read(file, &mut 0) };
    let event: Out = argument.get(EVENT_POINTER_OFFSET);
    event.put(0, [listener.handle, RC_ERROR, xid]);

    let has_more = listeners.iter().any(|other| other.has_xid_waiting_on(file));
    argument.put(HAS_MORE_OFFSET, u32::from(has_more));
    status::OK
}
