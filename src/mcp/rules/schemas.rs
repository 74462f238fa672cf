//! Fixed arguments: they leave a tool's schema, and join its calls.

use crate::json::{self, Member};
use crate::mcp::incoming::Incoming;
use crate::rpc::splice::Splice;

/// The schema without these properties.
pub fn without_arguments(schema: &str, names: &[&str]) -> String {
    let is_kept = |name: &&str| json::string(name).is_none_or(|name| !names.contains(&&*name));
    let members = json::members(schema).map(|member| match member.position_in(&["properties", "required"]) {
        Some(0) if json::is_object(member.value) => {
            format!("{}:{}", member.key, json::object_of(json::members(member.value).filter(|it| is_kept(&it.key))))
        }
        Some(1) if member.value.starts_with('[') => {
            format!("{}:[{}]", member.key, json::elements(member.value).filter(is_kept).collect::<Vec<_>>().join(","))
        }
        Some(_) | None => format!("{}:{}", member.key, member.value),
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// A tool's input schema, if it has one that arguments could be taken out of.
pub fn input_schema(tool: &str) -> Option<&str> {
    json::get(tool, "inputSchema").filter(|schema| json::is_object(schema))
}

/// Whether `fixed`, an object, has the place of this argument.
pub fn is_replaced(argument: Member, fixed: &str) -> bool {
    json::string(argument.key).is_some_and(|name| json::get(fixed, &name).is_some())
}

/// Notes the edits that put the members of `fixed` among a call's arguments.
pub fn set_arguments(splice: &mut Splice, request: &Incoming, fixed: &str) {
    match (request.arguments, request.envelope.params) {
        (Some(arguments), _) if json::is_object(arguments) => {
            let mut tail = splice.retain(arguments, |argument| !is_replaced(argument, fixed));
            splice.append(&mut tail, format_args!("{}", &fixed[1..fixed.len() - 1]));
        }
        (Some(null), _) => splice.replace(null, fixed),
        // Other edits use the end of the parameters.
        (None, params) => splice.replace(&params.unwrap_or("{")[..1], &format!(r#"{{"arguments":{fixed},"#)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_leaves_with_its_demand_and_the_rest_stays_as_it_is_spelt() {
        let schema = r#"{"properties":{"\u0061":{},"b":{"properties":{"a":1.10}}},"required":["a","b"],"x":["a"]}"#;
        let left = r#"{"properties":{"b":{"properties":{"a":1.10}}},"required":["b"],"x":["a"]}"#;
        assert_eq!(without_arguments(schema, &["a"]), left);
    }
}
