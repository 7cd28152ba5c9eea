//! Prometheus's text format. It is written here because the client libraries cannot write
//! dcgm-exporter's counter names.

use std::fmt::{Display, Write};

use super::inputs::Inputs;
use super::metric::{Catalogue, Kind, Metric};
use super::point::{Label, LabelValue, Point, Value};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn write(catalogues: &[&Catalogue], inputs: &Inputs) -> String {
    let mut text = String::new();
    for catalogue in catalogues {
        let gpu_labels = labels_of_each_gpu(catalogue, inputs);
        for metric in catalogue.metrics() {
            let points = (metric.points)(inputs);
            if !points.is_empty() {
                write_header(&mut text, metric);
            }
            for point in &points {
                write_point(&mut text, metric, point, &gpu_labels);
            }
        }
    }
    text
}

/// These labels are most of a scrape, so they are formatted once.
fn labels_of_each_gpu(catalogue: &Catalogue, inputs: &Inputs) -> Vec<String> {
    let mut texts = Vec::new();
    for gpu in &inputs.node.devices {
        let mut text = String::new();
        write_labels(&mut text, &(catalogue.gpu_labels)(inputs, gpu));
        texts.push(text);
    }
    texts
}

fn write_header(text: &mut String, metric: &Metric) {
    let Metric { name, help, .. } = metric;
    let kind = match metric.kind {
        Kind::Gauge => "gauge",
        Kind::Counter => "counter",
    };
    append(text, format_args!("# HELP {name} {help}\n"));
    append(text, format_args!("# TYPE {name} {kind}\n"));
}

fn write_point(text: &mut String, metric: &Metric, point: &Point, gpu_labels: &[String]) {
    let gpu_labels = point.gpu.map_or("", |position| &gpu_labels[position]);
    text.push_str(metric.name);
    if !gpu_labels.is_empty() || !point.labels.is_empty() {
        text.push('{');
        text.push_str(gpu_labels);
        write_labels(text, &point.labels);
        // The last label needs no comma.
        text.pop();
        text.push('}');
    }
    match point.value {
        Value::Integer(number) => append(text, format_args!(" {number}\n")),
        Value::Float(number) => append(text, format_args!(" {number}\n")),
        Value::Double(number) => append(text, format_args!(" {number}\n")),
    }
}

/// Ends each label with a comma.
fn write_labels(text: &mut String, labels: &[Label]) {
    for label in labels {
        text.push_str(label.name);
        text.push_str("=\"");
        match &label.value {
            LabelValue::Text(value) => write_escaped(text, value),
            LabelValue::Number(number) => append(text, number),
        }
        text.push_str("\",");
    }
}

fn write_escaped(text: &mut String, value: &str) {
    for character in value.chars() {
        match character {
            '\\' => text.push_str(r"\\"),
            '"' => text.push_str(r#"\""#),
            '\n' => text.push_str(r"\n"),
            _ => text.push(character),
        }
    }
}

fn append(text: &mut String, value: impl Display) {
    // Writing to a `String` cannot fail.
    let _ = write!(text, "{value}");
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::Device;

    use super::*;

    const fn gauge(name: &'static str, points: fn(&Inputs) -> Vec<Point<'_>>) -> Metric {
        Metric {
            name,
            kind: Kind::Gauge,
            help: "h",
            points,
        }
    }

    fn scrape_of_one_gpu(subjects: &'static [&'static [Metric]]) -> String {
        let catalogue = Catalogue {
            gpu_labels: |_, gpu| vec![Label::new("gpu", gpu.index)],
            subjects,
        };
        let mut inputs = Inputs::default();
        inputs.node.devices.push(Device::default());
        write(&[&catalogue], &inputs)
    }

    #[test]
    fn a_label_cannot_break_out_of_its_quotes() {
        const METRICS: &[Metric] = &[
            gauge("m", |_| {
                vec![Point::new(2_u32).with("model", "a\"} 1\nb\\")]
            }),
            gauge("absent", |_| Vec::new()),
        ];
        assert_eq!(
            scrape_of_one_gpu(&[METRICS]),
            "# HELP m h\n# TYPE m gauge\nm{model=\"a\\\"} 1\\nb\\\\\"} 2\n"
        );
    }

    #[test]
    fn a_value_neither_loses_digits_nor_gains_them() {
        const METRICS: &[Metric] = &[gauge("m", |_| vec![u64::MAX.into(), 45.3_f32.into()])];
        assert_eq!(
            scrape_of_one_gpu(&[METRICS]),
            "# HELP m h\n# TYPE m gauge\nm 18446744073709551615\nm 45.3\n"
        );
    }

    #[test]
    fn the_labels_of_a_gpu_come_before_those_of_the_point() {
        const METRICS: &[Metric] = &[gauge("m", |inputs| {
            inputs.per_gpu(|_| [Point::one(), Point::one().with("link", 3)])
        })];
        assert_eq!(
            scrape_of_one_gpu(&[METRICS]),
            "# HELP m h\n# TYPE m gauge\nm{gpu=\"0\"} 1\nm{gpu=\"0\",link=\"3\"} 1\n"
        );
    }
}
