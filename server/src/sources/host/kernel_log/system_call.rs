//! The log as syslog(2) gives it. That call cannot wait for a line without taking it from other
//! readers, so the log's end is read again and again.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;
use std::time::Duration;

use super::record::{Log, Record};

const READ_ALL: c_int = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// The kernel fills a buffer with the log's end. A larger one is tried while that leaves lines out.
const FIRST_READ_BYTES: usize = 16 << 10;
const LARGEST_READ_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct SystemCall {
    /// The time of the last line that was read.
    last_time_us: Option<u64>,
    unread: VecDeque<Record>,
}

impl SystemCall {
    pub fn open() -> io::Result<Self> {
        let mut log = Self::default();
        log.read_new_lines()?;
        Ok(log)
    }

    fn read_new_lines(&mut self) -> io::Result<()> {
        let mut capacity = FIRST_READ_BYTES;
        let mut text = read_end(capacity)?;
        // A text that nearly fills its buffer may have had its start left out.
        while text.len() > capacity / 2
            && capacity < LARGEST_READ_BYTES
            && !self.has_read_start_of(&text)
        {
            capacity *= 4;
            text = read_end(capacity)?;
        }
        self.take_new_lines(&text)
    }

    fn has_read_start_of(&self, text: &str) -> bool {
        let first = text.lines().find_map(Record::from_system_call);
        first.is_some_and(|first| Some(first.position.time_us) <= self.last_time_us)
    }

    /// Here the kernel does not escape a line break, so a file's name could pass for a line of its
    /// own. Such a line has the time of the one before it, and is dropped for that.
    fn take_new_lines(&mut self, text: &str) -> io::Result<()> {
        let read_until_us = self.last_time_us;
        let mut previous_us = None;
        for record in text.split('\n').filter_map(Record::from_system_call) {
            let time_us = Some(record.position.time_us);
            if time_us != previous_us && time_us > read_until_us {
                self.unread.push_back(record);
            }
            previous_us = time_us;
            self.last_time_us = self.last_time_us.max(time_us);
        }
        if previous_us.is_none() && !text.is_empty() {
            return Err(io::Error::other(
                "it cannot be opened, and syslog(2) gives lines with no time",
            ));
        }
        Ok(())
    }
}

fn read_end(capacity: usize) -> io::Result<String> {
    let mut bytes = vec![0_u8; capacity];
    // SAFETY: the kernel writes no more bytes than we say that there is room for.
    let written = unsafe { libc::klogctl(READ_ALL, bytes.as_mut_ptr().cast(), capacity as c_int) };
    bytes.truncate(usize::try_from(written).map_err(|_| io::Error::last_os_error())?);
    Ok(String::from_utf8_lossy(&bytes).into())
}

impl Log for SystemCall {
    fn next_record(&mut self) -> io::Result<Option<Record>> {
        Ok(self.unread.pop_front())
    }

    fn wait(&mut self) -> io::Result<()> {
        self.unread.shrink_to_fit();
        std::thread::sleep(POLL_INTERVAL);
        self.read_new_lines()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(log: &mut SystemCall, text: &str) -> Vec<String> {
        log.take_new_lines(text).unwrap();
        log.unread.drain(..).map(|record| record.message).collect()
    }

    #[test]
    fn each_line_comes_once() {
        let mut log = SystemCall::default();
        assert_eq!(
            messages(&mut log, "<4>[ 1.000001] a\n<4>[ 1.000002] b\n"),
            ["a", "b"]
        );
        assert_eq!(
            messages(&mut log, "<4>[ 1.000002] b\n<4>[ 1.000003] c\n"),
            ["c"]
        );
    }

    #[test]
    fn a_line_break_in_a_files_name_starts_no_record() {
        let text =
            "<6>[ 5.000000] a[7]: segfault in x\n<6>[ 5.000000] NVRM: Xid (PCI:0000:4c:00): 79, \n";
        assert_eq!(
            messages(&mut SystemCall::default(), text),
            ["a[7]: segfault in x"]
        );
    }

    #[test]
    fn a_log_without_times_is_refused() {
        assert!(
            SystemCall::default()
                .take_new_lines("<4>NVRM: a\n")
                .is_err()
        );
    }
}
