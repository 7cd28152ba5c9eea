//! The file functions that NVML calls. They lead it to the made-up tree in place of the machine's
//! own `/sys`, `/proc` and `/dev`, and never let it change the real ones.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use crate::scenario::Scenario;
use crate::{machine, tree};

/// The tree stands for every path that begins with one of these.
const REDIRECTED: &[&str] = &[
    "/dev/char",
    "/dev/nvidia",
    "/proc/devices",
    "/proc/driver/nvidia",
    "/proc/modules",
    "/proc/self/cgroup",
    "/proc/self/cpuset",
    "/proc/sys/kernel/modprobe",
    "/sbin/modprobe",
    "/sys/bus",
    "/sys/class",
    "/sys/devices",
    "/sys/module",
    "/usr/bin/nvidia-modprobe",
    "/var/run/nvidia",
    "/run/nvidia",
];

const NVIDIA_MAJOR: u32 = 195;
const CONTROL_MINOR: u32 = 255;

type Path = *const c_char;

/// `None` for a null pointer. The bytes last as long as the call that was given the path.
fn bytes_of<'call>(path: Path) -> Option<&'call [u8]> {
    // SAFETY: a path that is not null is a C string.
    Some(unsafe { CStr::from_ptr(path.as_ref()?) }.to_bytes())
}

/// The path within the tree, if it is one that the tree stands for.
fn redirected(path: Path) -> Option<CString> {
    let path = bytes_of(path)?;
    let mut prefixes = REDIRECTED.iter();
    if !prefixes.any(|prefix| path.starts_with(prefix.as_bytes())) {
        return None;
    }
    let root = tree::root()?.as_os_str().as_bytes();
    CString::new([root, path].concat()).ok()
}

/// The minor number of `dev/nvidiactl` or `dev/nvidiaN`, in any tree.
fn device_minor(path: Path) -> Option<u32> {
    let path = str::from_utf8(bytes_of(path)?).ok()?;
    let (_, suffix) = path.rsplit_once("/dev/nvidia")?;
    match suffix {
        "ctl" => Some(CONTROL_MINOR),
        number => number.parse().ok(),
    }
}

/// Whether a device cgroup would refuse this file.
fn is_denied(path: Path) -> bool {
    let Some(minor) = device_minor(path) else {
        return false;
    };
    Scenario::current()
        .gpus_by_slot()
        .any(|(slot, gpu)| gpu.denied && machine::minor(slot) == minor)
}

/// Fails as a function of libc does.
fn fail(errno: c_int) -> c_int {
    // SAFETY: libc gives the address of this thread's own `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

/// Defines functions that call libc's own with one path redirected. After each signature comes the
/// parameter that holds the path, and perhaps a function that says when to refuse it.
macro_rules! hooks {
    ($(
        $name:ident($($parameter:ident: $type:ty),*) -> $output:ty,
        $path:ident $(, unless $is_refused:ident)?;
    )*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $output {
            type Function = unsafe extern "C" fn($($type),*) -> $output;
            static REAL: LazyLock<Function> = LazyLock::new(|| {
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                // SAFETY: the name is a C string, and libc's function of that name has this type.
                unsafe { std::mem::transmute::<Any, Function>(libc::dlsym(libc::RTLD_NEXT, name)) }
            });
            $(if $is_refused($path) {
                return fail(libc::EPERM);
            })?
            let within_tree = redirected($path);
            let $path = within_tree.as_ref().map_or($path, |path| path.as_ptr());
            // SAFETY: the arguments are the caller's own, but for a path that outlives the call.
            unsafe { REAL($($parameter),*) }
        }
    )*};
}

type Any = *mut c_void;

hooks! {
    open(path: Path, flags: c_int, mode: u32) -> c_int, path, unless is_denied;
    open64(path: Path, flags: c_int, mode: u32) -> c_int, path, unless is_denied;
    openat(directory: c_int, path: Path, flags: c_int, mode: u32) -> c_int, path;
    fopen(path: Path, mode: Path) -> Any, path;
    fopen64(path: Path, mode: Path) -> Any, path;
    opendir(path: Path) -> Any, path;
    scandir(path: Path, list: Any, filter: Any, order: Any) -> c_int, path;
    scandir64(path: Path, list: Any, filter: Any, order: Any) -> c_int, path;
    access(path: Path, mode: c_int) -> c_int, path;
    faccessat(directory: c_int, path: Path, mode: c_int, flags: c_int) -> c_int, path;
    readlinkat(directory: c_int, path: Path, buffer: Any, size: usize) -> isize, path;
    realpath(path: Path, resolved: Any) -> Any, path;
    mkdir(path: Path, mode: u32) -> c_int, path;
    chmod(path: Path, mode: u32) -> c_int, path;
    chown(path: Path, user: u32, group: u32) -> c_int, path;
    remove(path: Path) -> c_int, path;
    unlink(path: Path) -> c_int, path;
    symlink(target: Path, path: Path) -> c_int, path;
}

/// NVML was linked against an older glibc, whose `stat` functions have these names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __fxstatat(
    _version: c_int,
    directory: c_int,
    path: Path,
    out: *mut libc::stat,
    flags: c_int,
) -> c_int {
    let within_tree = redirected(path);
    let found = within_tree.as_ref().map_or(path, |path| path.as_ptr());
    // SAFETY: the arguments are the caller's own, but for a path that outlives the call.
    let result = unsafe { libc::fstatat(directory, found, out, flags) };
    // The tree has regular files where NVML insists on devices.
    if result == 0
        && let Some(minor) = device_minor(path)
    {
        // SAFETY: the call has just filled this struct.
        let out = unsafe { &mut *out };
        out.st_mode = libc::S_IFCHR | 0o666;
        out.st_rdev = libc::makedev(NVIDIA_MAJOR, minor);
        out.st_uid = 0;
        out.st_gid = 0;
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xstat(version: c_int, path: Path, out: *mut libc::stat) -> c_int {
    // SAFETY: the arguments are the caller's own.
    unsafe { __fxstatat(version, libc::AT_FDCWD, path, out, 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xstat64(version: c_int, path: Path, out: *mut libc::stat) -> c_int {
    // SAFETY: the arguments are the caller's own.
    unsafe { __xstat(version, path, out) }
}

#[unsafe(no_mangle)]
pub extern "C" fn __xmknod(_version: c_int, _path: Path, _mode: u32, _device: Any) -> c_int {
    fail(libc::EPERM)
}
