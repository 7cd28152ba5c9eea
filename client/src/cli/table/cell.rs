//! One value of a table.

use gputopo_proto::v1::Severity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Green,
    Yellow,
    Magenta,
    Red,
}

/// A value as people read it, and as CSV holds it. The default is an unknown value.
#[derive(Clone, Default)]
pub struct Cell {
    /// Empty when the value is unknown.
    shown: String,
    /// The text for CSV, where that differs.
    raw: Option<String>,
    colour: Option<Colour>,
}

impl Cell {
    pub fn with_raw(shown: String, raw: impl ToString) -> Self {
        Self {
            shown,
            raw: Some(raw.to_string()),
            colour: None,
        }
    }

    /// The text for people, not yet escaped.
    pub fn text(&self) -> &str {
        if self.shown.is_empty() {
            "-"
        } else {
            &self.shown
        }
    }

    /// The text for CSV, not yet escaped.
    pub fn raw(&self) -> &str {
        self.raw.as_ref().unwrap_or(&self.shown)
    }

    pub fn colour(&self) -> Option<Colour> {
        self.colour
    }

    /// Colours it as something that works.
    pub fn good(mut self) -> Self {
        self.colour = Some(Colour::Green);
        self
    }

    /// Colours it by a severity. With none, it keeps the colour that it has.
    pub fn flagged(mut self, severity: impl Into<Option<Severity>>) -> Self {
        self.colour = match severity.into() {
            None => self.colour,
            Some(Severity::Warn) => Some(Colour::Yellow),
            Some(Severity::Unknown | Severity::Unspecified) => Some(Colour::Magenta),
            Some(Severity::Fail) => Some(Colour::Red),
        };
        self
    }
}

impl From<String> for Cell {
    fn from(shown: String) -> Self {
        Self {
            shown,
            ..Self::default()
        }
    }
}

macro_rules! cell_from_display {
    ($($type:ty),*) => {
        $(impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                value.to_string().into()
            }
        })*
    };
}
cell_from_display!(&str, &String, u32, u64, usize, bool);

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}
