//! TOML, which Codex writes.

use super::lines::{Region, line_at};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

pub fn parse(text: &str) -> Result<Value, String> {
    match DeTable::parse(text) {
        Ok(root) => Ok(convert(&DeValue::Table(root.into_inner()), Region::Settings)),
        Err(error) => Err(match error.span() {
            Some(span) => format!("line {}: {}", line_at(text, span.start), error.message()),
            None => error.message().to_owned(),
        }),
    }
}

fn convert(node: &DeValue, region: Region) -> Value {
    match node {
        DeValue::Boolean(switch) => (*switch).into(),
        DeValue::String(string) => string.as_ref().into(),
        DeValue::Integer(number) => region.number(&number.to_string()),
        DeValue::Float(number) => region.number(number.as_str()),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(array) => array.iter().map(|item| convert(item.get_ref(), region)).collect(),
        DeValue::Table(table) => table
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), convert(value.get_ref(), region.under(key.get_ref()))))
            .collect(),
    }
}
