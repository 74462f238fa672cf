//! Tool arguments that a schema marks with `x-mcp-header`, which travel in `Mcp-Param-*` headers too.

use super::headers::{self, ParamHeaders};
use super::incoming::{Incoming, Method};
use crate::base::budget::{Budget, Charge, Pool};
use crate::codec::http_head::is_token;
use crate::json;
use crate::limits::{HEAD_BYTES, HEADERS, LABEL_BYTES};
use crate::rpc::fault::Fault;
use std::borrow::Cow;
use std::collections::BTreeMap;

const MARK: &str = "x-mcp-header";
const SCHEMA_DEPTH: usize = 32;

pub struct Rule {
    header: String,
    path: Vec<String>,
}

/// The rules of one tool, or why its marks are invalid.
pub fn rules_of(tool: &str) -> Result<Vec<Rule>, &'static str> {
    let mut rules = Vec::new();
    if let Some(schema) = json::get(tool, "inputSchema").filter(|schema| schema.contains(MARK)) {
        collect(schema, Some(&[]), 0, &mut rules)?;
    }
    Ok(rules)
}

/// `path` is known only while every step so far was through `properties`.
fn collect(schema: &str, path: Option<&[String]>, depth: usize, rules: &mut Vec<Rule>) -> Result<(), &'static str> {
    if depth > SCHEMA_DEPTH || rules.len() > HEADERS {
        return Err("its schema is too large to search for x-mcp-header");
    }
    json::elements(schema).try_for_each(|element| collect(element, None, depth + 1, rules))?;
    for member in json::members(schema) {
        match json::string(member.key).as_deref() {
            Some(MARK) => rules.push(rule(schema, member.value, path, rules)?),
            Some("properties") => {
                for property in json::members(member.value).filter(|property| property.value.contains(MARK)) {
                    let name = json::string(property.key).filter(|name| name.len() <= LABEL_BYTES);
                    let longer = path.zip(name).map(|(path, name)| [path, &[name.into_owned()]].concat());
                    collect(property.value, longer.as_deref(), depth + 1, rules)?;
                }
            }
            // These hold data, not schemas.
            Some("default" | "const" | "enum" | "examples") => {}
            _ if member.value.contains(MARK) => collect(member.value, None, depth + 1, rules)?,
            _ => {}
        }
    }
    Ok(())
}

fn rule(schema: &str, mark: &str, path: Option<&[String]>, earlier: &[Rule]) -> Result<Rule, &'static str> {
    let header = json::string(mark).filter(|name| is_token(name) && name.len() <= LABEL_BYTES);
    let header = header.ok_or("an x-mcp-header is not a header name")?.into_owned();
    let path = path.filter(|path| !path.is_empty()).ok_or("an x-mcp-header is not on a plain property")?.to_vec();
    let kind = json::get(schema, "type").unwrap_or_default();
    let is_primitive = |kind: &str| matches!(json::string(kind).as_deref(), Some("string" | "integer" | "boolean"));
    let alternatives = || json::elements(kind).filter(|&kind| kind != r#""null""#);
    if !(is_primitive(kind) || (alternatives().count() > 0 && alternatives().all(is_primitive))) {
        return Err("an x-mcp-header is not on a string, an integer or a boolean");
    }
    if earlier.iter().any(|rule| rule.header.eq_ignore_ascii_case(&header)) {
        return Err("two properties have the same x-mcp-header");
    }
    Ok(Rule { header, path })
}

/// The rules of a server's tools. Most tools have none, and take no room.
pub struct HeaderRules {
    by_tool: BTreeMap<String, Vec<Rule>>,
    charge: Charge,
}

impl HeaderRules {
    pub fn new(budget: &Budget) -> Self {
        Self { by_tool: BTreeMap::new(), charge: budget.nothing(Pool::Record) }
    }

    /// Takes in the `tools` of one page of `tools/list`.
    pub fn learn(&mut self, tools: &str) -> Result<(), Fault> {
        for tool in json::elements(tools) {
            let (Some(name), Ok(rules)) = (json::get_string(tool, "name"), rules_of(tool)) else { continue };
            if !rules.is_empty() {
                let strings = rules.iter().map(|rule| 1 + rule.path.len()).sum::<usize>();
                if !self.charge.try_add(name.len() + strings * 2 * LABEL_BYTES) {
                    return Err(Fault::out_of_memory());
                }
                self.by_tool.insert(name.into_owned(), rules);
            }
        }
        Ok(())
    }

