//! Access control services, which sysfs shows only in a bridge's configuration space.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

const CONFIG_SPACE_BYTES: u64 = 4096;
const WORD_BYTES: u64 = 4;
const FIRST_EXTENDED_CAPABILITY: u64 = 0x100;
/// A chain with more entries than fit in the space is a loop.
const MAX_CAPABILITIES: u64 = (CONFIG_SPACE_BYTES - FIRST_EXTENDED_CAPABILITY) / WORD_BYTES;

const ACS_CAPABILITY_ID: u16 = 0x000d;
const REQUEST_REDIRECT: u32 = 0x04;
const COMPLETION_REDIRECT: u32 = 0x08;
const EGRESS_CONTROL: u32 = 0x20;
/// The kernel tests the same three bits.
const REDIRECT_BITS: u32 = REQUEST_REDIRECT | COMPLETION_REDIRECT | EGRESS_CONTROL;

/// The word that begins an extended capability.
struct Header(u32);

impl Header {
    fn id(&self) -> u16 {
        self.0 as u16
    }

    /// The offset of the next capability is in the top 12 bits, of which the lowest 2 are reserved.
    fn next_offset(&self) -> u64 {
        u64::from(self.0 >> 20 & 0xffc)
    }
}

/// Whether a port sends peer traffic up to the CPU. `None` when that cannot be read, as without
/// CAP_SYS_ADMIN, when the file ends after 64 bytes.
pub fn redirects(config: &Path) -> Option<bool> {
    let config = File::open(config).ok()?;
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = Header(read_word(&config, offset)?);
        if header.id() == ACS_CAPABILITY_ID {
            // The control register is the upper half of the word after the header.
            let control = read_word(&config, offset + WORD_BYTES)? >> u16::BITS;
            return Some(control & REDIRECT_BITS != 0);
        }
        offset = header.next_offset();
        let is_end_of_chain = offset < FIRST_EXTENDED_CAPABILITY;
        if is_end_of_chain {
            return Some(false);
        }
    }
    None
}

/// `None` also for all ones, which is what a device that does not answer reads as.
fn read_word(config: &File, offset: u64) -> Option<u32> {
    let mut bytes = [0; WORD_BYTES as usize];
    config.read_exact_at(&mut bytes, offset).ok()?;
    let word = u32::from_le_bytes(bytes);
    (word != u32::MAX).then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(size: usize, words: &[(usize, u32)]) -> Option<bool> {
        let mut config = vec![0; 4096];
        for (offset, word) in words {
            config[*offset..][..4].copy_from_slice(&word.to_le_bytes());
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &config[..size]).unwrap();
        redirects(file.path())
    }

    /// Another capability, and then ACS with this control register.
    fn chain(control: u32) -> [(usize, u32); 3] {
        [
            (0x100, 0x1480_0001),
            (0x148, 0x0001_000d),
            (0x14c, control << 16 | 0x5f),
        ]
    }

    #[test]
    fn follows_the_chain_to_the_control_word() {
        assert_eq!(read(4096, &chain(0x1d)), Some(true));
        assert_eq!(read(4096, &chain(0x01)), Some(false));
        assert_eq!(read(4096, &[]), Some(false));
    }

    #[test]
    fn unreadable_is_not_off() {
        assert_eq!(read(64, &[]), None);
        assert_eq!(read(4096, &[(0x100, 0x1000_0001)]), None);
    }
}
