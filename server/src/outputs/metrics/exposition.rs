//! Prometheus's text format. The client libraries cannot write dcgm-exporter's counter names.

use std::fmt::{Display, Write};

/// Name, type and help.
pub type Metric = (&'static str, &'static str, &'static str);

pub const GAUGE: &str = "gauge";
pub const COUNTER: &str = "counter";

/// Label pairs, already escaped.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut value = value.to_string();
        if value.contains(['\\', '"', '\n']) {
            value = value
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
        }
        Self(
            [
                self.0.as_str(),
                if self.0.is_empty() { "" } else { "," },
                name,
                "=\"",
                &value,
                "\"",
            ]
            .concat(),
        )
    }
}

/// Samples may come in any order; each metric's are written together.
#[derive(Default)]
pub struct Exposition(Vec<(&'static str, String)>);

impl Exposition {
    /// An absent value writes nothing.
    pub fn add(
        &mut self,
        (name, kind, help): Metric,
        labels: &Labels,
        value: Option<impl Display>,
    ) {
        let Some(value) = value else { return };
        let position = self
            .0
            .iter()
            .rposition(|(known, _)| *known == name)
            .unwrap_or_else(|| {
                self.0.push((
                    name,
                    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"),
                ));
                self.0.len() - 1
            });
        let text = &mut self.0[position].1;
        // Writing to a `String` cannot fail.
        let _ = if labels.0.is_empty() {
            writeln!(text, "{name} {value}")
        } else {
            writeln!(text, "{name}{{{}}} {value}", labels.0)
        };
    }

    pub fn finish(self) -> String {
        self.0.into_iter().map(|(_, text)| text).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_break_out_of_its_quotes() {
        let mut out = Exposition::default();
        out.add(
            ("m", GAUGE, "h"),
            &Labels::default().with("model", "a\"} 1\nb\\"),
            Some(2),
        );
        out.add(("absent", GAUGE, "h"), &Labels::default(), None::<u8>);
        assert_eq!(
            out.finish(),
            "# HELP m h\n# TYPE m gauge\nm{model=\"a\\\"} 1\\nb\\\\\"} 2\n"
        );
    }
}
