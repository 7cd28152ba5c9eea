//! Finding the XML in a paste, and parsing it within limits.

use roxmltree::{Document, Error, ParsingOptions};

use crate::input::{InputError, too_large};

const ROOT_OPENING: &str = "<system";
const ROOT_CLOSING: &str = "</system>";
const NO_BREAK_SPACE: char = '\u{a0}';

const MAX_DEPTH: usize = 32;

/// The parser counts the text between two elements as one too.
const MAX_ELEMENTS: u32 = 100_000;

/// What follows the `<` of a comment, a literal section or an instruction, and what ends each.
const NOT_ELEMENTS: [(&str, &str); 3] = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];

/// Where the root element starts.
pub(super) fn root_start(text: &str) -> Option<usize> {
    let mut starts = text.match_indices(ROOT_OPENING).map(|(start, _)| start);
    starts
        .find(|start| text[start + ROOT_OPENING.len()..].starts_with(['>', ' ', '\t', '\r', '\n']))
}

/// The root element, without the prompts and code fences round it. The lines before it stay as
/// empty ones, so that errors name the right line.
pub(super) fn cut_out(text: &str) -> String {
    let (before, rest) = text.split_at(root_start(text).unwrap_or(0));
    let root = match rest.rfind(ROOT_CLOSING) {
        Some(closing) => &rest[..closing + ROOT_CLOSING.len()],
        None => rest,
    };
    "\n".repeat(before.matches('\n').count()) + &root.replace(NO_BREAK_SPACE, " ")
}

pub(super) fn parse(xml: &str) -> Result<Document<'_>, InputError> {
    check_depth(xml)?;
    let options = ParsingOptions {
        nodes_limit: MAX_ELEMENTS,
        ..ParsingOptions::default()
    };
    Document::parse_with_options(xml, options).map_err(|error| explain(&error, xml))
}

fn explain(error: &Error, xml: &str) -> InputError {
    let line = match error {
        Error::NodesLimitReached => {
            let cause = format!("more than the limit of {MAX_ELEMENTS} elements");
            return InputError::too_large(cause);
        }
        // The parser gives no position for these.
        Error::UnexpectedEndOfStream | Error::UnclosedRootNode => xml.lines().count(),
        _ => error.pos().row as usize,
    };
    InputError::invalid(format!("damaged XML: {error}")).at_line(line)
}

/// The parser recurses, so depth is bounded before it runs. In damaged XML this may count too deep,
/// but never too shallow.
fn check_depth(xml: &str) -> Result<(), InputError> {
    let mut depth = 0usize;
    let mut rest = xml;
    while let Some((tag, after)) = next_tag(rest) {
        match tag {
            Tag::Opening => depth += 1,
            Tag::Closing => depth = depth.saturating_sub(1),
            Tag::Other => {}
        }
        if depth > MAX_DEPTH {
            let line = xml[..xml.len() - after.len()].lines().count();
            return too_large!("line {line}: elements nest deeper than the limit of {MAX_DEPTH}");
        }
        rest = after;
    }
    Ok(())
}

enum Tag {
    Opening,
    Closing,
    /// An empty element, or something that is no element.
    Other,
}

/// The first whole tag in `xml`, and the text after it.
fn next_tag(xml: &str) -> Option<(Tag, &str)> {
    let (_, started) = xml.split_once('<')?;
    for (opening, closing) in NOT_ELEMENTS {
        if let Some(inside) = started.strip_prefix(opening) {
            let (_, after) = inside.split_once(closing)?;
            return Some((Tag::Other, after));
        }
    }
    let end = end_of_tag(started)?;
    let inside = &started[..end];
    let tag = if inside.starts_with('/') {
        Tag::Closing
    } else if inside.ends_with('/') {
        Tag::Other
    } else {
        Tag::Opening
    };
    Some((tag, &started[end + 1..]))
}

/// The position of the first `>` that is outside quotes.
fn end_of_tag(text: &str) -> Option<usize> {
    let mut open_quote = None;
    for (position, byte) in text.bytes().enumerate() {
        match open_quote {
            None if byte == b'>' => return Some(position),
            None if byte == b'"' || byte == b'\'' => open_quote = Some(byte),
            Some(quote) if byte == quote => open_quote = None,
            _ => {}
        }
    }
    None
}
