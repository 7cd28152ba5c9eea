//! What happens to every call on a GPU: it is counted, and it meets the scenario's faults.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use gputopo_standin_driver::scenario::{self, Gpu, Scenario};

use super::status::{GPU_LOST, UNKNOWN_ERROR};

/// Names a GPU or a MIG slice. Its lowest byte is the slot plus one, so that it is never null. The
/// next is zero for a whole GPU, and for a slice is its place plus one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub fn of_gpu(slot: u32) -> Self {
        Self(slot as usize + 1)
    }

    pub fn of_slice(slot: u32, place: u32) -> Self {
        Self((place as usize + 1) << u8::BITS | Self::of_gpu(slot).0)
    }

    pub fn slot(self) -> u32 {
        u32::from(self.0 as u8).wrapping_sub(1)
    }

    fn mig_place(self) -> Option<u32> {
        (self.0 as u32 >> u8::BITS).checked_sub(1)
    }
}

/// A call that has reached a working GPU.
pub struct Call<'a> {
    pub scenario: &'a Scenario,
    pub gpu: &'a Gpu,
    pub slot: u32,
    /// `None` for a call on the whole GPU.
    pub mig_place: Option<u32>,
}

/// Gives the status of `answer`, unless the scenario has a fault for this GPU or this function.
pub fn on_gpu(function: &str, handle: Handle, answer: impl FnOnce(Call) -> u32) -> u32 {
    count_call();
    let scenario = Scenario::current();
    if scenario.crash {
        crash();
    }
    let Some(gpu) = scenario.gpu_in(handle.slot()) else {
        return GPU_LOST;
    };
    gpu.hang_if_told_to();
    if gpu.failing.iter().any(|name| name == function) {
        return UNKNOWN_ERROR;
    }
    if gpu.lost {
        return GPU_LOST;
    }
    answer(Call {
        scenario: &scenario,
        gpu,
        slot: handle.slot(),
        mig_place: handle.mig_place(),
    })
}

/// Adds a byte to the file by which tests count calls.
fn count_call() {
    static CALLS: LazyLock<File> = LazyLock::new(|| {
        let path = scenario::path().with_extension("calls");
        let file = File::options().create(true).append(true).open(path);
        file.unwrap()
    });
    (&*CALLS).write_all(b".").unwrap();
}

fn crash() {
    // SAFETY: these calls take only numbers. The first removes Rust's own handler.
    unsafe {
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
}

/// Exports functions whose first parameter is a device. Each body gets a `Call` in its place, and
/// gives the status.
macro_rules! device_functions {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($call:ident, $($parameter:ident: $type:ty),*) $body:block
    )*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(handle: $crate::nvml::call::Handle, $($parameter: $type),*) -> u32 {
            $crate::nvml::call::on_gpu(stringify!($name), handle, |$call| $body)
        }
    )*};
}
pub(super) use device_functions;
