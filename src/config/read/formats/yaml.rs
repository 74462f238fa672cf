//! YAML, which Continue and Goose write. It is built from the parser's events, because the crate's own tree would
//! turn `007` into 7, and would follow aliases without bound.

use super::lines::Region;
use crate::limits::{YAML_ALIAS_BYTES, YAML_DEPTH};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::str::Chars;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MERGE_KEY: &str = "<<";

struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    /// Of the latest event.
    line: usize,
    anchors: BTreeMap<usize, Value>,
    copied_bytes: usize,
    warnings: &'a mut Vec<String>,
}

pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Value, String> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, line: 1, anchors: BTreeMap::new(), copied_bytes: 0, warnings };
    let mut root = Value::Null;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(root),
            Event::DocumentStart => {
                let line = reader.line;
                match reader.node(0, Region::Settings)? {
                    None | Some(Value::Null) => {}
                    Some(document) if root.is_null() => root = document,
                    Some(_) => return Err(format!("line {line}: a second document begins; join the two")),
                }
            }
            _ => {}
        }
    }
}

/// The memory that a copy takes, roughly, and how deep it nests.
fn measure(value: &Value) -> (usize, usize) {
    let mut bytes = size_of::<Value>() + value.as_str().map_or(0, str::len);
    let mut depth = 0;
    let items = value.as_array().into_iter().flatten().map(|item| (0, item));
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.len(), member));
    for (key_bytes, part) in items.chain(members) {
        let (part_bytes, part_depth) = measure(part);
        bytes += key_bytes + part_bytes;
        depth = depth.max(part_depth + 1);
    }
    (bytes, depth)
}

fn plain_scalar(text: &str, region: Region) -> Value {
    match (text, region) {
        ("" | "~" | "null" | "Null" | "NULL", _) => Value::Null,
        ("true" | "True" | "TRUE", Region::ToolRules) => true.into(),
        ("false" | "False" | "FALSE", Region::ToolRules) => false.into(),
        _ => region.number(text),
    }
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, String> {
        let (event, place) =
            self.parser.next_token().map_err(|error| format!("line {}: {}", error.marker().line(), error.info()))?;
        self.line = place.line();
        Ok(event)
    }

    fn error(&self, cause: &str) -> String {
        format!("line {}: {cause}", self.line)
    }

    /// `None` is the end of the enclosing list or map.
    fn node(&mut self, depth: usize, region: Region) -> Result<Option<Value>, String> {
        if depth > YAML_DEPTH {
            return Err(self.error("it nests too deeply"));
        }
        let (value, anchor) = match self.next()? {
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) => (plain_scalar(&text, region), anchor),
            Event::Scalar(text, _, anchor, _) => (text.into(), anchor),
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let Some(item) = self.node(depth + 1, region)? {
                    items.push(item);
                }
                (items.into(), anchor)
            }
            Event::MappingStart(anchor, _) => (self.map(depth + 1, region)?.into(), anchor),
            Event::Alias(anchor) => return self.alias(anchor, depth).map(Some),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, String> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.error("an alias is inside its own anchor"))?;
        let (bytes, own_depth) = measure(value);
        self.copied_bytes += bytes;
        if self.copied_bytes > YAML_ALIAS_BYTES || depth + own_depth > YAML_DEPTH {
            return Err(self.error("the aliases repeat too much"));
        }
        Ok(value.clone())
    }

    fn map(&mut self, depth: usize, region: Region) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        let mut bases = Vec::new();
        while let Some(key) = self.node(depth, Region::Settings)? {
            let Value::String(key) = key else {
                return Err(self.error("a key must be text; quote a value that starts with {"));
            };
            // YAML takes it for part of the key, which would then belong to another map and mean nothing.
            if key.starts_with('\u{a0}') {
                return Err(self.error("indent with plain spaces"));
            }
            region.check_repeat(&map, &key, || self.line, self.warnings)?;
            match self.node(depth, region.under(&key))?.unwrap_or_default() {
                Value::Array(several) if key == MERGE_KEY => bases.extend(several),
                base if key == MERGE_KEY => bases.push(base),
                value => drop(map.insert(key, value)),
            }
        }
        for base in bases {
            let Value::Object(base) = base else { return Err(self.error("<< takes a map, or a list of maps")) };
            for (key, value) in base {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map)
    }
}
