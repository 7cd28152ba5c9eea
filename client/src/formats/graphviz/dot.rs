//! The DOT language, and the look that all drawings share.

use std::collections::HashSet;

use gputopo_proto::v1::{Finding, Severity};
use gputopo_shared::text::printable;

const DEFAULT_STYLES: &str = concat!(
    "  graph [fontname=Helvetica, labelloc=t, nodesep=0.2, ranksep=0.5];\n",
    "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", fillcolor=white];\n",
    "  edge [fontname=Helvetica, fontsize=9, color=gray40];\n",
);

pub(super) const PLAIN_EDGE: &str = "style=solid";
pub(super) const DASHED_EDGE: &str = "style=dashed";
pub(super) const FAULTY_EDGE: &str = "color=red, fontcolor=red, penwidth=2";

/// A GPU's box has this id, and shows it too.
pub(super) fn gpu_id(index: u32) -> String {
    format!("GPU {index}")
}

/// What a box stands for, which decides its colour.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Cpu,
    Gpu,
    Node,
    Nic,
    PcieSwitch,
    Fabric,
}

impl Part {
    fn fill(self) -> &'static str {
        match self {
            Self::Cpu => "#dbe7f6",
            Self::Gpu | Self::Node => "#dff0d8",
            Self::Nic => "#fdf1d6",
            Self::PcieSwitch => "#f0f0f0",
            Self::Fabric => "#e6dcf5",
        }
    }

    fn style(self, worst: Option<Severity>) -> String {
        let fill = self.fill();
        match worst {
            None => format!("fillcolor=\"{fill}\""),
            Some(Severity::Warn) => format!("fillcolor=\"{fill}\", color=darkorange, penwidth=2"),
            Some(Severity::Fail) => "fillcolor=\"#ffd6d6\", color=red, penwidth=2".into(),
            Some(Severity::Unknown | Severity::Unspecified) => {
                "fillcolor=gray85, style=\"filled,dashed\"".into()
            }
        }
    }
}

/// The statements of a graph in the order first given, each once.
#[derive(Default)]
pub(super) struct Drawing {
    text: String,
    statements: HashSet<String>,
}

impl Drawing {
    fn add(&mut self, statement: String) {
        if !self.statements.contains(&statement) {
            self.text += &format!("  {statement};\n");
            self.statements.insert(statement);
        }
    }

    pub fn lay_out_left_to_right(&mut self) {
        self.add("rankdir=LR".into());
    }

    pub fn vertex(&mut self, id: &str, lines: &[&str], style: &str) {
        let id = quoted(&[id]);
        let label = quoted(lines);
        self.add(format!("{id} [label={label}, {style}]"));
    }

    /// Draws a box for a part that has no finding.
    pub fn part(&mut self, id: &str, lines: &[&str], part: Part) {
        self.part_with_findings(id, lines, part, &[]);
    }

    /// Draws a box in the colour of the worst finding, with the findings' codes below its `lines`.
    pub fn part_with_findings(
        &mut self,
        id: &str,
        lines: &[&str],
        part: Part,
        findings: &[&Finding],
    ) {
        let worst = findings.iter().map(|finding| finding.severity()).max();
        self.vertex(id, &with_codes(lines, findings), &part.style(worst));
    }

    pub fn edge(&mut self, from: &str, to: &str, label: &str, style: &str) {
        let from = quoted(&[from]);
        let to = quoted(&[to]);
        let label = quoted(&[label]);
        self.add(format!("{from} -- {to} [label={label}, {style}]"));
    }

    /// Gives the graph's text. The codes of `findings` go below the title.
    pub fn finish(self, title: &[&str], findings: &[&Finding]) -> String {
        let title = quoted(&with_codes(title, findings));
        let body = self.text;
        format!("graph gputopo {{\n  label={title};\n{DEFAULT_STYLES}{body}}}\n")
    }
}

/// The lines, and then each code once, in the order of the findings.
fn with_codes<'a>(lines: &[&'a str], findings: &[&'a Finding]) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let codes = findings.iter().map(|finding| finding.code.as_str());
    let distinct_codes = codes.filter(|code| seen.insert(*code));
    lines.iter().copied().chain(distinct_codes).collect()
}

/// The lines that are not empty, as one quoted string.
fn quoted(lines: &[&str]) -> String {
    let lines = lines.iter().filter(|line| !line.is_empty());
    let escaped_lines: Vec<String> = lines.map(|line| escaped(line)).collect();
    format!("\"{}\"", escaped_lines.join(r"\n"))
}

/// Text from outside must not end its string, or bring in one of Graphviz's escapes or entities.
fn escaped(line: &str) -> String {
    printable(line)
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn outside_text_cannot_leave_its_quotes() {
        assert_eq!(
            super::quoted(&["a\"];x[\\N\n&lt;", "b"]),
            r#""a\"];x[\\N\\n&amp;lt;\nb""#
        );
    }
}
