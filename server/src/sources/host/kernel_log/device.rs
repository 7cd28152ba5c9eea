//! The log as /dev/kmsg gives it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};

use super::record::{Log, Record};

/// The kernel gives a record in one read, and refuses a buffer that is too small for it.
const MAX_RECORD_BYTES: usize = 8192;
/// A plain file always polls as readable, so its end is looked at this often.
const PAUSE_AT_END: Duration = Duration::from_millis(100);

pub struct Device {
    file: BufReader<File>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    is_at_end_of_file: bool,
}

impl Device {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        Ok(Self {
            file: BufReader::with_capacity(MAX_RECORD_BYTES, file),
            line: Vec::new(),
            is_at_end_of_file: false,
        })
    }
}

impl Log for Device {
    fn next_record(&mut self) -> io::Result<Option<Record>> {
        self.is_at_end_of_file = false;
        loop {
            let mut limited = (&mut self.file).take(MAX_RECORD_BYTES as u64);
            match limited.read_until(b'\n', &mut self.line) {
                Ok(0) => {
                    self.is_at_end_of_file = true;
                    return Ok(None);
                }
                Ok(_) if self.line.ends_with(b"\n") => {
                    let record = Record::from_device(&String::from_utf8_lossy(&self.line));
                    self.line.clear();
                    if record.is_some() {
                        return Ok(record);
                    }
                }
                Ok(_) => self.line.truncate(MAX_RECORD_BYTES),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                // The kernel has overwritten records that we had not read, and goes on after them.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        if self.is_at_end_of_file {
            std::thread::sleep(PAUSE_AT_END);
        } else {
            let mut files = [PollFd::new(self.file.get_ref(), PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut files, None))?;
        }
        Ok(())
    }
}
