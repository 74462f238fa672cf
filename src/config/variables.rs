//! The `${...}` forms that editors expand in a servers file. Each value is expanded once, after parsing.

use super::cli::{Settings, VARIABLE_PREFIX};
use super::command::is_variable_name;
use super::read_text;
use serde_json::Value;
use std::path::{Path, PathBuf};

pub struct Variables<'a> {
    pub settings: &'a Settings,
    /// The project that the file describes. Relative paths start here.
    pub workspace: PathBuf,
    /// VS Code's `inputs`.
    pub inputs: &'a Value,
    /// Only Gemini expands `$NAME`. Elsewhere a dollar sign is ordinary text.
    pub expands_bare_names: bool,
}

impl Variables<'_> {
    pub fn expand(&self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let (name, tail) =
                after.split_at(after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len()));
            if let Some((expression, tail)) = after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                expanded.push_str(&self.evaluate(expression)?);
                rest = tail;
            } else if let Some(value) = self.settings.variable(name).filter(|_| self.expands_bare_names) {
                expanded.push_str(value);
                rest = tail;
            } else {
                expanded.push('$');
                rest = after;
            }
        }
        Ok(expanded + rest)
    }

    /// Whether all of `text` looks like a variable that `expand` leaves alone.
    pub fn is_unexpanded(&self, text: &str) -> bool {
        let name = text.strip_prefix('$').filter(|name| is_variable_name(name) && *name == name.to_uppercase());
        name.is_some_and(|name| !self.expands_bare_names || self.settings.variable(name).is_none())
    }

    pub fn path(&self, text: &str) -> Result<PathBuf, String> {
        Ok(match text.strip_prefix("~/").or((text == "~").then_some("")) {
            Some(rest) => Path::new(&self.required("HOME")?).join(rest),
            None => self.workspace.join(text),
        })
    }

    fn required(&self, name: &str) -> Result<String, String> {
        self.settings.variable(name).map(str::to_owned).ok_or_else(|| format!("the variable {name} is not set"))
    }

    fn evaluate(&self, expression: &str) -> Result<String, String> {
        let workspace = || self.workspace.to_string_lossy().into_owned();
        let name = expression.strip_prefix("env:").filter(|rest| !rest.starts_with('-')).unwrap_or(expression);
        if let Some((name, default)) = name.split_once(":-").filter(|(name, _)| is_variable_name(name)) {
            return Ok(self.settings.variable(name).filter(|value| !value.is_empty()).unwrap_or(default).to_owned());
        }
        match (expression, expression.split_once(':')) {
            ("workspaceFolder" | "workspaceRoot", _) => Ok(workspace()),
            ("workspaceFolderBasename", _) => {
                Ok(self.workspace.file_name().unwrap_or_default().to_string_lossy().into_owned())
            }
            ("CLAUDE_PLUGIN_ROOT", _) => self.required(name).or_else(|_| Ok(workspace())),
            ("userHome", _) => self.required("HOME"),
            ("pathSeparator" | "/", _) => Ok("/".into()),
            (_, Some(("file", path))) => Ok(read_text(&self.path(path)?)?.trim().to_owned()),
            (_, Some(("input", id))) => self.input(id),
            _ if is_variable_name(name) => self.required(name),
            _ => Err(format!("${{{expression}}} is not a variable that tidegate knows")),
        }
    }

    /// An editor would prompt for these.
    fn input(&self, id: &str) -> Result<String, String> {
        let name =
            format!("{VARIABLE_PREFIX}INPUT_{}", id.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase());
        let default = || self.inputs.as_array()?.iter().find(|input| input["id"] == id)?["default"].as_str();
        let value = self.settings.variable(&name).or_else(default);
        value.map(str::to_owned).ok_or_else(|| format!("${{input:{id}}} has no value; set the variable {name}"))
    }
}
