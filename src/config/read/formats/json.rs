//! JSON, with comments and trailing commas.

use super::lines::{Region, line_at};
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::{Map, Value};

pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Value, String> {
    let options =
        ParseOptions { allow_missing_commas: false, allow_extended_string_escapes: false, ..ParseOptions::default() };
    let tree = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    let root = tree.map_err(|error| error.to_string())?.value;
    root.map_or(Ok(Value::Null), |root| convert(root, Region::Settings, text, warnings))
}

fn convert(node: ast::Value, region: Region, text: &str, warnings: &mut Vec<String>) -> Result<Value, String> {
    Ok(match node {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(switch) => switch.value.into(),
        ast::Value::NumberLit(number) => region.number(number.value),
        ast::Value::StringLit(string) => string.value.into(),
        ast::Value::Array(array) => {
            array.elements.into_iter().map(|item| convert(item, region, text, warnings)).collect::<Result<_, _>>()?
        }
        ast::Value::Object(object) => {
            let mut map = Map::new();
            for property in object.properties {
                let key = property.name.into_string();
                region.check_repeat(&map, &key, || line_at(text, property.range.start), warnings)?;
                let value = convert(property.value, region.under(&key), text, warnings)?;
                map.insert(key, value);
            }
            map.into()
        }
    })
}