    /// Each header that a call must carry, with the JSON value that it mirrors.
    fn demanded<'a>(
        &'a self,
        tool: &str,
        arguments: &'a str,
        fixed: &'a str,
    ) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        self.by_tool.get(tool).into_iter().flatten().map(move |rule| {
            let source = if json::get(fixed, &rule.path[0]).is_some() { fixed } else { arguments };
            (&*rule.header, json::at_path(source, &rule.path).filter(|&value| value != "null"))
        })
    }

    fn knows(&self, tool: &str, header: &str) -> bool {
        self.by_tool.get(tool).into_iter().flatten().any(|rule| rule.header.eq_ignore_ascii_case(header))
    }

    fn mirror<'a>(
        &'a self,
        tool: &str,
        arguments: &'a str,
        fixed: &'a str,
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.demanded(tool, arguments, fixed).filter_map(|(header, value)| {
            let value = value.filter(|value| !value.starts_with(['{', '[']))?;
            Some((header, json::string(value).unwrap_or(Cow::Borrowed(value))))
        })
    }

    pub fn check(&self, tool: &str, arguments: &str, given: &ParamHeaders) -> Result<(), Fault> {
        for (header, value) in self.demanded(tool, arguments, "") {
            let mut sent = given.iter().filter(|(name, _)| name.eq_ignore_ascii_case(header));
            let agrees = match (value, sent.next().map(|(_, sent)| headers::decode(sent)), sent.next()) {
                (None, None, None) => true,
                (Some(value), Some(Some(sent)), None) => match json::string(value) {
                    Some(text) => text == sent,
                    None => value == sent || value.parse::<f64>().is_ok_and(|number| Ok(number) == sent.parse()),
                },
                _ => false,
            };
            if !agrees {
                return Err(headers::mismatch(&format!("Mcp-Param-{header}")));
            }
        }
        Ok(())
    }
}

/// The header lines in which a request to a modern remote repeats its body. `given` is the client's own
/// `Mcp-Param-*` headers, of which those that no rule explains are passed on as they came. `fixed` is an object of the
/// arguments that a tool rule sets.
pub fn mirrored_lines(
    request: &Incoming,
    fixed: &str,
    rules: Option<&HeaderRules>,
    given: &ParamHeaders,
) -> Result<String, Fault> {
    let mut lines = String::new();
    let mut add = |prefix: &str, name: &str, value: &str, is_encoded: bool| {
        if lines.len() + value.len() > HEAD_BYTES {
            return Err(Fault::invalid_params(format!("The value for the header {prefix}{name} is too long")));
        }
        let value = if is_encoded { Cow::Borrowed(value) } else { headers::encode(value) };
        lines.extend([prefix, name, ": ", &value, "\r\n"]);
        Ok(())
    };
    add("Mcp-", "Method", &request.envelope.method, false)?;
    let name = request.header_name();
    if let Some(name) = &name {
        add("Mcp-", "Name", name, false)?;
    }
    let tool = name.unwrap_or_default();
    let rules = rules.filter(|_| request.method == Method::CallTool);
    for (header, value) in
        rules.iter().flat_map(|rules| rules.mirror(&tool, request.arguments.unwrap_or_default(), fixed))
    {
        add("Mcp-Param-", header, &value, false)?;
    }
    for (header, value) in given.iter().filter(|(header, _)| !rules.is_some_and(|rules| rules.knows(&tool, header))) {
        add("Mcp-Param-", header, value, true)?;
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(request: &str, given: &[(&str, &str)]) -> Result<String, Fault> {
        let mut rules = HeaderRules::new(&Budget::new(8 << 20, 1 << 20));
        let schema = r#"{"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}"#;
        rules.learn(&format!(r#"[{{"name":"go","inputSchema":{schema}}}]"#)).unwrap();
        let request = format!(r#"{{"jsonrpc":"2.0","id":1,{request}}}"#);
        let given = given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        mirrored_lines(&Incoming::scan(&request).unwrap(), "", Some(&rules), &given)
    }

    #[test]
    fn a_known_header_comes_from_the_body_and_an_unknown_one_from_the_client() {
        let call = r#""method":"tools/call","params":{"name":"go","arguments":{"region":"eu"}}"#;
        assert_eq!(
            lines(call, &[("region", "eu"), ("Tenant", "7")]).unwrap(),
            "Mcp-Method: tools/call\r\nMcp-Name: go\r\nMcp-Param-Region: eu\r\nMcp-Param-Tenant: 7\r\n"
        );
    }

    #[test]
    fn a_task_is_named_and_a_line_break_stays_text() {
        let get = r#""method":"tasks/get","params":{"taskId":"a\nb"}"#;
        assert_eq!(lines(get, &[]).unwrap(), "Mcp-Method: tasks/get\r\nMcp-Name: =?base64?YQpi?=\r\n");
    }

    #[test]
    fn a_value_that_fits_no_head_is_refused() {
        let read = format!(r#""method":"resources/read","params":{{"uri":"{}"}}"#, "x".repeat(HEAD_BYTES));
        assert!(lines(&read, &[]).is_err());
    }
}
