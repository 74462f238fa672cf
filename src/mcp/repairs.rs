//! The official clients refuse a whole list for one bad item. In a merged list that would cost every server its tools,
//! so what is plain is repaired, and any other bad item is left out.

use super::lists::ListKind;
use super::version::Era;
use crate::json::{self, Member};
use crate::limits::SCHEMA_REFERENCES;
use crate::rpc::splice::Splice;

fn is_string(value: &str) -> bool {
    value.starts_with('"')
}

fn is_boolean(value: &str) -> bool {
    matches!(value, "true" | "false")
}

fn is_array_of(value: &str, is_element: impl Fn(&str) -> bool) -> bool {
    value.starts_with('[') && json::elements(value).all(is_element)
}

fn has_string(object: &str, name: &str) -> bool {
    json::get(object, name).is_some_and(is_string)
}

/// Whether a member of an item, of its annotations or of a prompt's argument is what the specification says.
fn is_sound(member: Member) -> bool {
    let value = member.value;
    let is_icon = |icon: &str| has_string(icon, "src") && json::members(icon).all(|it| it.value != "null");
    match member.key.trim_matches('"') {
        "title" | "description" | "mimeType" => is_string(value),
        "annotations" | "_meta" | "outputSchema" => json::is_object(value),
        "execution" => {
            json::is_object(value)
                && json::get(value, "taskSupport")
                    .is_none_or(|it| matches!(it, r#""forbidden""# | r#""optional""# | r#""required""#))
        }
        "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint" | "required" => is_boolean(value),
        "icons" => is_array_of(value, is_icon),
        "arguments" => value.starts_with('['),
        "audience" => is_array_of(value, |it| matches!(it, r#""user""# | r#""assistant""#)),
        "size" => value.parse::<f64>().is_ok(),
        "priority" => value.parse().is_ok_and(|priority| (0.0..=1.0).contains(&priority)),
        "lastModified" => value.split_once('T').is_some_and(|(_, time)| time.contains(['Z', '+', '-'])),
        _ => true,
    }
}

fn is_sound_in_schema(member: Member) -> bool {
    match member.key.trim_matches('"') {
        "type" => member.value == r#""object""#,
        "properties" => json::is_object(member.value),
        "required" => is_array_of(member.value, is_string),
        _ => true,
    }
}

/// The TypeScript client compiles every output schema as it lists, and fails if a reference leads nowhere.
fn has_broken_reference(schema: &str) -> bool {
    let is_broken = |target: &str| match target.strip_prefix("#/") {
        Some(path) => {
            let find = |object, step: &str| match step.parse() {
                Ok(index) if !json::is_object(object) => json::elements(object).nth(index),
                _ => json::get(object, &step.replace("~1", "/").replace("~0", "~")),
            };
            !path.contains('%') && path.split('/').try_fold(schema, find).is_none()
        }
        None => !target.starts_with('#') && !schema.contains(r#""$id""#),
    };
    let after_keys = schema.split(r#""$ref""#).skip(1).take(SCHEMA_REFERENCES);
    let values = after_keys.filter_map(|rest| rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('"'));
    let mut quoted = values.filter_map(|value| Some(format!(r#""{}""#, value.split('"').next()?)));
    quoted.any(|quoted| json::string(&quoted).is_some_and(|target| is_broken(&target)))
}

fn is_sound_output(schema: &str, client: Era) -> bool {
    let has_objects = |properties| json::members(properties).all(|it| json::is_object(it.value));
    let is_object_schema = || {
        json::get(schema, "type").is_some()
            && json::members(schema).all(is_sound_in_schema)
            && json::get(schema, "properties").is_none_or(has_objects)
    };
    (client == Era::Modern || is_object_schema()) && !has_broken_reference(schema)
}

fn repair_input(splice: &mut Splice, schema: &str) -> Result<(), &'static str> {
    let kind = json::get(schema, "type").filter(|it| *it != "null");
    if kind.is_some_and(|kind| !kind.contains(r#""object""#)) {
        return Err("its inputSchema is not for an object");
    }
    for property in json::members(json::get(schema, "properties").unwrap_or_default()) {
        match property.value {
            "true" => splice.replace(property.value, "{}"),
            "false" => splice.replace(property.value, r#"{"not":{}}"#),
            value if json::is_object(value) => {}
            _ => return Err("a property of its inputSchema has no schema"),
        }
    }
    let mut tail = splice.retain(schema, is_sound_in_schema);
    if kind != Some(r#""object""#) {
        splice.append(&mut tail, format_args!(r#""type":"object""#));
    }
    Ok(())
}

/// Notes the edits that make an item acceptable to such a client. The error says why none would.
pub fn repair(splice: &mut Splice, kind: ListKind, client: Era, item: &str) -> Result<(), &'static str> {
    if matches!(kind, ListKind::Skills | ListKind::Events) {
        return Ok(());
    }
    let input =
        json::get(item, "inputSchema").filter(|it| kind == ListKind::Tools && !matches!(*it, "null" | "true" | "[]"));
    match input {
        Some(schema) if json::is_object(schema) => repair_input(splice, schema)?,
        Some(_) => return Err("its inputSchema is not an object"),
        None => {}
    }
    let arguments = json::get(item, "arguments").filter(|_| kind == ListKind::Prompts).unwrap_or_default();
    if !json::elements(arguments).all(|argument| has_string(argument, "name")) {
        return Err("one of its arguments has no name");
    }
    for object in json::elements(arguments).chain(json::get(item, "annotations").filter(|it| json::is_object(it))) {
        splice.retain(object, is_sound);
    }
    let lacks_input = kind == ListKind::Tools && input.is_none();
    let lacks_name = !has_string(item, "name");
    let mut tail = splice.retain(item, |member| {
        let is_replaced = (lacks_input && member.is("inputSchema")) || (lacks_name && member.is("name"));
        is_sound(member) && !is_replaced && (!member.is("outputSchema") || is_sound_output(member.value, client))
    });
    if lacks_input {
        splice.append(&mut tail, format_args!(r#""inputSchema":{{"type":"object"}}"#));
    }
    if let Some(uri) = json::get(item, kind.name_member()).filter(|_| lacks_name) {
        splice.append(&mut tail, format_args!(r#""name":{uri}"#));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::budget::{Budget, Pool};
    use crate::base::text::Text;
    use serde_json::{Value, json};

    fn repaired(kind: ListKind, item: Value) -> Option<Value> {
        let text = item.to_string();
        let mut splice = Splice::default();
        repair(&mut splice, kind, Era::Legacy, &text).ok()?;
        let message = splice.finish(&Text::Borrowed(&text), &text, &Budget::new(8 << 20, 1 << 20), Pool::Reply);
        Some(message.unwrap().to_string().parse().unwrap())
    }

    #[test]
    fn a_plain_mistake_in_a_tool_is_repaired_and_any_other_leaves_it_out() {
        let tool = |schema: Value| repaired(ListKind::Tools, json!({"name": "t", "inputSchema": schema}));
        let plain = Some(json!({"name": "t", "inputSchema": {"type": "object"}}));
        for schema in
            [json!({}), json!(null), json!([]), json!({"type": ["object", "null"], "properties": [], "required": null})]
        {
            assert_eq!(tool(schema), plain);
        }
        assert_eq!(tool(json!({"properties": {"a": true}})).unwrap()["inputSchema"]["properties"], json!({"a": {}}));
        assert_eq!(
            [json!("{}"), json!({"type": "string"}), json!({"properties": {"a": "string"}})].map(tool),
            [None, None, None]
        );
        for output in [json!({"type": "array"}), json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}})]
        {
            let sloppy = json!({"name": "t", "description": null, "icons": ["a"], "outputSchema": output});
            assert_eq!(repaired(ListKind::Tools, sloppy), plain);
        }
    }

    #[test]
    fn a_sound_tool_stays_as_it_is() {
        let output = json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {}}});
        let tool = json!({"name": "t", "inputSchema": {"type": "object"}, "outputSchema": output, "annotations": {"readOnlyHint": true}});
        assert_eq!(repaired(ListKind::Tools, tool.clone()), Some(tool));
    }

    #[test]
    fn a_reference_is_followed_however_it_is_escaped() {
        assert!(!has_broken_reference(r##"{"$ref":"#\/$defs/\u00e9","$defs":{"\u00e9":{}}}"##));
    }

    #[test]
    fn prompts_and_resources_are_repaired_too() {
        let prompt = |argument: Value| repaired(ListKind::Prompts, json!({"name": "p", "arguments": [argument]}));
        assert_eq!(prompt(json!({"name": "a", "required": "yes"})).unwrap()["arguments"], json!([{"name": "a"}]));
        assert_eq!(prompt(json!("a")), None);
        assert_eq!(
            repaired(ListKind::Resources, json!({"uri": "a:b", "size": null})),
            Some(json!({"uri": "a:b", "name": "a:b"}))
        );
    }
}
