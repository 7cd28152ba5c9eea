//! The lines of a paste, as words. Words are told apart by what they hold, because tabs and column
//! positions rarely survive pasting.

use super::cell::Cell;
use crate::input::numbered_lines;

/// What is left of the escapes that underline the headings, once copying has lost the escape
/// character or spelled it out.
const SPELLED_ESCAPE: &str = "^[";
const UNDERLINE_ON: &str = "[4m";
const UNDERLINE_OFF: &str = "[0m";

/// Code fences, quotations, Markdown tables and comments add these.
const MARKUP: [char; 4] = ['`', '>', '|', '#'];

/// A byte-order mark, the replacement character, the picture of an escape, and a zero-width space.
const DEBRIS: [char; 4] = ['\u{feff}', '\u{fffd}', '\u{241b}', '\u{200b}'];

/// A line that has at least one word.
pub(super) struct Line {
    pub number: usize,
    pub words: Vec<String>,
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = Line> {
    numbered_lines(text).filter_map(|(number, text)| Line::new(number, text))
}

impl Line {
    pub fn new(number: usize, text: &str) -> Option<Self> {
        let words: Vec<String> = without_escapes(text)
            .split(is_gap)
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect();
        (!words.is_empty()).then_some(Self { number, words })
    }

    pub fn first_word(&self) -> &str {
        &self.words[0]
    }

    /// The cells that follow the first word, up to the first word that is none.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.words[1..].iter().map_while(|word| Cell::parse(word))
    }

    /// Whether it could be the heading line or a GPU's row, of a whole table or a damaged one.
    pub fn is_of_a_table(&self) -> bool {
        let has_cells = self.cells().next().is_some();
        let has_gpu_heading = self.words.get(1).is_some_and(|word| is_gpu_name(word));
        self.first_word() == "GPU0"
            || (self.first_word().starts_with("GPU") && (has_cells || has_gpu_heading))
    }

    /// Whether it is the heading line of a whole table.
    pub fn is_header(&self) -> bool {
        self.first_word() == "GPU0" && self.cells().next().is_none()
    }

    /// Whether it starts with two GPUs' names, as only a heading line does.
    pub fn starts_with_gpu_names(&self) -> bool {
        self.words.iter().take(2).all(|word| is_gpu_name(word))
    }

    pub fn has_affinity_headings(&self) -> bool {
        self.words.iter().any(|word| word == "Affinity")
    }
}

fn without_escapes(text: &str) -> String {
    // Stripping escapes would also drop the tabs.
    let mut text = text.replace('\t', " ");
    // It is slow too, and most lines have none.
    if text.contains(char::is_control) {
        text = strip_ansi_escapes::strip_str(text);
    }
    text.replace(SPELLED_ESCAPE, "")
        .replace(UNDERLINE_ON, " ")
        .replace(UNDERLINE_OFF, " ")
}

fn is_gap(character: char) -> bool {
    character.is_whitespace() || MARKUP.contains(&character) || DEBRIS.contains(&character)
}

fn is_gpu_name(word: &str) -> bool {
    word.strip_prefix("GPU")
        .is_some_and(|number| number.parse::<u32>().is_ok())
}
