//! tidegate: an MCP gateway. docs/architecture.md explains how the parts fit.
// A print blocks or panics when nobody reads it, so output goes through the log's queues.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]
// What only a missing feature would use is still compiled, against the stand-ins in `absent/`, and then dropped.
#![cfg_attr(not(feature = "oauth"), allow(dead_code, unreachable_code, unused_variables))]

mod back;
mod base;
mod codec;
mod config;
mod demo;
mod fetch;
mod front;
mod hub;
mod json;
mod limits;
mod mcp;
#[cfg_attr(not(feature = "oauth"), path = "absent/oauth.rs")]
mod oauth;
mod observe;
mod reactor;
mod rpc;
mod sys;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod sim;

use base::logging::{self, Format, Sink};
use config::command::DEMO_SERVER;
use config::model::{Config, Output};
use config::one_off::OneOff;
use config::read::cli;
use config::settings::{self, Settings};
use mcp::names::Secret;
use reactor::Reactor;
use reactor::linux::Linux;
use reactor::sockets::{Address, Sockets};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::rc::Rc;

#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: sys::allocator::PageAllocator = sys::allocator::PageAllocator;

fn main() -> ExitCode {
    logging::report_panics();
    let mut format = Format::Text;
    run(&mut format).map(ExitCode::from).unwrap_or_else(|error| {
        logging::flush_now();
        // Written directly, so that it is seen whatever the log level.
        logging::write_now(log::Level::Error, &error, format);
        ExitCode::FAILURE
    })
}

/// Sets `format` as soon as that is known, for the sake of an error.
fn run(format: &mut Format) -> Result<u8, String> {
    let parent = std::os::unix::process::parent_id();
    let arguments: Result<Vec<String>, _> = std::env::args_os().skip(1).map(|word| word.into_string()).collect();
    let arguments = arguments.map_err(|_| "an argument is not UTF-8")?;
    if arguments == [DEMO_SERVER] {
        demo::run();
        return Ok(0);
    }
    if let Some(code) = reactor::learning::starter::run(&arguments) {
        return Ok(code);
    }
    sys::secrecy::wipe_arguments(&cli::secret_parts(&arguments));
    let settings = Settings::parse(arguments, std::env::vars_os().collect())?;
    sys::secrecy::wipe_variables(settings::VARIABLE_PREFIX);
    sys::secrecy::wipe_variables(settings::API_KEY_VARIABLE);
    let version = settings.is_on("version")?.then(|| format!("{}\n", env!("CARGO_PKG_VERSION")));
    if let Some(page) = settings.is_on("help")?.then(cli::help).or(version) {
        io::stdout().write_all(page.as_bytes()).ok();
        return Ok(0);
    }
    *format = config::read::logging(&settings)?.1;
    // An ignored flag is often the reason for the error.
    let ignored = settings.warnings.clone();
    let config = Config::new(settings)
        .inspect_err(|_| ignored.iter().for_each(|it| logging::write_now(log::Level::Warn, it, *format)))?;
    let level = config.logging.0;
    *format = config.logging.1;
    if config.settings.is_on("printConfig")? || config.settings.is_on("checkConfig")? {
        return describe(&config, *format);
    }
    let needs_stdout = config.output == Output::Stdio || config.is_one_off();
    // What a command prints is its result, so it logs only trouble unless it is asked for more.
    let is_terse = config.one_off.is_some() && config.settings.text("logLevel").is_none();
    logging::init(
        if is_terse { log::LevelFilter::Warn } else { level },
        *format,
        if needs_stdout { Sink::Stderr } else { Sink::Stdout },
    );
    config.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    for entry in config.unserved.iter().filter(|_| !config.check) {
        logging::write_now(log::Level::Error, &entry.to_string(), *format);
    }
    let is_silent = level == log::LevelFilter::Off && !config.is_one_off();
    match serve(Rc::new(config), parent)? {
        code @ 1.. if is_silent => {
            logging::write_now(
                log::Level::Error,
                &format!("the server has ended with code {code}; --logLevel info says why"),
                *format,
            );
            Ok(code)
        }
        code => Ok(code),
    }
}

/// `--printConfig` and `--checkConfig`.
fn describe(config: &Config, format: Format) -> Result<u8, String> {
    config.warnings.iter().for_each(|warning| logging::write_now(log::Level::Warn, warning, format));
    config.unserved.iter().for_each(|entry| logging::write_now(log::Level::Error, &entry.to_string(), format));
    let mut text = String::new();
    if config.settings.is_on("printConfig")? {
        let (file, flags) = config::read::printing::print(&config.settings)?;
        for flag in flags {
            logging::write_now(log::Level::Warn, &format!("A file has no key for --{flag}; keep the flag"), format);
        }
        text = file;
    } else if config.unserved.is_empty() {
        text = format!("The configuration is valid. It serves: {}\n", names(config));
    }
    io::stdout().write_all(text.as_bytes()).ok();
    Ok((!config.unserved.is_empty()).into())
}

fn names(config: &Config) -> String {
    config.groups.iter().chain(&config.servers).map(|server| &*server.name).collect::<Vec<_>>().join(", ")
}

