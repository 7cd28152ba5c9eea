//! Text for people.

use std::borrow::Cow;

/// Control characters, and those that change the direction of a line.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` escaped, so that what an agent or a file supplied cannot move the cursor, start a line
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
pub fn word(value: impl std::fmt::Debug) -> String {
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

/// `3 GPUs`, or `1 GPU`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Such as `450 GB/s` or `15.8 GB/s`.
pub fn rate(bytes_per_second: u64) -> String {
    let (amount, unit) = match bytes_per_second {
        ..1_000_000_000 => (bytes_per_second as f64 / 1e6, "MB/s"),
        _ => (bytes_per_second as f64 / 1e9, "GB/s"),
    };
    format!("{} {unit}", (amount * 10.0).round() / 10.0)
}

/// An error and its causes on one line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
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
    fn enum_values_become_words() {
        assert_eq!(word(LinkState::NotFitted), "not-fitted");
        assert_eq!(word(LinkState::Unspecified), "unknown");
    }
}
