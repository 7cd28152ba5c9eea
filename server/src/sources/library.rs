//! A vendor's C library, loaded at run time. Each function is looked up when it is called, so a
//! library that lacks one still serves for the rest.
#![allow(unsafe_code)]

use gputopo_proto::v1::Problem;
use libloading::Symbol;

const SUCCESS: u32 = 0;

/// Why a call gave no answer.
pub enum Failure {
    /// The library has no such function.
    Missing(libloading::Error),
    /// The function returned this status, whose meaning is the vendor's own.
    Status(u32),
}

/// Puts the failure of the named function into words.
pub type Explain = fn(function: &str, Failure) -> Problem;

pub struct Library {
    loaded: libloading::Library,
    explain: Explain,
}

impl Library {
    pub fn load(path: &str, explain: Explain) -> Result<Self, libloading::Error> {
        // SAFETY: we trust the vendor's initialisers, in a process that does nothing else.
        let loaded = unsafe { libloading::Library::new(path) }?;
        Ok(Self { loaded, explain })
    }

    /// Looks a function up.
    ///
    /// # Safety
    /// `Function` must be the type that the vendor's header declares for it.
    pub unsafe fn function<Function>(&self, name: &str) -> Result<Symbol<'_, Function>, Problem> {
        // SAFETY: the caller vouches for the type.
        let found = unsafe { self.loaded.get(name.as_bytes()) };
        found.map_err(|error| (self.explain)(name, Failure::Missing(error)))
    }

    /// Turns the status that a function returned into a result.
    pub fn check(&self, function: &str, status: u32) -> Result<(), Problem> {
        match status {
            SUCCESS => Ok(()),
            _ => Err((self.explain)(function, Failure::Status(status))),
        }
    }
}

/// Calls a function that returns a status, as in `call!(library, cuInit(0 => u32))`. Each argument
/// is followed by the type of its parameter.
///
/// It needs an `unsafe` block: the types must be those in the vendor's header, and each pointer
/// must lead to as much memory as the function uses.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr => $type:ty),* $(,)?)) => {{
        let name = stringify!($function);
        $library
            .function::<unsafe extern "C" fn($($type),*) -> u32>(name)
            .and_then(|function| $library.check(name, function($($argument),*)))
    }};
}
pub(crate) use call;
