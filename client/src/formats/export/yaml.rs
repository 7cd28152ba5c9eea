//! The YAML formats are written as text, because they quote every value that comes from outside
//! and no other. A serializer would choose for itself, and so rewrite the files that sites keep.

/// A string in double quotes, so that YAML never reads it as a number, a boolean or a list.
/// YAML reads JSON's escapes.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
