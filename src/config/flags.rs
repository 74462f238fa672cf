//! Every setting, declared once for its flag, its variable and its entry key, and for the help, the man page and the
//! shell completions. `settings/` gives each a field.

use Mark::{Alias, InEntry, NoVariable, Secret, SecretFile, ValueIsOptional};

#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    One(&'static str),
    Many(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    /// An entry of the servers file may set it for itself, with a key of the same name.
    InEntry,
    /// Its value is wiped from the process list, and may begin with a dash.
    Secret,
    /// It names a file that no sandboxed child may read.
    SecretFile,
    /// supergateway keeps the default when it has no value.
    ValueIsOptional,
    /// It says what to do in one run, so no variable sets it.
    NoVariable,
    /// supergateway's name for it.
    Alias(&'static str),
}

pub struct Flag {
    pub name: &'static str,
    pub takes: Takes,
    pub help: &'static str,
    pub marks: &'static [Mark],
}

const fn switch(name: &'static str, help: &'static str) -> Flag {
    Flag { name, takes: Takes::Nothing, help, marks: &[] }
}

const fn one(name: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { takes: Takes::One(value), ..switch(name, help) }
}

const fn many(name: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { takes: Takes::Many(value), ..switch(name, help) }
}

pub const ABOUT: &str = "Puts a stdio MCP server on the network, or a remote one on stdio";

pub const EXAMPLES: &str = r#"  Try it:
    tidegate --demo --outputTransport streamableHttp
  Serve a stdio server at http://localhost:8080/mcp:
    tidegate --stdio "npx -y @modelcontextprotocol/server-everything" --outputTransport streamableHttp --port 8080
  Give an exact argv, a session for each client, and demand a token:
    tidegate --outputTransport all --stateful --authTokenFile tokens.txt -- python3 server.py --verbose
  Reach a remote server from a desktop client, with a login in the browser if it wants one:
    tidegate --streamableHttp https://example.com/mcp
  Serve all entries of an mcpServers file as one at /mcp, and each at /NAME/mcp:
    tidegate --config mcp.json"#;

pub const NOTES: &str =
    "Every setting also has a kebab-case spelling (--max-children) and a variable (TIDEGATE_MAX_CHILDREN).
A TIME is milliseconds or has a unit (30s, 5m, 1h). A SIZE is bytes or has a unit (16MiB).";

pub const SECTIONS: &[(&str, &[Flag])] = &[
    (
        "Server (give one, or -- PROGRAM ARG...)",
        &[
            one("stdio", "COMMAND", "Run this command as the server"),
            one("streamableHttp", "URL", "Use a remote Streamable HTTP server"),
            one("sse", "URL", "Use a remote HTTP+SSE server"),
            one(
                "config",
                "FILE",
                "Serve the entries of an mcpServers file, together and one by one; SIGHUP reloads it",
            )
            .marked(&[SecretFile]),
            switch("demo", "Run the built-in demo server"),
        ],
    ),
    (
        "Listening",
        &[
            one(
                "outputTransport",
                "NAME",
                "stdio, sse, ws, streamableHttp or all [sse; stdio for a remote; all for --config]",
            ),
            one("port", "N", "Port; 0 picks a free one [8000]").marked(&[ValueIsOptional]),
            one(
                "host",
                "ADDRESS",
                "IP address, or localhost, to listen on [127.0.0.1; all with a token or in a container]",
            ),
            one("socket", "FILE", "Listen on this Unix socket, and on a port only if --port or --host is given"),
            one("streamableHttpPath", "PATH", "Path of Streamable HTTP [/mcp]"),
            one("ssePath", "PATH", "Path of the SSE stream [/sse]"),
            one("messagePath", "PATH", "Path of SSE messages and of WebSocket [/message]"),
            one("baseUrl", "URL", "Public URL, whose path prefixes the SSE endpoint event").marked(&[ValueIsOptional]),
            switch("absoluteEndpoint", "Send the whole of --baseUrl in the endpoint event"),
            switch("jsonResponse", "Answer every POST with plain JSON"),
            one("keepAlive", "TIME", "Time between comments or pings on a quiet stream; 0 for none [15s]"),
            many("header", "NAME:VALUE", "Header for requests to a remote, or else for responses").marked(&[Secret]),
        ],
    ),
    (
        "Children",
        &[
            switch("stateful", "Keep sessions, each with its own child").marked(&[InEntry]),
            switch("perCaller", "Give each caller one child, which outlives its sessions [on with --config]")
                .marked(&[InEntry]),
            switch("shared", "Serve all clients from one child").marked(&[InEntry]),
            one("spares", "N", "Keep this many children started ahead of need; auto follows the traffic [0]")
                .marked(&[InEntry]),
            switch("restart", "Restart a shared child that exits; --no-restart exits with it [on]"),
            one("protocolVersion", "VERSION", "Revision for a stateless client that names none [2024-11-05]")
                .marked(&[InEntry]),
            switch("declareRoots", "Declare roots in handshakes that the gateway composes").marked(&[InEntry]),
            many("headerToEnv", "HEADER=VARIABLE", "Pass a request header to the child as a variable"),
            one("idleTimeout", "TIME", "Stop a child that has had no call for this long; its clients stay [never]")
                .marked(&[InEntry]),
            switch("keep", "Never stop an idle child to make room for another").marked(&[InEntry]),
            one("killTimeout", "TIME", "Time from closing a child's stdin to killing its tree [5s]"),
            switch("keepDaemons", "Let descendants that left a child's session outlive it"),
            switch("asWritten", "Run npx, uvx and their like for each child, and not what they would start")
                .marked(&[InEntry]),
            one("launcherRefresh", "TIME", "Ask npx or uv again after this long what it would start [1h]"),
        ],
    ),
    (
        "Confining children",
        &[
            one("childMemory", "SIZE", "Kill a child that holds more, together with its descendants"),
            one("childProcesses", "N", "Kill a child that has more processes, itself included"),
            one("childUser", "USER", "Run children as this user, if the gateway is root"),
            switch("sandbox", "Keep children to the system's files, their program and a temporary folder"),
            many("allowRead", "PATH", "Let sandboxed children read and run this too"),
            many("allowWrite", "PATH", "Let sandboxed children write this too"),
            many("allowNet", "HOST", "Let sandboxed children reach only these hosts, or these ports, or none [any]"),
            many("passEnv", "NAME", "Give sandboxed children this variable too"),
            many("sandboxWaive", "PROMISE", "Run the sandbox on a system that cannot confine signals, ports or modes"),
        ],
    ),
    (
        "Lists",
        &[
            one(
                "cacheLists",
                "TIME",
                "Answer handshakes and lists from memory for this long [1h when merged; else off]",
            )
            .marked(&[InEntry]),
            one(
                "catalogFile",
                "FILE",
                "Keep those lists here across restarts, or none [the cache folder with --config]",
            )
            .marked(&[SecretFile]),
            switch("listAtStart", "Read at start the lists of --config that are not kept [on]"),
            one("listTimeout", "TIME", "Longest wait for a server's lists [30s]").marked(&[InEntry]),
            switch("compact", "Offer three tools (search, describe, call) in place of all the merged ones"),
        ],
    ),
    (
        "Limits",
        &[
            one("maxMemory", "SIZE", "Memory for the gateway's own buffers and records [96MiB]"),
            one("maxMessage", "SIZE", "Largest message [a third of --maxMemory]"),
            one("maxChildren", "N", "Children, or conversations with remotes, at once [256]"),
            one("maxChildMemory", "SIZE", "Memory of all children [80% of the container's limit]"),
            one("maxSessions", "N", "Sessions at once [10000]"),
            one("maxConnections", "N", "Client connections at once [from the file limit]"),
            one("queueTimeout", "TIME", "Longest wait for a child, a session or memory [30s]"),
            one("sessionTimeout", "TIME", "Idle time that ends a session [30m]").marked(&[InEntry, ValueIsOptional]),
            one("requestTimeout", "TIME", "Time without progress that fails a call; 0 for none [1h]")
                .marked(&[InEntry]),
            one("questionTimeout", "TIME", "Time that a client has to answer a server [10m]").marked(&[InEntry]),
        ],
    ),
    (
        "Access",
        &[
            many("authToken", "TOKEN", "Demand this token as Authorization: Bearer or X-API-Key")
                .marked(&[Secret, Alias("apiKey")]),
            one("authTokenFile", "FILE", "Demand one of these tokens, one a line")
                .marked(&[SecretFile, Alias("apiKeyFile")]),
            one("callers", "FILE", "Give each caller its own token, rights and limits; SIGHUP reloads it")
                .marked(&[SecretFile]),
            many("oauthIssuer", "URL", "Accept JWTs from these OAuth providers"),
            many("oauthAudience", "AUDIENCE", "The audience that a JWT must name [the endpoint's public URL]"),
            many("oauthRequiredScope", "SCOPE", "Refuse a JWT without these scopes"),
            many("oauthAdvertisedScope", "SCOPE", "Tell clients to ask for these scopes [the required ones]"),
            one("authKeyFile", "FILE", "Offer the built-in login, signed with this key; a missing file is made")
                .marked(&[SecretFile]),
            many("cors", "ORIGIN", "Allow web origins, exact or /regex/; alone it allows all"),
            many("allowedHosts", "HOST", "Refuse requests for any other Host [on loopback with no token, its names]"),
            many("allowHost", "HOST", "Accept this Host too, beside those that are accepted anyway"),
            one("toolPrefix", "TEXT", "Put this before each tool's name, exactly as given").marked(&[InEntry]),
            many("allowTools", "PATTERN", "Offer only tools that match (* and ?)").marked(&[Alias("tools")]),
            many("denyTools", "PATTERN", "Hide and refuse tools that match"),
            one("pinFile", "FILE", "Record each tool's definition here, and hide a tool that is new or has changed")
                .marked(&[SecretFile]),
            many("repin", "NAME", "Accept the present tools of these servers, or of all, and exit")
                .marked(&[NoVariable]),
            one("auditFile", "FILE", "Append a JSON line for each tool call; SIGHUP opens it again")
                .marked(&[SecretFile]),
            one("tlsCert", "FILE", "Listen with TLS, with this PEM certificate chain"),
            one("tlsKey", "FILE", "The PEM private key of --tlsCert").marked(&[SecretFile]),
        ],
    ),
    (
        "Remotes",
        &[
            one("oauth2Bearer", "TOKEN", "Send Authorization: Bearer TOKEN to the remote")
                .marked(&[Secret, ValueIsOptional]),
            one("headerFile", "FILE", "Headers for the remote, one a line, read again after a 401")
                .marked(&[SecretFile]),
            one("headerCommand", "COMMAND", "Run this for the remote's headers, and again after a 401"),
            one("caFile", "FILE", "Trust these PEM certificates too, as SSL_CERT_FILE does"),
        ],
    ),
    (
        "Logging in to a remote",
        &[
            many("login", "NAME", "Log in with OAuth and exit; NAME is an entry of --config, if that is given")
                .marked(&[NoVariable]),
            many("logout", "NAME", "Revoke and forget that login, and exit").marked(&[NoVariable]),
            one("caller", "NAME", "The caller whose own login is meant").marked(&[NoVariable]),
            switch("oauthPerCaller", "Give each caller a login of its own"),
            one("oauthClientId", "ID", "Use this client, which is registered already [register one]"),
            one("oauthClientSecret", "SECRET", "The secret of that client").marked(&[Secret]),
            one("oauthClientMetadataUrl", "URL", "Use this client id metadata document, if the provider can"),
            many("oauthScope", "SCOPE", "Ask for these scopes [those that the server names]"),
            one("oauthGrant", "NAME", "code, device, client_credentials or token_exchange [code]"),
            one("oauthKeyFile", "FILE", "Prove the client's identity with this PKCS#8 key").marked(&[SecretFile]),
            one("oauthCallbackPort", "N", "Loopback port that the browser returns to [the last one, or a free one]"),
            one("oauthRedirectUri", "URL", "Loopback URL that the browser returns to [http://127.0.0.1:PORT/callback]"),
            one("oauthKeyId", "ID", "Name the key of --oauthKeyFile by this id"),
            one("oauthAssertionAudience", "URL", "The audience of what that key signs [the provider's issuer]"),
            switch("oauthAssumePkce", "Use PKCE with S256 although the provider does not list it"),
            one("oauthExpectedIssuer", "URL", "The issuer that the provider's metadata names [the one asked for]"),
            one("oauthResource", "URL", "The resource to ask a token for, or none [the one that the server names]"),
            many("oauthParam", "NAME=VALUE", "Add this parameter to the request that begins a login"),
        ],
    ),
    (
        "Operations",
        &[
            many("healthEndpoint", "PATH", "Answer ok here for as long as the gateway runs"),
            one("healthCheck", "WHAT", "gateway, or server to start the servers for a health endpoint too [gateway]"),
            one("readyEndpoint", "PATH", "Answer 503 here while draining or while a server cannot start"),
            one("metricsEndpoint", "PATH", "Serve Prometheus metrics here"),
            one("statusEndpoint", "PATH", "Show servers, children and calls here, as a page or as JSON"),
            one("logLevel", "LEVEL", "debug, info or none [info]"),
            one("logFormat", "FORMAT", "text or json [text]"),
            one("instanceId", "ID", "Prefix session ids with ID, for a load balancer to route by"),
            one(
                "drainTimeout",
                "TIME",
                "Time that open calls get at shutdown [2s; 10s at the end of a bridge's stdin]",
            ),
            switch("exitWithParent", "Shut down when the process that started the gateway ends"),
            one("exitWithProcess", "PID", "Shut down when this process ends"),
            switch("debuggable", "Let the same user, and so children, trace the gateway and read its memory"),
            switch("check", "Start each server once, report on it, and exit"),
            switch("checkConfig", "Check the flags and the file without starting anything, and exit")
                .marked(&[NoVariable]),
            switch("printConfig", "Print the servers file that equals this command, without secrets, and exit")
                .marked(&[NoVariable]),
            switch("list", "Print the server's tools, and exit").marked(&[NoVariable]),
            many("call", "TOOL JSON", "Call one tool, print its result, and exit").marked(&[NoVariable]),
            one("status", "URL", "Print the status of a running gateway, and exit").marked(&[NoVariable]),
            one("probe", "URL", "Exit 0 if the URL answers with success, and else 1").marked(&[NoVariable]),
            switch("help", "Print this help").marked(&[NoVariable]),
            switch("version", "Print the version").marked(&[NoVariable]),
        ],
    ),
];

pub fn all() -> impl Iterator<Item = &'static Flag> {
    SECTIONS.iter().flat_map(|(_, flags)| *flags)
}

pub fn marked(mark: Mark) -> impl Iterator<Item = &'static str> {
    all().filter(move |flag| flag.marks.contains(&mark)).map(|flag| flag.name)
}

/// By any of its spellings.
pub fn find(name: &str) -> Option<&'static Flag> {
    let spells = |known: &str| known == name || kebab(known) == name;
    let is_alias = |mark: &Mark| matches!(mark, Alias(alias) if spells(alias));
    all().find(|flag| flag.name == name).or_else(|| all().find(|it| spells(it.name) || it.marks.iter().any(is_alias)))
}

fn kebab(name: &str) -> String {
    name.chars().flat_map(|c| c.is_uppercase().then_some('-').into_iter().chain([c.to_ascii_lowercase()])).collect()
}

impl Flag {
    const fn marked(self, marks: &'static [Mark]) -> Self {
        Self { marks, ..self }
    }

    pub fn kebab_name(&self) -> String {
        kebab(self.name)
    }
}
