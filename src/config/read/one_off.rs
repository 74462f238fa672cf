//! Reads the flags that do one thing and exit.

use crate::config::one_off::{Inquiry, OneOff, ToolCommand};
use crate::config::remote::{self, Proxies};
use crate::config::settings::Settings;
use crate::config::text_file::read_lines;
use crate::json;
use serde::de::IgnoredAny;
use std::path::Path;

const FLAGS: [&str; 4] = ["list", "call", "status", "probe"];
/// All that an inquiry heeds. It often runs in a gateway's container, among that gateway's variables.
const INQUIRY_FLAGS: [&str; 4] = ["caFile", "logLevel", "logFormat", "debuggable"];

impl OneOff {
    pub(super) fn take_from(settings: &mut Settings) -> Result<Option<Self>, String> {
        let is_given = |flag: &&str| settings.list(flag).is_some_and(|values| values != ["false"]);
        let given: Vec<&str> =
            FLAGS.into_iter().chain(["check", "repin", "login", "logout"]).filter(is_given).collect();
        match given[..] {
            [first, second, ..] if FLAGS.contains(&first) => Err(format!("give --{first} or --{second}, not both")),
            ["list"] => Ok(settings.is_on("list")?.then_some(Self::Tools(ToolCommand::List))),
            ["call"] => Ok(Some(Self::Tools(call(settings.list("call").unwrap_or_default())?))),
            [flag @ ("status" | "probe")] => {
                let inquiry = inquiry(settings, flag).map_err(|error| format!("--{flag}: {error}"))?;
                settings.keep_only(&INQUIRY_FLAGS);
                Ok(Some(Self::Inquiry(inquiry)))
            }
            _ => Ok(None),
        }
    }
}

fn call(words: &[String]) -> Result<ToolCommand, String> {
    let (tool, arguments) = match words {
        [tool] => (tool, "{}"),
        [tool, arguments] => (tool, arguments.trim()),
        _ => {
            return Err(
                "--call takes a tool's name, and then its arguments as one word of JSON in single quotes".into()
            );
        }
    };
    let hint = r#"--call: the arguments must be a JSON object, such as '{"text":"hello"}'"#;
    serde_json::from_str::<IgnoredAny>(arguments).map_err(|error| format!("{hint}: {error}"))?;
    if !json::is_object(arguments) {
        return Err(hint.into());
    }
    Ok(ToolCommand::Call { tool: tool.clone(), arguments: arguments.replace(['\r', '\n'], " ") })
}

fn inquiry(settings: &Settings, flag: &str) -> Result<Inquiry, String> {
    let (url, route) = Proxies::new(settings).locate(settings.text(flag).unwrap_or_default())?;
    let mut token = settings.text("oauth2Bearer").map(str::to_owned);
    let wants_status = flag == "status";
    // A gateway's own token goes no further than its own machine.
    if token.is_none() && wants_status && url.origin.is_local() {
        let from_file = settings.text("authTokenFile").map(|path| read_lines(Path::new(path))).transpose()?;
        token = settings.text("authToken").map(str::to_owned).or(from_file.and_then(|mut lines| Some(lines.pop()?.1)));
    }
    let mut headers = remote::Headers::new();
    if let Some(value) = token.map(|token| format!("Bearer {}", token.trim())).or(url.authorization) {
        remote::set_header(&mut headers, "Authorization", &value)?;
    }
    let headers = format!("Accept: application/json\r\n{}", remote::header_lines(&headers));
    Ok(Inquiry { wants_status, route, target: url.target, headers })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_own_token_is_sent_only_for_its_status_and_only_on_loopback() {
        let has_token = |flags: &str| {
            let environment = [("TIDEGATE_AUTH_TOKEN".into(), "secret".into())].into();
            let mut settings = Settings::parse(flags.split(' ').map(str::to_owned).collect(), environment).unwrap();
            matches!(OneOff::take_from(&mut settings), Ok(Some(OneOff::Inquiry(it))) if it.headers.contains("secret"))
        };
        let flags = ["--status http://localhost/s", "--status http://example.test/s", "--probe http://localhost/h"];
        assert_eq!(flags.map(has_token), [true, false, false]);
    }
}