fn serve(config: Rc<Config>, parent: u32) -> Result<u8, String> {
    let mut os = Linux::new(&config).map_err(|error| format!("cannot set up the event loop: {error}"))?;
    if config.switches.exit_with_parent {
        os.exit_with(parent);
    }
    if let Some(pid) = config.switches.exit_with_process {
        os.exit_with_process(pid).map_err(|error| format!("--exitWithProcess cannot watch process {pid}: {error}"))?;
    }
    let file_limit = os.file_limit();
    let mut reactor = Reactor::new(os, config.clone(), file_limit, Box::new(random_secret))?;
    config::text_file::stop_waiting_for_files();
    if let Some(login_command) = config.login_command {
        let terminal = reactor.io.os.open_terminal();
        reactor.run_login_command(login_command, terminal);
    }
    match &config.one_off {
        Some(OneOff::Tools(command)) => reactor
            .run_command(Linux::open_stdio, command, io::stdout().is_terminal())
            .map_err(|error| format!("cannot use stdin and stdout: {error}"))?,
        Some(OneOff::Inquiry(inquiry)) => reactor.inquire(inquiry),
        None if config.check => {
            let confinement = reactor.io.os.launcher.describe(&config);
            reactor
                .run_check(Linux::open_stdio, &confinement)
                .map_err(|error| format!("cannot use stdout: {error}"))?;
        }
        None => {}
    }
    match config.output {
        _ if config.is_one_off() => {}
        Output::Stdio => {
            reactor.serve_stdio(Linux::open_stdio).map_err(|error| format!("cannot use stdin and stdout: {error}"))?
        }
        Output::Sse | Output::WebSocket | Output::Streamable | Output::All => {
            let addresses = reactor.io.os.listen(Sockets::open(&config)?);
            for address in addresses.map_err(|error| format!("cannot listen: {error}"))? {
                if let Address::Tcp(address) = address {
                    let guarded = reactor.io.os.launcher.guard_port(address.port(), &config);
                    guarded.map_err(|it| format!("--sandbox cannot close the gateway's port to children: {it}"))?;
                }
                announce(&config, &address);
            }
            let lifeline =
                if config::text_file::was_stdin_read_as_a_file() { None } else { reactor.io.os.open_lifeline() };
            reactor.watch_lifeline(lifeline);
        }
    }
    // A debugger's breakpoints would go too.
    if !config.switches.debuggable {
        sys::process::release_code();
    }
    loop {
        if let Some(code) = reactor.turn() {
            return Ok(code);
        }
    }
}

fn random_secret() -> Secret {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    Secret(bytes)
}

fn announce(config: &Config, address: &Address) {
    match address {
        Address::Tcp(address) => log::info!("Listening on port {}", address.port()),
        Address::Unix(file) => log::info!("Listening on socket {}", file.display()),
    }
    let http = &config.http;
    let secure = if config.http.tls.is_some() { "s" } else { "" };
    let url = |scheme: &str, path: &str| match address {
        Address::Tcp(it) if it.ip().is_unspecified() => format!("{scheme}{secure}://localhost:{}{path}", it.port()),
        Address::Tcp(address) => format!("{scheme}{secure}://{address}{path}"),
        Address::Unix(file) => format!("unix://{}#{path}", file.display()),
    };

    for (transport, name, scheme, path) in [
        (Output::Streamable, "Streamable HTTP", "http", &http.streamable_path),
        (Output::Sse, "SSE", "http", &http.sse_path),
        (Output::Sse, "POST messages", "http", &http.message_path),
        (Output::WebSocket, "WebSocket", "ws", &http.message_path),
    ] {
        if http.usual_output.serves(transport) {
            log::info!("{name} endpoint: {}", url(scheme, path));
        }
    }
    if let Some(path) = &http.status_path {
        log::info!("Status: {}", url("http", path));
    }
    if config.is_from_file {
        log::info!(
            "Those serve all servers as one. Put /NAME before the path for one alone, where NAME is one of: {}",
            names(config)
        );
    }
    for mount in &http.mounts {
        let (kind, path) = http.output_of(&mount.server).first_choice(mount.paths());
        log::info!("Server {} has the URL {}", mount.server, url(if kind == "ws" { kind } else { "http" }, path));
    }
    let Address::Tcp(address) = address else { return };
    if config.is_demo
        && config.output.serves(Output::Streamable)
        && !config.servers.iter().any(|server| server.policy.mode.stateful)
    {
        let call =
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}"#;
        log::info!("Try: curl {} -H 'Content-Type: application/json' -d '{call}'", url("http", &http.streamable_path));
    }
    let is_unasked = config.settings.text("host").is_none() || http.passed_sockets > 0;
    if is_unasked && !address.ip().to_canonical().is_loopback() && !config.access.demands_token() {
        log::warn!("Anyone who can reach this port can use the server; see --host and --authToken");
    } else if address.ip().is_loopback() && is_unasked && http.passed_sockets == 0 {
        log::info!("Only this machine can connect, on loopback. To let others in, give --authToken or --host");
    }
}
