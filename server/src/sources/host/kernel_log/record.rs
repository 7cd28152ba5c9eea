//! One record of the log, in the two forms that the kernel gives it.

use std::io;
use std::time::Duration;

use crate::sources::protocol::LogPosition;

/// A priority is the facility times this, plus the level.
const LEVELS: u32 = 8;

/// A way to read the log.
pub trait Log {
    /// The next record. `None` when there is no more for now.
    fn next_record(&mut self) -> io::Result<Option<Record>>;
    /// Returns when there may be more.
    fn wait(&mut self) -> io::Result<()>;
}

#[derive(Debug, PartialEq)]
pub struct Record {
    pub position: LogPosition,
    /// Programs may write to the log too. The kernel keeps facility 0 for itself.
    pub is_the_kernels: bool,
    pub message: String,
}

impl Record {
    /// Parses a line of /dev/kmsg: `priority,sequence,microseconds,flags;message`. The kernel
    /// escapes any line break in the message.
    pub fn from_device(line: &str) -> Option<Self> {
        let (header, message) = line.split_once(';')?;
        let mut fields = header.split(',');
        let priority: u32 = fields.next()?.parse().ok()?;
        let position = LogPosition {
            sequence: Some(fields.next()?.parse().ok()?),
            time_us: fields.next()?.parse().ok()?,
        };
        Some(Self {
            position,
            is_the_kernels: priority < LEVELS,
            message: message.trim_end().trim_end_matches(r"\x0a").into(),
        })
    }

    /// Parses a line of the system call: `<priority>[seconds] message`, perhaps with the caller in
    /// brackets after the time.
    pub fn from_system_call(line: &str) -> Option<Self> {
        let (priority, rest) = line.strip_prefix('<')?.split_once(">[")?;
        let (seconds, rest) = rest.split_once(']')?;
        let (_, message) = match rest.strip_prefix('[') {
            Some(caller) => caller.split_once("] ")?,
            None => rest.split_once(' ')?,
        };
        Some(Self {
            position: LogPosition {
                sequence: None,
                time_us: parse_seconds_as_us(seconds.trim_start())?,
            },
            is_the_kernels: priority.parse::<u32>().ok()? < LEVELS,
            message: message.into(),
        })
    }
}

pub fn parse_seconds_as_us(text: &str) -> Option<u64> {
    let time = Duration::try_from_secs_f64(text.parse().ok()?).ok()?;
    // A float holds a decimal fraction only nearly, so the result is rounded.
    let rounded = time.checked_add(Duration::from_nanos(500))?;
    rounded.as_micros().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_record() {
        let mut expected =
            Record::from_device("4,77,6781741548779,-,caller=T1;NVRM: a; b\n").unwrap();
        assert_eq!(expected.position.sequence, Some(77));
        assert_eq!(expected.message, "NVRM: a; b");
        expected.position.sequence = None;
        for line in [
            "<4>[6781741.548779] NVRM: a; b",
            "<4>[6781741.548779][    T1] NVRM: a; b",
        ] {
            assert_eq!(Record::from_system_call(line).as_ref(), Some(&expected));
        }
    }

    #[test]
    fn what_a_program_wrote_is_not_the_kernels() {
        assert!(Record::from_device("7,1,2,-;text").unwrap().is_the_kernels);
        assert!(!Record::from_device("8,1,2,-;text").unwrap().is_the_kernels);
        assert!(
            !Record::from_system_call("<12>[    1.000002] text")
                .unwrap()
                .is_the_kernels
        );
        // This is a line of the record's dictionary.
        assert_eq!(Record::from_device(" DEVICE=4,1,2,-;text"), None);
    }
}
