//! One sample of one metric. It is called a point, as in OpenTelemetry, because the hub's `Sample`
//! is a reading of every GPU.

use std::borrow::Cow;

pub struct Point<'a> {
    /// The position in `Node::devices` of the GPU that this is about. The catalogue says which
    /// labels name a GPU, so that a writer can prepare them once for all metrics.
    pub gpu: Option<usize>,
    /// The labels other than those that name the GPU.
    pub labels: Vec<Label<'a>>,
    pub value: Value,
}

impl<'a> Point<'a> {
    pub fn new(value: impl Into<Value>) -> Self {
        Self {
            gpu: None,
            labels: Vec::new(),
            value: value.into(),
        }
    }

    /// A point of value 1, whose labels say all that there is to say.
    pub fn one() -> Self {
        Self::new(Value::Integer(1))
    }

    /// A point for each of the named values that is known, with its name in the label `label`.
    pub fn for_each_known(
        label: &'static str,
        values: impl IntoIterator<Item = (&'a str, Option<impl Into<Value>>)>,
    ) -> Vec<Self> {
        values
            .into_iter()
            .filter_map(|(name, value)| Some(Self::new(value?).with(label, name)))
            .collect()
    }

    pub fn with(mut self, name: &'static str, value: impl Into<LabelValue<'a>>) -> Self {
        self.labels.push(Label::new(name, value));
        self
    }

    pub fn about_gpu(mut self, position: usize) -> Self {
        self.gpu = Some(position);
        self
    }
}

impl<V: Into<Value>> From<V> for Point<'_> {
    fn from(value: V) -> Self {
        Self::new(value)
    }
}

/// A number in the type that it was read in. An `f64` cannot hold every digit of a large counter,
/// and it would show the `f32` 45.3 as 45.29999923706055.
#[derive(Clone, Copy)]
pub enum Value {
    Integer(u64),
    Float(f32),
    Double(f64),
}

impl From<bool> for Value {
    fn from(is_so: bool) -> Self {
        Self::Integer(is_so.into())
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(number)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Integer(number as u64)
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Float(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Double(number)
    }
}

pub struct Label<'a> {
    pub name: &'static str,
    pub value: LabelValue<'a>,
}

impl<'a> Label<'a> {
    pub fn new(name: &'static str, value: impl Into<LabelValue<'a>>) -> Self {
        Self {
            name,
            value: value.into(),
        }
    }
}

pub enum LabelValue<'a> {
    /// Any text. Escaping it is the writer's job.
    Text(Cow<'a, str>),
    Number(u32),
}

impl<'a> From<&'a str> for LabelValue<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a String> for LabelValue<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for LabelValue<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<u32> for LabelValue<'_> {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}
