//! Reads a servers file.

use super::command::Inheritance;
use super::confinement::settle_sandboxes;
use super::dialect::{self, Dialect};
use super::entry::{self, Entry};
use super::model::{Policy, ServerConfig, Unserved};
use super::problem::{Problem, Scope};
use super::variables::Variables;
use super::{cli::Settings, read_text, syntax};
use std::path::Path;

const UNSUPPORTED_PROTECTIONS: [&str; 5] =
    ["/mcpProxy/options/authTokens", "/mcpProxy/options/toolFilter", "/mcp/allowed", "/mcp/excluded", "/excludeTools"];
const OPENCODE_PROTECTIONS: [&str; 2] = ["/tools", "/permission"];

#[derive(Default)]
pub struct Servers {
    pub served: Vec<ServerConfig>,
    pub unserved: Vec<Unserved>,
    /// The file as it was written, if there is one.
    pub text: String,
}

pub fn load(
    path: &Path,
    settings: &Settings,
    policy: &Policy,
    inheritance: &Inheritance,
    warnings: &mut Vec<String>,
) -> Result<Servers, String> {
    let (file, mut own_warnings) = (path.display(), Vec::new());
    let servers = read(path, read_text(path)?, settings, policy, inheritance, &mut own_warnings);
    warnings.extend(own_warnings.iter().map(|warning| format!("{file}: {warning}")));
    servers.map_err(|error| format!("{file}: {error}"))
}

fn read(
    path: &Path,
    text: String,
    settings: &Settings,
    policy: &Policy,
    inheritance: &Inheritance,
    warnings: &mut Vec<String>,
) -> Result<Servers, String> {
    let root = syntax::parse(path, &text, warnings)?;
    let entries = dialect::entries(&root, warnings)?;
    let absolute = std::path::absolute(path).map_err(|error| error.to_string())?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let (workspace, dialect) = (dialect::workspace(folder), Dialect::of(folder, &root, &entries));
    let variables =
        Variables { settings, folder, workspace, inputs: &root["inputs"], dialect, secret_files: Default::default() };

    let of_dialect: &[&str] = if dialect == Dialect::Opencode { &OPENCODE_PROTECTIONS } else { &[] };
    for key in UNSUPPORTED_PROTECTIONS.iter().chain(of_dialect).filter(|key| root.pointer(key).is_some()) {
        warnings.push(format!("{} is not supported, and protects nothing here", key[1..].replace('/', ".")));
    }

    entry::check_top_level(&root, inheritance, warnings)?;

    let mut servers = Servers { text, ..Servers::default() };

    for (name, value) in entries {
        let mut entry = Entry::new(name, value, &variables, inheritance, &root["sandbox"]);
        match entry.read(policy) {
            Ok(server) => servers.served.extend(server),
            Err(Problem { scope: Scope::Entry, text }) => {
                servers.unserved.push(Unserved { name: name.into(), reason: text })
            }
            Err(Problem { scope: Scope::File, text }) => return Err(format!("server \"{name}\": {text}")),
        }
        warnings.extend(entry.warnings.iter().map(|warning| format!("server \"{name}\": {warning}")));
    }
    let secrets: Vec<_> =
        variables.secret_files.take().into_iter().chain(inheritance.access.secret_files.clone()).collect();
    servers.unserved.extend(settle_sandboxes(&mut servers.served, &secrets));
    if servers.served.is_empty() {
        if !servers.unserved.is_empty() {
            return Err(servers.unserved.iter().map(Unserved::to_string).collect::<Vec<_>>().join("; "));
        }
        warnings.push("no server is enabled".into());
    }
    Ok(servers)
}
