//! Reads a large JSON file as a stream, and keeps only what may concern servers. Claude Code stores the history of
//! every project beside them.

use crate::config::protections;
use crate::limits::{FILE_BYTES, WHOLE_FILE_BYTES};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use std::fmt::{self, Write};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

const READ_KEYS: &str = "agent childUser env extensions headers host inputs passEnv permission permissions allowRead \
    allowWrite";

fn may_matter(key: &str) -> bool {
    let lowercase = key.to_lowercase();
    lowercase.contains("mcp")
        || lowercase.contains("server")
        || protections::is_suggested_by(key)
        || READ_KEYS.split(' ').any(|read| read == key)
}

#[derive(Clone, Copy)]
enum Tier {
    Top,
    Projects,
    Project,
}

/// Copies an object to `kept`, without the members that do not matter.
struct Abridger<'a> {
    level: Tier,
    kept: &'a mut String,
}

impl<'de> DeserializeSeed<'de> for Abridger<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Abridger<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        self.kept.push('{');
        while let Some(key) = members.next_key::<String>()? {
            let inner = match self.level {
                Tier::Top if key == "projects" => Some(Tier::Projects),
                Tier::Projects => Some(Tier::Project),
                Tier::Top | Tier::Project if may_matter(&key) => None,
                Tier::Top | Tier::Project => {
                    members.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            write!(self.kept, "{}:", Value::from(key)).ok();
            match inner {
                Some(level) => members.next_value_seed(Abridger { level, kept: self.kept })?,
                None => self.kept.push_str(members.next_value::<Box<RawValue>>()?.get()),
            }
            self.kept.push(',');
        }
        self.kept.push('}');
        Ok(())
    }
}

/// `None` if the file is to be read whole: it is small, or not plain JSON, or mostly servers.
pub fn read(path: &Path) -> Option<Result<String, String>> {
    let size = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len().try_into().ok();
    let size: usize = size.filter(|size| (WHOLE_FILE_BYTES..=FILE_BYTES).contains(size))?;
    let mut reader = BufReader::new(File::open(path).ok()?);
    let mark = "\u{feff}".as_bytes();
    if reader.fill_buf().ok()?.starts_with(mark) {
        reader.consume(mark.len());
    }
    let mut kept = String::new();
    let mut stream = serde_json::Deserializer::from_reader(reader);
    match (Abridger { level: Tier::Top, kept: &mut kept }).deserialize(&mut stream).and_then(|()| stream.end()) {
        Ok(()) => (kept.len() < size / 2 && kept.contains("\"mcpServers\":")).then_some(Ok(kept)),
        // Its client may be writing it.
        Err(error) if error.is_eof() => Some(Err(error.to_string())),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_and_their_rules_stay_as_written_and_the_rest_goes() {
        let bulk = "x".repeat(WHOLE_FILE_BYTES);
        let text = format!(
            r#"{{"tips":"{bulk}","permissions":{{"deny":[]}},
                "projects":{{"/p":{{"history":[1],"mcpServers":{{"a":[1.10]}},"disabledMcpServers":["b"]}}}}}}"#
        );
        let read_as = |text: &str| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            read(file.path())
        };
        let kept = r#"{"permissions":{"deny":[]},"projects":{"/p":{"mcpServers":{"a":[1.10]},"disabledMcpServers":["b"],},},}"#;
        assert_eq!(read_as(&format!("\u{feff}{text}")), Some(Ok(kept.into())));
        assert!(read_as(&text[..text.len() - 9]).unwrap().unwrap_err().contains("line 2"));
        assert_eq!(read_as(&format!("// Ours\n{text}")), None);
    }
}
