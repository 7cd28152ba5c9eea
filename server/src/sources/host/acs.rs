//! Access control services, which sysfs shows only in a bridge's configuration space.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

const FIRST_EXTENDED_CAPABILITY: u64 = 0x100;
const ACS_CAPABILITY: u32 = 0x000d;
/// Request redirect, completion redirect and egress control: the kernel's own test.
const REDIRECT_BITS: u32 = 0x04 | 0x08 | 0x20;

/// Whether a port sends peer traffic up to the CPU. `None` when unreadable: without
/// CAP_SYS_ADMIN the file ends after 64 bytes.
pub fn redirects(config: &Path) -> Option<bool> {
    let config = File::open(config).ok()?;
    let word_at = |offset| {
        let mut word = [0; 4];
        config.read_exact_at(&mut word, offset).ok()?;
        Some(u32::from_le_bytes(word)).filter(|word| *word != u32::MAX)
    };
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    // A chain with more entries than fit is a loop.
    for _ in 0..(4096 - 256) / 4 {
        let header = word_at(offset)?;
        if header & 0xffff == ACS_CAPABILITY {
            return Some((word_at(offset + 4)? >> 16) & REDIRECT_BITS != 0);
        }
        offset = u64::from(header >> 20) & !3;
        if offset < FIRST_EXTENDED_CAPABILITY {
            return Some(false);
        }
    }
    None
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

    #[test]
    fn follows_the_chain_to_the_control_word() {
        let chain = |control: u32| {
            [
                (0x100, 0x1480_0001),
                (0x148, 0x0001_000d),
                (0x14c, control << 16 | 0x5f),
            ]
        };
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
