//! Text for people.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{Debug, Display};

const BYTES_PER_MEGABYTE: f64 = 1e6;
const BYTES_PER_GIGABYTE: f64 = 1e9;

/// Whether it is a control character, or one of Unicode's that break a line or change its
/// direction.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes `text`, so that what an agent or a file supplied cannot move the cursor, start a line
/// or reorder one.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// An API enum's value as a lower-case word: `LinkState::NotFitted` gives `not-fitted`, and
/// UNSPECIFIED gives `unknown`.
pub fn word(value: impl Debug) -> String {
    let name = format!("{value:?}");
    if name == "Unspecified" {
        return "unknown".into();
    }
    let mut word = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !word.is_empty() {
            word.push('-');
        }
        word.push(letter.to_ascii_lowercase());
    }
    word
}

/// A count with its noun, such as `3 GPUs` or `1 GPU`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// A rate in decimal units, such as `450 GB/s` or `15.8 GB/s`.
pub fn rate(bytes_per_second: u64) -> String {
    let bytes = bytes_per_second as f64;
    if bytes < BYTES_PER_GIGABYTE {
        format!("{} MB/s", to_nearest_tenth(bytes / BYTES_PER_MEGABYTE))
    } else {
        format!("{} GB/s", to_nearest_tenth(bytes / BYTES_PER_GIGABYTE))
    }
}

pub const BYTES_PER_GIGABIT: u64 = 125_000_000;

/// A network's rate as its makers give it, such as `400 Gb/s`.
pub fn gigabits(bytes_per_second: u64) -> String {
    let bits = bytes_per_second as f64 * f64::from(u8::BITS);
    format!("{} Gb/s", to_nearest_tenth(bits / BYTES_PER_GIGABYTE))
}

fn to_nearest_tenth(amount: f64) -> f64 {
    (amount * 10.0).round() / 10.0
}

/// An error and its causes on one line. A cause that an outer error already quotes is left out.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::LinkState;

    use super::*;

    #[test]
    fn escapes_and_newlines_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn a_rate_has_one_decimal_at_most() {
        let rates = [250_000_000, 1_000_000_000, 15_753_846_153].map(rate);
        assert_eq!(rates, ["250 MB/s", "1 GB/s", "15.8 GB/s"]);
    }

    #[test]
    fn enum_values_become_words() {
        assert_eq!(word(LinkState::NotFitted), "not-fitted");
        assert_eq!(word(LinkState::Unspecified), "unknown");
    }
}
