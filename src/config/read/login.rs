//! Reads `--login` and `--logout`, and refuses the flags for a login where there is none.

use super::servers_file::ReadServers;
use crate::config::access::Access;
use crate::config::model::{ServerConfig, Source, SpareCount};
use crate::config::oauth::{HAS_OAUTH, LoginCommand};
use crate::config::settings::Settings;

const FLAGS: [&str; 15] = [
    "oauthClientId",
    "oauthClientSecret",
    "oauthClientMetadataUrl",
    "oauthScope",
    "oauthGrant",
    "oauthKeyFile",
    "oauthCallbackPort",
    "oauthRedirectUri",
    "oauthKeyId",
    "oauthAssertionAudience",
    "oauthAssumePkce",
    "oauthExpectedIssuer",
    "oauthResource",
    "oauthParam",
    "oauthPerCaller",
];

/// With `--login` or `--logout`, this leaves the one server that is meant.
pub(super) fn login_command(settings: &Settings, servers: &mut ReadServers) -> Result<Option<LoginCommand>, String> {
    let (login_command, flag, names) = match (settings.list("login"), settings.list("logout")) {
        (Some(_), Some(_)) => return Err("give --login or --logout, not both".into()),
        (Some(names), None) => (LoginCommand::LogIn, "--login", names),
        (None, Some(names)) => (LoginCommand::LogOut, "--logout", names),
        (None, None) => return Ok(None),
    };
    if !HAS_OAUTH {
        return Err(format!("{flag}: this build lacks the oauth feature"));
    }
    if settings.is_check()? {
        return Err(format!("give {flag} without --check and --repin"));
    }
    match (names, settings.text("config")) {
        ([], None) => {}
        ([name], Some(_)) => {
            if let Some(entry) = servers.unserved.iter().find(|entry| entry.name == *name) {
                return Err(entry.to_string());
            }
            servers.served.retain(|server| server.name == *name);
            servers.unserved.clear();
        }
        (_, None) => return Err(format!("{flag} takes a name only with --config; give a URL to --streamableHttp")),
        (_, Some(_)) => return Err(format!("with --config, {flag} takes the name of one entry")),
    }
    let Some(server) = servers.served.first_mut() else { return Err(format!("{flag}: the file has no such entry")) };
    if !logs_in(server) {
        return Err(format!("{flag} is for a remote server that has no Authorization header and has OAuth on"));
    }
    server.policy.spares = SpareCount::NONE;
    server.policy.mode.shared = false;
    Ok(Some(login_command))
}

/// `--caller` is for a command about one caller's own login. A gateway that serves learns the caller from each request.
pub(super) fn check_caller(
    settings: &Settings,
    servers: &[ServerConfig],
    access: &Access,
    login_command: Option<LoginCommand>,
    is_one_off: bool,
) -> Result<(), String> {
    let mut logins = servers.iter().filter_map(|server| server.remote()?.oauth.as_ref());
    if login_command.is_some() && logins.clone().any(|oauth| oauth.options.exchanges_tokens()) {
        return Err("the token_exchange grant stores no login: each caller brings its JWT".into());
    }
    let has_own_logins = logins.any(|oauth| oauth.options.is_per_caller);
    let is_asked_for = settings.is_on("oauthPerCaller")? || settings.text("oauthGrant") == Some("token_exchange");
    let is_granted = settings.text("config").is_none() && servers.iter().any(logs_in);
    let problem = match settings.text("caller") {
        _ if is_asked_for && !is_granted => {
            "--oauthPerCaller and token_exchange are for a --streamableHttp or --sse server that has no Authorization header"
        }
        None if login_command.is_some() && has_own_logins => {
            "each caller has its own login here; name one with --caller"
        }
        None => return Ok(()),
        Some(_) if login_command.is_none() && !is_one_off && !settings.is_check()? => {
            "--caller is for --login, --logout, --check, --list and --call; the file of callers is --callers"
        }
        Some(_) if !has_own_logins => {
            "--caller needs \"oauth\": {\"perCaller\": true} in the entry, or --oauthPerCaller"
        }
        Some(name) if login_command == Some(LoginCommand::LogIn) && !access.may_have_caller(name) => {
            "--caller names nobody in the file of --callers"
        }
        Some(_) => return Ok(()),
    };
    Err(problem.into())
}

fn logs_in(server: &ServerConfig) -> bool {
    matches!(&server.source, Source::Remote(remote) if remote.oauth.is_some())
}

/// Beside a command, a flag that nothing reads may have been meant to protect the port.
pub(super) fn check_unused_flags(
    settings: &Settings,
    servers: &[ServerConfig],
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    let is_read = |flag: &str| match settings.text("config") {
        Some(_) => flag == "oauthScope" && settings.list("login").is_some(),
        None => servers.iter().any(logs_in),
    };
    let Some(flag) = FLAGS.into_iter().find(|flag| settings.list(flag).is_some() && !is_read(flag)) else {
        return Ok(());
    };
    let reason = match HAS_OAUTH {
        true => "it is for logging in to a --streamableHttp or --sse server that has no Authorization header",
        false => "this build lacks the oauth feature",
    };
    if !servers.iter().all(ServerConfig::is_remote) {
        return Err(format!("--{flag} would protect nothing here: {reason}"));
    }
    warnings.push(format!("Ignoring --{flag}: {reason}"));
    Ok(())
}
