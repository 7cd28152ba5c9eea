//! Xids, which reach a process as readiness of a file and then an ioctl that fetches each one.

use std::collections::VecDeque;
use std::sync::{Mutex, Once};
use std::time::Duration;

use crate::scenario::Scenario;
use crate::{Out, status};

/// The notifier for a channel error, which carries the Xid.
const RC_ERROR: u32 = 37;
/// The bits above these are flags.
const NOTIFIER_BITS: u32 = 0xffff;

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
    unsafe {
        let counter = libc::eventfd(0, libc::EFD_SEMAPHORE | libc::EFD_NONBLOCK);
        libc::dup3(counter, file, libc::O_CLOEXEC);
        libc::close(counter);
    }
}

pub fn listen(slot: u32, handle: u32, parameters: Out) {
    static WATCHING: Once = Once::new();
    if parameters.get::<u32>(12) & NOTIFIER_BITS != RC_ERROR {
        return;
    }
    let seen = Scenario::current()
        .gpu_in(slot)
        .map_or(0, |gpu| gpu.xids.len());
    let listener = Listener {
        slot,
        handle,
        file: parameters.get(16),
        seen,
        waiting: VecDeque::new(),
    };
    LISTENERS.lock().unwrap().push(listener);
    WATCHING.call_once(|| drop(std::thread::spawn(watch_scenario)));
}

fn watch_scenario() {
    loop {
        std::thread::sleep(Duration::from_millis(20));
        let scenario = Scenario::current();
        for listener in LISTENERS.lock().unwrap().iter_mut() {
            let xids = scenario
                .gpu_in(listener.slot)
                .map_or(&[][..], |gpu| &gpu.xids);
            for code in xids.iter().skip(listener.seen) {
                listener.waiting.push_back(*code as u32);
                unsafe { libc::eventfd_write(listener.file, 1) };
            }
            listener.seen = xids.len();
        }
    }
}

pub fn deliver(file: i32, argument: Out) -> u32 {
    let mut listeners = LISTENERS.lock().unwrap();
    let mut on_file = listeners
        .iter_mut()
        .filter(|listener| listener.file == file);
    let next = on_file
        .find_map(|listener| Some([listener.handle, RC_ERROR, listener.waiting.pop_front()?]));
    let Some(event) = next else {
        return status::NOT_FOUND;
    };
    unsafe { libc::eventfd_read(file, &mut 0) };
    argument.get::<Out>(0).put(0, event);
    let has_more = listeners
        .iter()
        .any(|other| other.file == file && !other.waiting.is_empty());
    argument.put(8, u32::from(has_more))
}
