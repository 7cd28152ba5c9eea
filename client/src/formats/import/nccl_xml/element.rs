//! Reading one element's children and attributes.

use crate::input::{InputError, excerpt};

/// NCCL gives rates in megabits or megabytes a second.
pub(super) const MEGA: u64 = 1_000_000;

pub(super) type Element<'a> = roxmltree::Node<'a, 'a>;

pub(super) fn children<'a>(
    parent: Element<'a>,
    name: &'static str,
) -> impl Iterator<Item = Element<'a>> {
    parent
        .children()
        .filter(move |child| child.has_tag_name(name))
}

/// The line that an element starts on. Finding it takes a pass over the text.
pub(super) fn line_of(element: Element) -> usize {
    element.document().text_pos_at(element.range().start).row as usize
}

/// An attribute that may be missing or empty, but not wrong.
pub(super) fn attribute<T>(
    element: Element,
    name: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, InputError> {
    let text = element.attribute(name).unwrap_or_default().trim();
    if text.is_empty() {
        return Ok(None);
    }
    parse(text).map(Some).ok_or_else(|| {
        let cause = format!("{} is no valid {name}", excerpt(text));
        InputError::invalid(cause).at_line(line_of(element))
    })
}

/// A number that is out of range counts as missing, because NCCL writes -1 for "unknown".
pub(super) fn decimal(element: Element, name: &str) -> Result<Option<u32>, InputError> {
    let number = attribute(element, name, |text| text.parse::<i64>().ok())?;
    Ok(number.and_then(|number| number.try_into().ok()))
}

pub(super) fn hex(element: Element, name: &str) -> Result<Option<u32>, InputError> {
    attribute(element, name, |text| {
        u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    })
}
