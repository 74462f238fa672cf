//! The pins of all servers, as the text of a file that people read and commit.

use super::definitions::Definitions;
use crate::base::masking::Masker;
use crate::json::{self, Quoted};
use crate::limits::PINNED_DEPTH;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

const FORMAT: &str = "1";

/// By the servers' names.
#[derive(Default)]
pub struct PinFile(pub BTreeMap<String, Definitions>);

fn read_server(entry: &str) -> Option<Definitions> {
    let [capabilities, tools] = json::pick(entry, &["clientCapabilities", "tools"]).ok()?;
    let capabilities = json::respell_plainly(capabilities.unwrap_or("{}"));
    let mut definitions = Definitions::for_client(capabilities);
    let tools = tools.filter(|tools| tools.starts_with('['))?;
    definitions.add_page(tools, &Masker::default());
    json::elements(tools).all(|tool| json::get_string(tool, "name").is_some()).then_some(definitions)
}

impl PinFile {
    /// An empty text has no pins. Any other that is not understood is an error, since pinning anew would accept anything.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let servers = match json::pick(text, &["format", "servers"]) {
            Ok([Some(FORMAT), Some(servers)]) if json::is_object(servers) => servers,
            Ok(_) | Err(_) => return Err(format!("it is not a pin file of format {FORMAT}")),
        };
        let mut file = Self::default();
        for server in json::members(servers) {
            let flaw = || format!("its server {} must be there once, with an array of named \"tools\"", server.key);
            let (name, definitions) = json::string(server.key).zip(read_server(server.value)).ok_or_else(flaw)?;
            if file.0.insert(name.into(), definitions).is_some() {
                return Err(flaw());
            }
        }
        Ok(file)
    }

    pub fn text(&self) -> String {
        let server = |(name, definitions): (&String, &Definitions)| {
            let tools: Vec<&str> = definitions.iter().map(|(_, it)| it).filter(|it| !it.is_empty()).collect();
            let capabilities = json::respell_plainly(&definitions.capabilities);
            let capabilities = json::sorted(&capabilities, PINNED_DEPTH, &|_, _, value| Some(value));
            let capabilities = capabilities.as_deref().unwrap_or("{}");
            format!(r#"{}:{{"clientCapabilities":{capabilities},"tools":[{}]}}"#, Quoted(name), tools.join(","))
        };
        let servers: Vec<String> = self.0.iter().map(server).collect();
        let mut text = String::new();
        json::push_indented(&mut text, &format!(r#"{{"format":{FORMAT},"servers":{{{}}}}}"#, servers.join(",")), 0);
        text + "\n"
    }

    pub fn held_bytes(&self) -> usize {
        self.0.values().map(Definitions::held_bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_is_read_and_written_back_as_it_was() {
        let text = include_str!("../../../tests/samples/pins-1.json");
        let file = PinFile::parse(text).unwrap();
        assert_eq!((file.0["time"].tool_count(), file.text()), (2, text.into()));
    }

    #[test]
    fn a_file_that_is_not_understood_is_an_error() {
        for (text, cause) in [
            ("{\"format\":1,\n<<<<<<< HEAD", "line 2"),
            (r#"{"format":2,"servers":{}}"#, "format 1"),
            (r#"{"mcpServers":{}}"#, "format 1"),
            (r#"{"format":1,"servers":{"a":{}}}"#, "its server \"a\""),
            (r#"{"format":1,"servers":{"a":{"tools":[{}]}}}"#, "named"),
            (r#"{"format":1,"servers":{"a":{"tools":[]},"a":{"tools":[]}}}"#, "once"),
        ] {
            assert!(PinFile::parse(text).err().unwrap().contains(cause), "{text}");
        }
    }
}
