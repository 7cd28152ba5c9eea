//! The file functions that NVML calls. They lead it to the made-up tree in place of the machine's
//! own `/sys`, `/proc` and `/dev`, and never let it change the real ones.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use crate::scenario::{self, Scenario};
use crate::tree;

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

/// The path within the tree, if it is one that the tree stands for.
fn redirected(path: Path) -> Option<CString> {
    let path = unsafe { CStr::from_ptr(path.as_ref()?) }.to_bytes();
    REDIRECTED
        .iter()
        .find(|prefix| path.starts_with(prefix.as_bytes()))?;
    CString::new([tree::root()?.as_os_str().as_bytes(), path].concat()).ok()
}

/// The minor number of `dev/nvidiactl` or `dev/nvidiaN`, in any tree.
fn device_minor(path: Path) -> Option<u32> {
    let path = unsafe { CStr::from_ptr(path.as_ref()?) }.to_str().ok()?;
    match path.rsplit_once("/dev/nvidia")?.1 {
        "ctl" => Some(CONTROL_MINOR),
        number => number.parse().ok(),
    }
}

/// Whether a device cgroup would refuse this file.
fn is_denied(path: Path) -> bool {
    device_minor(path).is_some_and(|minor| {
        Scenario::current()
            .gpus_by_slot()
            .any(|(slot, gpu)| gpu.denied && scenario::minor(slot) == minor)
    })
}

fn fail(errno: c_int) -> c_int {
    unsafe { *libc::__errno_location() = errno };
    -1
}

/// Defines functions that call libc's own with their `path` redirected, after an optional guard.
macro_rules! hooks {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $output:ty, $path:ident $(, unless $refused:ident)?;)*) => {
        $(#[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $output {
            static REAL: LazyLock<usize> = LazyLock::new(|| unsafe {
                libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()) as usize
            });
            $(if $refused($path) {
                return fail(libc::EPERM);
            })?
            let within_tree = redirected($path);
            let $path = within_tree.as_ref().map_or($path, |path| path.as_ptr());
            unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $output>(*REAL)($($parameter),*)
            }
        })*
    };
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
    let result = unsafe { libc::fstatat(directory, found, out, flags) };
    if let (0, Some(minor)) = (result, device_minor(path)) {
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
    unsafe { __fxstatat(version, libc::AT_FDCWD, path, out, 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xstat64(version: c_int, path: Path, out: *mut libc::stat) -> c_int {
    unsafe { __xstat(version, path, out) }
}

#[unsafe(no_mangle)]
pub extern "C" fn __xmknod(_version: c_int, _path: Path, _mode: u32, _device: Any) -> c_int {
    fail(libc::EPERM)
}
